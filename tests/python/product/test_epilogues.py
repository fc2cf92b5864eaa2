"""Each operation against PyTorch on special values, and the ways to spell it."""

import gc
import math
import operator

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sateen as st
from reference import type_name

MAGNITUDES = [1e-30, 1e-6, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 9, 20, 80, 100, 1e4, 1e30, math.inf]
SPECIAL = [0, math.nan, *MAGNITUDES, *(-value for value in MAGNITUDES), 0.1, -0.1, 2.5, -2.5]

BINARY = [
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    *(operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne),
]
UNARY = ["abs", "relu", "silu", "sigmoid", "tanh", "hardswish", "exp", "log", "sqrt", "rsqrt"]


def _unary(name):
    theirs = getattr(F, name, None) or getattr(torch, name)
    return lambda y, c: getattr(st, name)(y), lambda y, c: theirs(y)


# Sateen's spelling and PyTorch's.
OPERATIONS = {
    **{function.__name__: (function, function) for function in BINARY},
    **{name: _unary(name) for name in UNARY},
    "negative": (lambda y, c: -y, lambda y, c: -y),
    "and": (lambda y, c: y & c, torch.logical_and),
    "or": (lambda y, c: y | c, torch.logical_or),
    "not": (lambda y, c: ~y, lambda y, c: torch.logical_not(y)),
    "square": (lambda y, c: st.pow(y, 2), lambda y, c: torch.square(y)),
    "cube": (lambda y, c: y**3, lambda y, c: torch.pow(y, 3)),
    "where": (lambda y, c: st.where(y, c, -1), lambda y, c: torch.where(y != 0, c, -1)),
    "minimum": (st.minimum, torch.minimum),
    "maximum": (st.maximum, torch.maximum),
    "clip": (lambda y, c: st.clip(y, -1, 2), lambda y, c: torch.clamp(y, -1, 2)),
    "leaky_relu": (lambda y, c: st.leaky_relu(y, 0.25), lambda y, c: F.leaky_relu(y, 0.25)),
    "gelu": (lambda y, c: st.gelu(y), lambda y, c: F.gelu(y)),
    "gelu_tanh": (lambda y, c: st.gelu(y, "tanh"), lambda y, c: F.gelu(y, approximate="tanh")),
}


def evaluate(epilogue, values, columns, **keywords):
    """Runs an epilogue on a product whose row i is all values[i]."""
    ones = values.new_ones(columns, 1)
    return st.linear(values[:, None], ones, epilogue=epilogue, **keywords)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_on_every_pair_of_special_values(device, name, dtype):
    ours, theirs = OPERATIONS[name]
    values = torch.tensor(SPECIAL).to(device, dtype)
    result = evaluate(lambda y: ours(y, values), values, len(values), out_dtype="float32")
    wide = values.cpu().double()
    expected = theirs(wide[:, None], wide).float().expand(result.shape)
    # The absolute part allows for cancellation in the tails of the activations.
    torch.testing.assert_close(result.cpu(), expected, rtol=2e-5, atol=1e-6, equal_nan=True)


def _in_place(y, c):
    y = y * 1
    F.relu(y, inplace=True)
    return y


def _augmented(y, c):
    y = y * 2
    y += c
    return y


# Code that must mean the same on an expression as on a tensor.
TORCH_SPELLINGS = {
    **{name: theirs for name, (_, theirs) in OPERATIONS.items()},
    **{f"tensor {f.__name__}": lambda y, c, f=f: f(c, y) for f in BINARY},
    **{f"number {f.__name__}": lambda y, c, f=f: f(2, y) for f in BINARY},
    "alpha": lambda y, c: torch.add(y, c, alpha=3) - torch.sub(c, y, alpha=0.5),
    "keywords": lambda y, c: torch.div(input=y, other=c) + torch.clamp(y, max=0.5),
    "methods": lambda y, c: y.relu().sqrt() + y.clamp(min=0) + y.square() + y.sigmoid().log(),
    "functional": lambda y, c: F.sigmoid(y) + F.tanh(y) + torch.special.expit(y) + torch.relu(y),
    "clamp by tensors": lambda y, c: torch.clamp(y, min=c) + c.clamp(max=y),
    "clamp_min": lambda y, c: torch.clamp_min(y, 0.5) + torch.clamp_max(y, -0.5),
    "where method": lambda y, c: y.where(c > 0, c) + c.where(y > 0, y),
    "masked_fill": lambda y, c: y.masked_fill(c > 0, 7) + c.masked_fill(y > 0, 5),
    "masks": lambda y, c: (((c > 0) & (y > 0)) | ~(y > -2)) * y,
    "mask on the left": lambda y, c: (c > 0) | (y > 1),
    "no axes": lambda y, c: y * torch.tensor(3, dtype=torch.int64),
    "in place": _in_place,
    "augmented": _augmented,
    **{
        repr(module): lambda y, c, module=module: module(y * 1)
        for module in [
            *(nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Sigmoid(), nn.Tanh(), nn.Identity()),
            *(nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU6(), nn.LeakyReLU(0.2), nn.Hardtanh()),
            *(nn.Hardswish(), nn.Hardsigmoid(), nn.Dropout().eval()),
        ]
    },
}


