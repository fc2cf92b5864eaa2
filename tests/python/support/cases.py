"""Seeded random calls, each with its float64 results."""

import abc
import random
from dataclasses import dataclass

import torch

import sateen as st
from layouts import Placed, random_strides
from reference import FLOATS, batched_product, product

# Around the sizes of vectors, micro-kernels and tiles.
ANY_SIZES = [1, 2, 3, 5, 7, 8, 15, 17, 31, 33, 63, 64, 65, 100, 127, 129, 197, 255, 257, 385]
ALIGNED_SIZES = [8, 16, 24, 56, 64, 72, 128, 136, 192, 256, 264, 520]

# Each takes the value so far and a function that makes an operand. None can overflow float16.
STEPS = {
    "add": lambda y, new: y + new(),
    "subtract": lambda y, new: y - new(),
    "multiply": lambda y, new: y * new(),
    "divide": lambda y, new: y / ((y * new()).abs() + 1),
    "negative": lambda y, new: -y,
    "square": lambda y, new: y.clip(-4, 4) * y.clip(-4, 4),
    "power": lambda y, new: (y.clip(-4, 4) + 5) ** 1.5,
    "minimum": lambda y, new: y.minimum(new()),
    "maximum": lambda y, new: y.maximum(new()),
    "compare": lambda y, new: y.where(y > new(), y * 0.25),
    "mask": lambda y, new: y.where(new(torch.bool), new()),
    "index": lambda y, new: y + new(Index) * 0.125,
    "relu": lambda y, new: y.relu(),
    "leaky_relu": lambda y, new: y.leaky_relu(0.125),
    "gelu": lambda y, new: y.gelu() * new(),
    "gelu_tanh": lambda y, new: y.gelu(approximate="tanh"),
    "silu": lambda y, new: y.silu() + new(),
    "sigmoid": lambda y, new: y.sigmoid() * y,
    "tanh": lambda y, new: y.tanh(),
    "hardswish": lambda y, new: y.hardswish(),
    "exp": lambda y, new: y.clip(-8, 2).exp(),
    "log": lambda y, new: (y.abs() + 1).log(),
    "sqrt": lambda y, new: (y.abs() + 1).sqrt(),
    "rsqrt": lambda y, new: (y.abs() + 1).rsqrt(),
}

# The shifts keep every value from 0, which is what a lane past the edge is likely to hold.
REDUCTIONS = {
    "sum": lambda y, **axes: (y + 1).sum(**axes),
    "amax": lambda y, **axes: (y.clip(-8, 8) - 9).amax(**axes),
    "amin": lambda y, **axes: (y.clip(-8, 8) + 9).amin(**axes),
}


@dataclass
class Index:
    axis: int


