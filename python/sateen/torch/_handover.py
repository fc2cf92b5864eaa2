"""Passes results feature-major to the sparse layers that read them.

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

# A layer that reads a result: its weight, its `transposed`, and whether the result is its x.
Reader = tuple[torch.Tensor, bool, bool]


def hands_over(device: torch.device) -> bool:
    return device.type in _DEVICES


def prefer_feature_major(readers: Sequence[Reader]) -> bool:
    """Whether all gather from the result, or are sparse and read it in their epilogue.

    Whether they are shows only at run time, since a graph outlives pruning and may serve several
    blocks of a model.
    """
    for weight, transposed, as_x in readers:
        sparsity = runs_sparse(weight, transposed)
        if sparsity is None or (as_x and not sparsity.gathers):
            return False
    return bool(readers)


def empty_feature_major(
    shape: Sequence[int], dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    *leading, features = shape
    tokens = math.prod(leading)
    storage = torch.empty(features, tokens + -tokens % _TOKEN_MULTIPLE, dtype=dtype, device=device)
    return storage[:, :tokens].T.view(*shape)
