"""Float64 results, each with a bound on how far a float32 computation may be from it."""

import torch
import torch.nn.functional as F

FLOATS = [torch.float32, torch.float16, torch.bfloat16]

# One float32 step. It is a whole unit in the last place because tensor cores truncate their sums.
STEP = 2.0**-23
# A transcendental function, relative to 1 + |result|.
FUNCTION = 1e-5
# No activation is steeper: hardswish reaches 1.5, GELU 1.13 and SiLU 1.1.
SLOPE = 1.5
# A reduction adds within tiles and then across them, so no chain of additions is longer.
CHAIN = 1024
# Finite, so that it can be multiplied by 0.
UNBOUNDED = 1e30


def type_name(dtype):
    return str(dtype).removeprefix("torch.")


def exact(value):
    if isinstance(value, Bounded):
        return value
    value = torch.as_tensor(value).cpu().double()
    return Bounded(value, torch.zeros_like(value))


def _rounded(value, error):
    return Bounded(value, error + STEP * (value.abs() + error))


def _activation(function):
    def method(self, *args, **kwargs):
        value = function(self.value, *args, **kwargs)
        return Bounded(value, SLOPE * self.error + FUNCTION * (1 + value.abs()))

    return method


def _monotonic(function):
    def method(self):
        value = function(self.value)
        spread = (function(self.value + self.error) - function(self.value - self.error)).abs()
        # Where the error reaches outside the function's domain, nothing is known.
        spread = spread.nan_to_num(nan=UNBOUNDED, posinf=UNBOUNDED)
        return Bounded(value, spread + FUNCTION * (1 + value.abs()))

    return method


def _selection(function):
    def method(self, other):
        other = exact(other)
        return Bounded(function(self.value, other.value), torch.maximum(self.error, other.error))

    return method


def _extreme(function):
    def method(self, axis, keepdims):
        axis = () if axis is None else axis
        return Bounded(function(self.value, axis, keepdims), self.error.amax(axis, keepdims))

    return method


class Bounded:
    """Has the operators and methods of st.Expr, so that one epilogue runs on both."""

    def __init__(self, value, error):
        self.value = value
        self.error = error

    def __add__(self, other):
        other = exact(other)
        return _rounded(self.value + other.value, self.error + other.error)

    def __mul__(self, other):
        other = exact(other)
        error = self.error * (other.value.abs() + other.error) + other.error * self.value.abs()
        return _rounded(self.value * other.value, error)

    def __neg__(self):
        return Bounded(-self.value, self.error)

    def __sub__(self, other):
        return self + -exact(other)

    def __truediv__(self, other):
        return self * exact(other).reciprocal()

    def __pow__(self, exponent):
        return _monotonic(lambda value: value**exponent)(self)

    def __gt__(self, other):
        gap = self - other
        return Bounded((gap.value > 0).double(), (gap.value.abs() <= gap.error).double())

    def abs(self):
        return Bounded(self.value.abs(), self.error)

    def clip(self, low, high):
        return self.maximum(low).minimum(high)

    def where(self, condition, other):
        condition, other = exact(condition), exact(other)
        value = torch.where(condition.value != 0, self.value, other.value)
        undecided = condition.error * (self.value - other.value).abs()
        return Bounded(value, torch.maximum(self.error, other.error) + undecided)

    def chunk(self, parts):
        return tuple(map(Bounded, self.value.chunk(parts, -1), self.error.chunk(parts, -1)))

    def sum(self, axis, keepdims):
        value = self.value.sum(axis, keepdims)
        steps = min(self.value.numel() // value.numel(), CHAIN) * STEP
        error = self.error + steps * (self.value.abs() + self.error)
        return Bounded(value, error.sum(axis, keepdims))

    amax = _extreme(torch.amax)
    amin = _extreme(torch.amin)
    minimum = _selection(torch.minimum)
    maximum = _selection(torch.maximum)
    relu = _activation(F.relu)
    leaky_relu = _activation(F.leaky_relu)
    gelu = _activation(F.gelu)
    silu = _activation(F.silu)
    hardswish = _activation(F.hardswish)
    sigmoid = _monotonic(torch.sigmoid)
    tanh = _monotonic(torch.tanh)
    exp = _monotonic(torch.exp)
    log = _monotonic(torch.log)
    sqrt = _monotonic(torch.sqrt)
    rsqrt = _monotonic(torch.rsqrt)
    reciprocal = _monotonic(torch.reciprocal)


def batched_product(a, b):
    """a @ b. In any order, a sum of K terms is within K steps of their magnitudes."""
    a, b = exact(a).value, exact(b).value
    return Bounded(a @ b, (a.shape[-1] + 1) * STEP * (a.abs() @ b.abs()))


def product(x, w, bias=None):
    """x @ w.T + bias."""
    y = batched_product(x, exact(w).value.T)
    return y if bias is None else y + bias


def assert_equal(result, expected, note=""):
    """Compares shapes, types and every element; NaN equals NaN."""
    torch.testing.assert_close(
        result, expected, rtol=0, atol=0, equal_nan=True, msg=lambda text: f"{note}: {text}"
    )


def assert_within(result, expected, note=""):
    """Compares element by element, allowing one rounding to the result's type."""
    result = torch.as_tensor(result).cpu()
    assert result.shape == expected.value.shape, note
    info = torch.finfo(result.dtype)
    magnitude = expected.value.abs() + expected.error + info.smallest_normal
    bound = expected.error + info.eps / 2 * magnitude
    excess = ((result.double() - expected.value).abs() - bound).nan_to_num(nan=torch.inf)
    wrong = excess > 0
    if wrong.any():
        worst = tuple(int(i) for i in torch.unravel_index(excess.argmax(), excess.shape))
        raise AssertionError(
            f"{int(wrong.sum())} of {wrong.numel()} elements are wrong; at {worst}, got "
            f"{result[worst]:.9g} for {expected.value[worst]:.9g} +- {bound[worst]:.3g}. {note}"
        )


def small_integers(*shape, dtype=torch.float32, device="cpu"):
    """Values whose products and sums are exact in float32, so that results must be equal."""
    return torch.randint(-2, 3, shape).to(device, dtype)


def exact_linear(x, w, bias=None):
    """The one right result for small integers."""
    return product(x, w, bias).value.to(x.device, x.dtype)


def exact_matmul(a, b):
    """The one right result for small integers."""
    return (a.cpu().double() @ b.cpu().double()).to(a.device, a.dtype)