class Case(abc.ABC):
    """A random call. A third of them are regular: dense and aligned, as in most models.

    A `rich` one may also cut the product into chunks, and has several results or a reduction.
    """

    def __init__(self, seed, device, rich):
        self.parameters = {}
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        self.device = device
        self.regular = rng.random() < 1 / 3
        self.tensors = self.regular or rng.random() < 0.6
        # Older versions of CuPy have no bfloat16.
        self.types = FLOATS if self.tensors or device == "cpu" else FLOATS[:2]
        self.dtype = rng.choice(self.types)
        self.sizes = ALIGNED_SIZES if self.regular else ANY_SIZES + ALIGNED_SIZES
        self.parts = rng.choice([1, 1, 1, 2, 2, 3, 4]) if rich else 1

        y = self.choose_factors()
        self.before = rng.choices(list(STEPS), k=rng.randint(0, 2)) if self.parts > 1 else []
        self.steps = rng.choices(list(STEPS), k=rng.randint(0, 2 if rich else 3))
        self.results = self.choose_results(y.value.ndim) if rich else ["value"]
        self.operands = []
        self.expected = self.compute(y, self.new_operand)
        self.outs = [
            self.place(expected.value.shape, self.result_type(result), broadcast=False)
            for result, expected in zip(self.results, self.expected, strict=True)
        ]

    def __repr__(self):
        names = ("inputs", "packed", "outs", "before", "parts", "steps", "results", "operands")
        return "; ".join(f"{name} {getattr(self, name)}" for name in names)

    @abc.abstractmethod
    def choose_factors(self):
        """Sets `inputs`, `packed` and any `parameters`, and returns the product."""

    def choose_results(self, rank):
        rng = self.rng
        results = rng.sample(["value", "activation"], rng.choice([0, 1, 1, 1, 2]))
        for _ in range(rng.choice([0, 1, 1, 2]) if results else rng.randint(1, 2)):
            some = tuple(rng.sample(range(rank), rng.randint(1, rank))) if rank else None
            axis = rng.choice([None, some, some, -1, -min(rank, 2)]) if rank else None
            results.append((rng.choice(list(REDUCTIONS)), axis, rng.random() < 0.3))
        rng.shuffle(results)
        return results

    def other_type(self):
        return self.dtype if self.rng.random() < 0.7 else self.rng.choice(self.types)

    def result_type(self, result):
        dtype = self.other_type()
        may_overflow = result[0] == "sum" and dtype == torch.float16
        return torch.float32 if may_overflow else dtype

    def place(self, shape, dtype, broadcast):
        rng = self.rng
        if len(shape) > 1 and rng.random() < 0.2:
            transposed = torch.empty(*shape[:-2], shape[-1], shape[-2], device="meta").mT
            return Placed(shape, dtype, self.device, transposed.stride())
        if self.regular or rng.random() < 0.3:
            return Placed(shape, dtype, self.device)
        strides = random_strides(rng, shape, negative=not self.tensors, broadcast=broadcast)
        return Placed(shape, dtype, self.device, strides, rng.choice([0, 0, 1, 2, 3, 4]))

    def input(self, shape, dtype, scale=1):
        values = torch.randn(shape) * scale
        return self.place(shape, dtype, True).write(values > 0 if dtype == torch.bool else values)

    def new_operand(self, y, kind):
        """Makes an operand that fits `y`, and returns its values."""
        rng, shape = self.rng, y.value.shape
        if kind is Index and shape:
            axis = rng.randrange(-len(shape), len(shape))
            self.operands.append(Index(axis))
            return torch.arange(shape[axis]).view(-1, *[1] * (~axis % len(shape)))
        if kind is Index or (kind is None and rng.random() < 0.25):
            self.operands.append(rng.randint(-32, 32) / 16)
            return self.operands[-1]
        shape = [size if rng.random() < 0.65 else 1 for size in shape]
        shape = shape[rng.choice([0, 0, len(shape) - 1]) :]
        self.operands.append(self.input(shape, kind or self.other_type()))
        return self.operands[-1].read()

    def compute(self, y, operand):
        """The epilogue, on an expression or on float64 values."""

        def run(steps, y):
            for step in steps:
                y = STEPS[step](y, lambda kind=None, y=y: operand(y, kind))
            return y

        y, *others = run(self.before, y).chunk(self.parts) if self.parts > 1 else (y,)
        for part in others:
            y = y.tanh() * 2 - part
        y = run(self.steps, y)

        def finish(result):
            if isinstance(result, str):
                return y if result == "value" else y.silu()
            name, axis, keepdims = result
            return REDUCTIONS[name](y, axis=axis, keepdims=keepdims)

        return tuple(map(finish, self.results))

    def array(self, value):
        if isinstance(value, Index):
            return st.index(value.axis)
        if not isinstance(value, Placed):
            return value
        return value.tensor() if self.tensors else value.ndarray()

    def arguments(self):
        first, second, *rest = map(self.array, self.inputs)
        return first, st.pack(second) if self.packed else second, *rest

    def epilogue(self, y):
        operands = map(self.array, self.operands)
        return self.compute(y, lambda y, kind: next(operands))


class LinearCase(Case):
    operation = staticmethod(st.linear)

    def choose_factors(self):
        rng = self.rng
        n = self.parts * rng.choice([size for size in self.sizes if size * self.parts <= 600])
        k = rng.choice([*self.sizes, 1032])
        rank = rng.choice([0, 1, 1, 1, 1, 2, 2, 3])
        leading = [rng.randint(1, 3) for _ in range(rank)]
        if leading:
            leading[rng.randrange(rank)] = rng.choice(ANY_SIZES)

        x = self.input((*leading, k), self.dtype)
        w = self.input((n, k), self.dtype, scale=k**-0.5)
        bias = self.input((n,), self.other_type()) if rng.random() < 0.7 else None
        self.inputs, self.packed = (x, w, bias), rng.random() < 0.4
        return product(x.read(), w.read(), bias and bias.read())


class MatmulCase(Case):
    operation = staticmethod(st.matmul)

    def choose_factors(self):
        rng = self.rng
        batch = [rng.randint(1, 3) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
        longest = 200 if batch else 600
        if batch and rng.random() < 0.25:
            batch[rng.randrange(len(batch))], longest = rng.choice(ANY_SIZES), 16
        sizes = [size for size in self.sizes if size <= longest]
        m, n = rng.choice(sizes), self.parts * rng.choice(sizes)
        k = rng.choice(sizes if longest == 16 or rng.random() < 0.85 else [1032])

        def shape(matrix, may_be_vector):
            if may_be_vector and rng.random() < 0.12:
                return (k,)
            own = [size if rng.random() < 0.7 else 1 for size in batch]
            return (*own[rng.choice([0, 0, 0, 1, len(own)]) :], *matrix)

        a = self.input(shape((m, k), True), self.dtype)
        b = self.input(shape((k, n), self.parts == 1), self.dtype, scale=k**-0.5)
        self.inputs, self.packed = (a, b), False
        return batched_product(a.read(), b.read())
