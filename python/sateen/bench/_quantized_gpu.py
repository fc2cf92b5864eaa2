"""Products with FP8 and int4 weights on a GPU, beside PyTorch's and NVIDIA's on the same codes."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache, partial

import torch
import torch.nn.functional as F

import sateen as st
from sateen.bench._contest import Call, Contest, Converted, Entries, Expected, Run, Setting
from sateen.bench._cusparselt import cusparselt_peers
from sateen.bench._linear_peers import Inputs, gpu_peers
from sateen.bench._problems import Quantized

_FP8 = torch.float8_e4m3fn
_FP8_MAX = torch.finfo(_FP8).max
# A quotient this near to a tie, relatively, may round either way: a few ulps of float32.
_NEAR_TIE = 2.0**-21
# PyTorch's int4 kernel is behind cuBLAS from 16 tokens, and here would take most of the run.
_INT4_PEER_MOST_TOKENS = 256
_INT4_INNER_K_TILES = 8  # of 16 columns each: the kernel's widest loads


class _Weight:
    """A random weight, which is quantised once. Each input set has a copy in memory of its own."""

    def __init__(self, problem: Quantized, device: str, dtype: torch.dtype) -> None:
        generator = torch.Generator(device).manual_seed(1)  # x has the seed 0
        values = torch.randn(problem.n, problem.k, generator=generator, device=device)
        values = values.mul_(problem.k**-0.5).to(dtype).cpu()
        self._on_host = st.quantize(
            values if problem.pattern is None else st.sparse.prune(values, problem.pattern),
            problem.format,
            activations=problem.activations,
        )
        self._device = device
        self._copies: list[st.QuantizedTensor] = []
        parts = self._on_host.parts()
        self.group_size: int = parts["group_size"]
        self.codes = torch.from_numpy(parts["codes"]).to(device)
        self.scales = torch.from_numpy(parts["scales"]).to(device)
        if problem.format == "fp8":
            self.exact = self.codes.view(_FP8).double() * self.scales
        else:
            self.zero_points = torch.from_numpy(parts["zero_points"]).to(device)
            codes = torch.stack((self.codes & 15, self.codes >> 4), 2).flatten(1)[:, : problem.k]
            group = torch.arange(problem.k, device=device) // self.group_size
            self.exact = (codes.double() - 8 - self.zero_points[:, group]) * self.scales[:, group]

    def copies(self, count: int) -> list[st.QuantizedTensor]:
        self._copies += [self._on_host.to(self._device) for _ in range(count - len(self._copies))]
        return self._copies[:count]


# Problems that differ only in their tokens follow one another.
_latest_weight = lru_cache(maxsize=1)(_Weight)


def quantized_gpu_contest(problem: Quantized, setting: Setting) -> Contest:
    """For FP8 weights with FP8 tokens, or int4 weights with 16-bit tokens; with no bias."""
    weight = _latest_weight(replace(problem, tokens=1), setting.device, setting.dtype)
    xs = [setting.normal(problem.tokens, problem.k) for _ in range(setting.input_sets)]
    if problem.format == "fp8":
        return _fp8_contest(xs, weight, sparse=problem.pattern is not None)
    return _int4_contest(xs, weight)


def _fp8_contest(xs: list[torch.Tensor], weight: _Weight, *, sparse: bool) -> Contest:
    from sateen._rounded import linear_of_rounded, round_tokens

    ours = weight.copies(len(xs))
    calls: list[Call] = [partial(st.linear, x, q) for x, q in zip(xs, ours, strict=True)]
    rounded = [round_tokens(x, q) for x, q in zip(xs, ours, strict=True)]
    results = [x.new_empty(len(x), len(weight.codes)) for x in xs]

    steps = [_fp8_steps(x) for x in xs]
    sets = [
        Inputs(_fp8_codes(x / step), weight.codes.clone().view(_FP8), None, None)
        for x, step in zip(xs, steps, strict=True)
    ]
    row_scales, dtype = weight.scales.view(1, -1), xs[0].dtype

    def scaled_mm(*, fast: bool) -> Run:
        return lambda i: torch._scaled_mm(
            sets[i].x, sets[i].weight.T, steps[i], row_scales, out_dtype=dtype, use_fast_accum=fast
        )

    def scaled_afterwards(name: str) -> Run:
        """cuSPARSELt has no scale for each token, and is not charged for either."""
        return Converted(unscaled[name](), lambda i, y: y * steps[i] * row_scales)

    unscaled = cusparselt_peers(sets, out_dtype=dtype) if sparse else {}
    peers: Entries = {"torch._scaled_mm": partial(scaled_mm, fast=False)}
    return Contest(
        calls=calls,
        timed_part=lambda i: linear_of_rounded(rounded[i], ours[i], results[i]),
        peers=peers | {name: partial(scaled_afterwards, name) for name in unscaled},
        others={
            # It leaves its sums in the tensor cores, which keep about 14 bits of them.
            "torch._scaled_mm, fast accumulation": partial(scaled_mm, fast=True),
            "Sateen with rounding": lambda: lambda i: calls[i](),
        },
        expected=lambda i: _expected_in_fp8(xs[i], weight.exact),
    )


def _fp8_steps(x: torch.Tensor) -> torch.Tensor:
    """Each token's scale, as float32 [tokens, 1]."""
    return (x.abs().amax(-1, keepdim=True).double() / _FP8_MAX).float()


def _fp8_codes(quotients: torch.Tensor) -> torch.Tensor:
    return quotients.clamp(-_FP8_MAX, _FP8_MAX).to(_FP8)


def _expected_in_fp8(x: torch.Tensor, weight: torch.Tensor) -> Expected:
    step = _fp8_steps(x)
    less, nearest, more = (
        _fp8_codes(x / step * factor).double() * step
        for factor in (1 - _NEAR_TIE, 1, 1 + _NEAR_TIE)
    )
    plain = Expected.of_product(nearest @ weight.T, x.shape[-1], x.dtype)
    return Expected(plain.value, plain.bound + (more - less).abs() @ weight.abs().T)


def _int4_contest(xs: list[torch.Tensor], weight: _Weight) -> Contest:
    (tokens, k), dtype = xs[0].shape, xs[0].dtype
    dense = [Inputs(x, weight.exact.to(dtype), None, None) for x in xs]
    peers = gpu_peers(dense, autotune=False)
    if tokens <= _INT4_PEER_MOST_TOKENS:
        peers["PyTorch int4"] = partial(_pytorch_int4, xs, weight)
    return Contest(
        calls=[partial(st.linear, x, q) for x, q in zip(xs, weight.copies(len(xs)), strict=True)],
        peers=peers,
        expected=lambda i: Expected.of_product(xs[i].double() @ weight.exact.T, k, dtype),
    )


def _pytorch_int4(xs: list[torch.Tensor], weight: _Weight) -> Run:
    """It takes only whole groups, and is not charged for padding to them."""
    short = -xs[0].shape[1] % weight.group_size
    padded = [F.pad(x, (0, short)) for x in xs]
    # It wants a byte's first code in the high half, and computes `code * scale + offset`.
    codes = F.pad(weight.codes << 4 | weight.codes >> 4, (0, short // 2))
    table = torch.stack((weight.scales.T, -(weight.zero_points * weight.scales).T), 2)
    packed = [torch._convert_weight_to_int4pack(codes, _INT4_INNER_K_TILES) for _ in xs]
    tables = [table.to(x.dtype, copy=True).contiguous() for x in xs]
    return lambda i: torch._weight_int4pack_mm(padded[i], packed[i], weight.group_size, tables[i])
