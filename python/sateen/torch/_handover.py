"""Passes results feature-major from one sparse layer to the next.

A V:N:M kernel gathers features. Where each is a contiguous run of tokens, it copies whole rows;
from token-major input it has to transpose first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

from sateen.torch._packing import runs_sparse

# The devices whose sparse kernels need that transposing pass.
_DEVICES = ("cuda",)
# The GPU's kernels read 64 tokens of a feature as one 128-byte line.
_TOKEN_MULTIPLE = 64


def gathers(weight: torch.Tensor, transposed: bool) -> bool:
    """Whether the product with this weight reads feature-major input fastest."""
    sparsity = runs_sparse(weight, transposed)
    return sparsity is not None and sparsity.gathers and weight.device.type in _DEVICES


def empty_feature_major(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    *leading, features = shape
    tokens = math.prod(leading)
    storage = torch.empty(features, tokens + -tokens % _TOKEN_MULTIPLE, dtype=dtype, device=device)
    return storage[:, :tokens].T.view(*shape)
