"""Convolutions for tests: seeded random calls, and layers as models have them."""

import math

import torch

import sateen as st
from cases import Case
from conv_reference import convolution, winograd_unit
from layouts import Placed
from reference import assert_within

# Around the sizes of vectors and tiles; a regular case has the aligned ones.
ANY_CHANNELS = [1, 2, 3, 4, 5, 7, 15, 17, 33, 65]
ALIGNED_CHANNELS = [8, 16, 24, 32, 64, 72, 136]


def channels_last(shape, spatial=2):
    """The strides of a dense array whose channels vary fastest."""
    axis = len(shape) - 1 - spatial
    stored = torch.empty(*shape[:axis], *shape[axis + 1 :], shape[axis], device="meta")
    return stored.movedim(-1, axis).stride()


class Conv2dCase(Case):
    """Half of them keep every array that they can channels-last."""

    operation = staticmethod(st.conv2d)
    spatial = 2

    def __repr__(self):
        return f"{self.parameters}; {super().__repr__()}"

    def place(self, shape, dtype, broadcast):
        if not (self.channels_last and len(shape) > self.spatial and self.rng.random() < 0.85):
            return super().place(shape, dtype, broadcast)
        # An irregular array is a slice of one with more channels and wider rows.
        whole, offset = list(shape), 0
        if not self.regular:
            whole[-1 - self.spatial] += self.rng.choice([0, 0, 1, 8])
            whole[-1] += self.rng.choice([0, 0, 3])
            offset = self.rng.choice([0, 0, 1, 4])
        return Placed(shape, dtype, self.device, channels_last(whole, self.spatial), offset)

    def some(self, usual, *others):
        return usual if self.rng.random() < 0.6 else self.rng.choice(others)

    def choose_axis(self):
        """Returns the map's size, the filter's taps and the parameters of one axis."""
        rng = self.rng
        size, taps = rng.randint(1, 24), rng.choice([1, 1, 2, 3, 3, 3, 4, 5, 7])
        axis = {"stride": self.some(1, 2, 2, 3, taps), "dilation": self.some(1, 1, 2, 3)}
        axis["input_dilation"] = self.some(1, 1, 1, 1, 2, 3)
        before, after = self.some((0, 0), *[(rng.randint(0, 4), rng.randint(0, 4))] * 2)
        missing = (taps - 1) * axis["dilation"] - (size - 1) * axis["input_dilation"]
        return size, taps, axis | {"padding": (before, max(after, missing - before))}

    def choose_parameters(self):
        """Sets `parameters`, and returns the sizes of the map and the filter."""
        axes = [self.choose_axis() for _ in range(self.spatial)]
        sizes, taps, axes = zip(*(axes[:1] * self.spatial if self.regular else axes), strict=True)
        for name in axes[0]:
            values = tuple(axis[name] for axis in axes)
            self.parameters[name] = values if self.spatial > 1 else values[0]
        if self.operation != st.conv_transpose2d and self.rng.random() < 0.2:
            self.parameters["padding"] = "same"
        self.parameters["algorithm"] = "gemm"
        return sizes, taps

    def choose_factors(self):
        rng = self.rng
        self.parts, self.channels_last = 1, rng.random() < 0.5
        sizes, taps = self.choose_parameters()
        widths = ALIGNED_CHANNELS if self.regular else ANY_CHANNELS + ALIGNED_CHANNELS
        groups, channels, filters = 1, rng.choice(widths), rng.choice(widths)
        if (kind := rng.random()) < 0.2:
            groups, channels, filters = channels, 1, self.some(1, 2, 3)
        elif kind < 0.4:
            groups, channels, filters = rng.randint(2, 4), min(channels, 32), min(filters, 32)
        self.parameters |= {"groups": groups, "flip": rng.random() < 0.3}

        images = rng.choice([(), (1,), (1,), (2,), (3,)])
        x = self.input((*images, groups * channels, *sizes), self.dtype)
        first, second = (filters, channels)[:: -1 if self.operation == st.conv_transpose2d else 1]
        scale = (channels * math.prod(taps)) ** -0.5
        w = self.input((groups * first, second, *taps), self.dtype, scale)
        bias = self.input((groups * filters,), self.other_type()) if rng.random() < 0.7 else None
        self.inputs, self.packed = (x, w, bias), rng.random() < 0.5

        values = x.read(), w.read(), bias and bias.read()
        return expected_of(self.operation, *values, device=self.device, **self.parameters)


class Conv1dCase(Conv2dCase):
    operation = staticmethod(st.conv1d)
    spatial = 1


