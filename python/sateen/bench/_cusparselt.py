"""NVIDIA's 2:4 product, through PyTorch."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F

from sateen.bench._contest import Entries, Run
from sateen.bench._linear_peers import Inputs

# What the token count is rounded up to, in turn, until the library takes it.
_TOKEN_MULTIPLES = (1, 8, 16, 64)


def cusparselt_peers(sets: list[Inputs], out_dtype: torch.dtype | None = None) -> Entries:
    """Compressing, padding and searching are not timed, nor is a transposed result undone.

    Only 8-bit factors may have an `out_dtype`.
    """
    weights = cache(lambda: [torch._cslt_compress(each.weight) for each in sets])

    def prepare(*, search: bool, token_major: bool) -> Run:
        tokens = len(sets[0].x)
        result: dict[str, Any] = {"out_dtype": out_dtype, "transpose_result": token_major}
        multiple = _accepted_multiple(weights()[0], sets[0], result)
        xs = [_padded(each.x, multiple) for each in sets]
        settings = _search(weights()[0], xs[0], sets[0].bias, **result) if search else {}

        def run(i: int) -> torch.Tensor:
            y = torch._cslt_sparse_mm(weights()[i], xs[i], sets[i].bias, **result, **settings)
            return (y if token_major else y.T)[:tokens]

        return run

    # The search times a warm cache, so its winner may lose to the default.
    return {
        "cuSPARSELt default": partial(prepare, search=False, token_major=False),
        "cuSPARSELt searched": partial(prepare, search=True, token_major=False),
        "cuSPARSELt token-major": partial(prepare, search=True, token_major=True),
    }


def _padded(x: torch.Tensor, multiple: int) -> torch.Tensor:
    """The right factor, [K, tokens], which is token-major in memory."""
    return F.pad(x, (0, 0, 0, -len(x) % multiple)).T


def _accepted_multiple(weight: torch.Tensor, inputs: Inputs, result: dict[str, Any]) -> int:
    for multiple in _TOKEN_MULTIPLES[:-1]:
        try:
            x = _padded(inputs.x, multiple)
            torch._cslt_sparse_mm(weight, x, inputs.bias, **result)
        except RuntimeError:
            continue
        return multiple
    return _TOKEN_MULTIPLES[-1]


def _search(
    weight: torch.Tensor,
    x: torch.Tensor,
    bias: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    transpose_result: bool,
) -> dict[str, Any]:
    library: Any = torch._C._cusparselt
    alg_id, split_k, split_k_mode, _ = library.mm_search(
        weight, x, bias, None, out_dtype, transpose_result
    )
    return {"alg_id": alg_id, "split_k": split_k, "split_k_mode": split_k_mode}