@pytest.mark.parametrize("name", TORCH_SPELLINGS)
def test_torch_spelling(name):
    function = TORCH_SPELLINGS[name]
    values, c = torch.linspace(-7, 7, 29), torch.tensor([-2, -0.5, 1, 3])
    result = evaluate(lambda y: function(y, c), values, 4)
    expected = function(values[:, None].repeat(1, 4), c).float()
    torch.testing.assert_close(result, expected, rtol=2e-5, atol=1e-6, equal_nan=True)


NUMPY_SPELLINGS = {
    **{f"array {f.__name__}": lambda y, c, f=f: f(c, y) for f in BINARY},
    **{f"scalar {f.__name__}": lambda y, c, f=f: f(np.float32(2), y) for f in BINARY},
    "scalar types": lambda y, c: np.float64(2) * y + np.int64(3) + np.True_ + np.array(0.5),
    "ufuncs": lambda y, c: np.maximum(np.tanh(y), c) + np.exp(-np.square(y)) + np.sqrt(np.abs(y)),
    "functions": lambda y, c: np.where(c > 0, np.clip(y, 1, None), y),
    "masks": lambda y, c: (c > 0) & (y > 1),
}


@pytest.mark.parametrize("name", NUMPY_SPELLINGS)
def test_numpy_spelling(name):
    function = NUMPY_SPELLINGS[name]
    x, c = np.float32([[1], [2], [3]]), np.float32([-2, 0.5, 1, 3])
    result = st.linear(x, np.ones((4, 1), np.float32), epilogue=lambda y: function(y, c))
    np.testing.assert_allclose(result, function(x.repeat(4, axis=1), c), rtol=2e-5)


def test_operands_made_inside_the_epilogue_stay_alive():
    def epilogue(y):
        for value in range(8):
            y = F.relu(y + torch.full((1000,), float(value)), inplace=True)
            gc.collect(0)
        return y

    assert evaluate(epilogue, torch.zeros(2), 1000).eq(28).all()


def test_many_operands(device):
    rows = torch.arange(40.0, device=device)[:, None].repeat(1, 24)
    assert evaluate(lambda y: sum(rows, y), rows[0], 24).eq(780).all()


def test_a_scalar_is_read_at_each_call(device):
    values = torch.arange(8.0, device=device)
    for scale in (2, 2.5, torch.tensor(3.0), torch.tensor(4.0, device=device)):
        result = evaluate(lambda y, scale=scale: y * scale, values, 1)
        assert torch.equal(result[:, 0], values * scale)


@pytest.mark.parametrize(
    ("epilogue", "error", "message"),
    [
        (lambda y: y if y > 0 else 0, TypeError, "no truth value.*st.where"),
        (lambda y: max(y, 0), TypeError, "st.maximum"),
        (lambda y: math.exp(y), TypeError, "st.exp for math.exp"),
        (lambda y: F.softmax(y, -1), TypeError, "softmax cannot be fused; apply it to the result"),
        (lambda y: torch.sin(y), TypeError, "sin cannot be fused"),
        (lambda y: torch.equal(y, y), TypeError, "equal cannot be fused"),
        (lambda y: torch.ones(2).add_(y), TypeError, "add_ cannot be fused"),
        (lambda y: torch.exp(y, out=torch.ones(2)), TypeError, "exp cannot be fused.*'out'"),
        (lambda y: torch.div(y, 2, rounding_mode="floor"), TypeError, "rounding_mode"),
        (nn.Dropout(), TypeError, r"training mode; call \.eval"),
        (lambda y: np.sin(y), TypeError, "numpy.sin cannot be fused"),
        (lambda y: np.add.reduce(y), TypeError, "numpy.add.reduce cannot be fused"),
        (lambda y: st.gelu(y, "erf"), ValueError, "'none' or 'tanh'"),
        (lambda y: st.clip(y), ValueError, "give min, max or both"),
        (lambda y: y + [1, 2], TypeError, "an operand has type list"),  # noqa: RUF005
        (lambda y: y * np.ones(2), TypeError, "an operand has type float64; convert it"),
        (lambda y: torch.arange(2) * y, TypeError, "an operand has type int64; convert it"),
        (lambda y: y * torch.ones(3), ValueError, r"\[3\], which does not broadcast.*\[2, 2\]"),
        (lambda y: y * torch.ones(1, 2, 2), ValueError, "does not broadcast"),
        (lambda y: sum(range(600), y), ValueError, "more than 512 steps"),
        (lambda y: None, TypeError, "linear: the epilogue returned a value of type NoneType"),
        ("relu", TypeError, "linear: epilogue has type str; pass a function"),
    ],
)
def test_bad_epilogue(epilogue, error, message):
    with pytest.raises(error, match=message):
        evaluate(epilogue, torch.ones(2), 2)
