"""Seeded random problems against float64."""

import random

import pytest
import torch

import sateen as st
from layouts import Placed, random_strides
from reference import FLOATS, assert_within, exact_linear, product, small_integers, type_name

# Each GPU candidate is a compilation, so there a case takes a few, and the next case the next few.
GPU_CANDIDATES = 3
CPU_CASES = 400
GPU_CASES = 100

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


class Case:
    """A random call. A third of them are regular: contiguous and aligned, as in most models."""

    def __init__(self, seed, device):
        self.rng = rng = random.Random(seed)
        torch.manual_seed(seed)
        self.device = device
        self.regular = rng.random() < 1 / 3
        self.tensors = self.regular or rng.random() < 0.6
        # Older versions of CuPy have no bfloat16.
        self.types = FLOATS if self.tensors or device == "cpu" else FLOATS[:2]
        self.packed = rng.random() < 0.4

        sizes = ALIGNED_SIZES if self.regular else ANY_SIZES + ALIGNED_SIZES
        n, k = rng.choice(sizes), rng.choice([*sizes, 1032])
        rank = rng.choice([0, 1, 1, 1, 1, 2, 2, 3])
        leading = [rng.randint(1, 3) for _ in range(rank)]
        if leading:
            leading[rng.randrange(rank)] = rng.choice(ANY_SIZES)
        self.shape = (*leading, n)

        dtype = rng.choice(self.types)
        self.x = self.input((*leading, k), dtype)
        self.w = self.input((n, k), dtype, scale=k**-0.5)
        self.bias = self.input((n,), self.other_type()) if rng.random() < 0.7 else None
        self.out = self.place(self.shape, self.other_type(), broadcast=False)

        self.steps = rng.choices(list(STEPS), k=rng.randint(0, 3))
        self.operands = []
        self.expected = product(self.x.read(), self.w.read(), self.bias and self.bias.read())
        for step in self.steps:
            self.expected = STEPS[step](self.expected, self.new_operand)

    def __repr__(self):
        names = ("x", "w", "packed", "bias", "out", "steps", "operands")
        return "; ".join(f"{name} {getattr(self, name)}" for name in names)

    def other_type(self):
        return self.x.memory.dtype if self.rng.random() < 0.7 else self.rng.choice(self.types)

    def place(self, shape, dtype, broadcast):
        if self.regular or self.rng.random() < 0.3:
            return Placed(shape, dtype, self.device)
        strides = random_strides(self.rng, shape, negative=not self.tensors, broadcast=broadcast)
        return Placed(shape, dtype, self.device, strides, self.rng.choice([0, 0, 1, 2, 3, 4]))

    def input(self, shape, dtype, scale=1):
        values = torch.randn(shape) * scale
        return self.place(shape, dtype, True).write(values > 0 if dtype == torch.bool else values)

    def new_operand(self, dtype=None):
        if dtype is None and self.rng.random() < 0.25:
            self.operands.append(self.rng.randint(-32, 32) / 16)
            return self.operands[-1]
        shape = [size if self.rng.random() < 0.65 else 1 for size in self.shape]
        shape = shape[self.rng.choice([0, 0, len(shape) - 1]) :]
        self.operands.append(self.input(shape, dtype or self.other_type()))
        return self.operands[-1].read()

    def array(self, value):
        if not isinstance(value, Placed):
            return value
        return value.tensor() if self.tensors else value.ndarray()

    def epilogue(self, y):
        operands = map(self.array, self.operands)
        for step in self.steps:
            y = STEPS[step](y, lambda dtype=None: next(operands))
        return y


@pytest.mark.parametrize(
    ("device", "seed"),
    [("cpu", seed) for seed in range(CPU_CASES)]
    + [pytest.param("cuda", seed, marks=pytest.mark.gpu) for seed in range(GPU_CASES)],
)
def test_random_problem(device, seed):
    case = Case(seed, device)
    x, w, bias, out = map(case.array, (case.x, case.w, case.bias, case.out))
    args = (x, st.pack(w) if case.packed else w, bias)
    keywords = {"epilogue": case.epilogue, "out": out}

    configs = st.explain(st.linear, *args, **keywords).candidates
    if device == "cuda" and len(configs) > GPU_CANDIDATES:
        first = seed * GPU_CANDIDATES
        configs = [sorted(configs)[(first + i) % len(configs)] for i in range(GPU_CANDIDATES)]
    for config in configs:
        case.out.clear()
        assert st.linear(*args, **keywords, config=config) is out
        assert_within(case.out.read(), case.expected, f"{config}; {case}")
        case.out.assert_guards_intact(f"{config}; {case}")


SHARDS = 6


@pytest.mark.parametrize("shard", range(SHARDS))
@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_every_candidate_is_exact_with_a_bias_at_an_odd_address(device, dtype, shard):
    # Ragged on every axis, with more tiles than a GPU has multiprocessors.
    m, n, k = (3001, 2056, 328) if device == "cuda" else (301, 264, 328)
    x = small_integers(m, k, dtype=dtype, device=device)
    w = small_integers(n, k, dtype=dtype, device=device)
    bias = small_integers(n + 1, dtype=dtype, device=device)[1:]
    expected = exact_linear(x, w, bias)
    out = Placed((m, n), dtype, device)

    configs = sorted(st.explain(st.linear, x, w, bias, out=out.tensor()).candidates)
    for config in configs[shard % len(configs) :: SHARDS]:
        out.clear()
        st.linear(x, w, bias, out=out.tensor(), config=config)
        torch.testing.assert_close(
            out.tensor(), expected, rtol=0, atol=0, msg=lambda text, c=config: f"{c}: {text}"
        )
        out.assert_guards_intact(config)