class TransposedCase(Conv2dCase):
    operation = staticmethod(st.conv_transpose2d)

    def choose_axis(self):
        rng = self.rng
        size, taps = rng.randint(1, 12), rng.choice([1, 2, 3, 3, 4, 5])
        stride, dilation = rng.choice([1, 2, 2, 3]), self.some(1, 2, 3)
        length = (size - 1) * stride + (taps - 1) * dilation + 1
        before = rng.randint(0, min(3, length - 1))
        padding = before, rng.randint(0, min(3, length - 1 - before))
        axis = {"stride": stride, "dilation": dilation, "padding": padding}
        return size, taps, axis | {"output_padding": rng.randrange(max(stride, dilation))}


class WinogradCase(Conv2dCase):
    """A third are transposed. Any may be left to the planner, who may then choose Winograd."""

    def choose_parameters(self):
        rng = self.rng
        sizes = rng.randint(1, 30), rng.randint(1, 30)
        if rng.random() < 1 / 3:
            self.operation = st.conv_transpose2d
        padding = []
        for size in sizes:
            before, after = self.some((1, 1), (rng.randint(0, 4), rng.randint(0, 4)))
            if self.operation == st.conv_transpose2d:
                before = min(before, size + 1)
                padding.append((before, min(after, size + 1 - before)))
            else:
                padding.append((before, max(after, 3 - size - before)))
        algorithm = "winograd" if rng.random() < 0.8 else "auto"
        self.parameters |= {"padding": tuple(padding), "algorithm": algorithm}
        return sizes, (3, 3)


def expected_of(operation, x, w, bias, *, device, algorithm="auto", **parameters):
    """The float64 result, with the bound of whatever `algorithm` may run."""
    steps = [parameters.get(name, 1) for name in ("stride", "dilation", "input_dilation")]
    suits = w.shape[2:] == (3, 3) and all(step in (1, (1, 1)) for step in steps)
    # Unless it is asked to, no device rounds transformed operands to 16 bits.
    unit = winograd_unit(x.dtype if algorithm == "winograd" else torch.float32, device)
    winograd = unit if suits and algorithm != "gemm" else 0
    return convolution(operation, x, w, bias, winograd=winograd, **parameters)


class Layer:
    """A channels-last convolution with a bias, whose x and result lie amid guard bands."""

    def __init__(self, x, w, dtype, device, operation=st.conv2d, **parameters):
        """`x` and `w` are shapes."""
        groups = parameters.get("groups", 1)
        filters = w[1] * groups if operation == st.conv_transpose2d else w[0]
        image = torch.randn(x).to(dtype)
        weight = (torch.randn(w) * (math.prod(w) / filters) ** -0.5).to(dtype)
        bias = torch.randn(filters).to(dtype)
        self.expected = expected_of(operation, image, weight, bias, device=device, **parameters)

        self.operation, self.parameters = operation, parameters
        self.x = Placed(x, dtype, device, channels_last(x)).write(image).tensor()
        self.w = weight.to(device, memory_format=torch.channels_last)
        self.bias = bias.to(device)
        shape = self.expected.value.shape
        self.out = Placed(shape, dtype, device, channels_last(shape))

    def pack(self):
        self.w = st.pack(self.w)
        return self

    def __call__(self, **keywords):
        return self.operation(self.x, self.w, self.bias, **self.parameters, **keywords)

    def explain(self, **keywords):
        return st.explain(self.operation, self.x, self.w, self.bias, **self.parameters, **keywords)

    def check(self, config=None):
        note = f"{config} for x {list(self.x.shape)}, w {list(self.w.shape)} and {self.parameters}"
        self.out.clear()
        self(out=self.out.tensor(), config=config)
        assert_within(self.out.read(), self.expected, note)
        self.out.assert_guards_intact(note)


# One layer for each way in which a convolution can run: x's shape, w's shape and the keywords.
KINDS = {
    "gemm": ((2, 64, 13, 10), (72, 64, 3, 3), {"padding": 1, "algorithm": "gemm"}),
    "winograd": ((2, 64, 13, 10), (72, 64, 3, 3), {"padding": 1, "algorithm": "winograd"}),
    "pointwise": ((2, 64, 13, 10), (72, 64, 1, 1), {}),
    "stem": ((2, 3, 37, 30), (64, 3, 7, 7), {"stride": 2, "padding": 3}),
    "depthwise": ((2, 72, 13, 10), (72, 1, 3, 3), {"padding": 1, "groups": 72}),
    "transposed": (
        (2, 64, 7, 5),
        (64, 24, 4, 4),
        {"operation": st.conv_transpose2d, "stride": 2, "padding": 1},
    ),
}


def layer_of(kind, dtype, device):
    x, w, keywords = KINDS[kind]
    return Layer(x, w, dtype, device, **keywords)
