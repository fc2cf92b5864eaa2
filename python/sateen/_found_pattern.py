"""Recognises a weight that something else has pruned, by its zeros."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sateen._arrays import Array

_BLOCK_ROWS = 256, 128, 64, 32, 16
# A smaller or emptier matrix, such as an identity, may fit a pattern by accident.
_SHORTEST_SIDE, _LEAST_FILLED = 32, 0.9
_WIDEST_GROUP = 32


def found_pattern(weight: Array) -> tuple[str, bool] | None:
    """The sparsest pattern of a matrix or a 1x1 filter, and whether it runs down the columns.

    A dense weight costs only a look at its corner.
    """
    is_filter = tuple(weight.shape[2:]) == (1, 1)
    matrix = weight[:, :, 0, 0] if is_filter else weight
    if matrix.ndim != 2 or min(matrix.shape) < _SHORTEST_SIDE or "float" not in str(matrix.dtype):
        return None
    if matrix.dtype.itemsize not in (2, 4) or _nonzeros(matrix[:8, :32]).mean() > 0.75:
        return None
    kept = _nonzeros(matrix)
    for transposed in (False,) if is_filter else (False, True):
        if pattern := _pattern_of(kept.T if transposed else kept):
            return pattern, transposed
    return None


def _nonzeros(matrix: Any) -> NDArray[np.bool_]:
    kept = matrix != 0
    return np.asarray(kept if isinstance(kept, np.ndarray) else kept.cpu().numpy())


def _pattern_of(kept: NDArray[np.bool_]) -> str | None:
    (rows, columns), density = kept.shape, kept.mean()
    for m in range(_WIDEST_GROUP, 3, -1):
        if not _LEAST_FILLED * 2 / m <= density <= 2 * math.ceil(columns / m) / columns:
            continue
        groups = np.pad(kept, ((0, -rows % _BLOCK_ROWS[0]), (0, -columns % m)))
        groups = groups.reshape(len(groups), -1, m)
        if groups.sum(2, dtype=np.uint8).max() > 2:
            continue
        if m == 4:
            return "2:4"
        for v in (each for each in _BLOCK_ROWS if each < 2 * rows):
            if groups.reshape(-1, v, *groups.shape[1:]).any(1).sum(2).max() <= 4:
                return f"{v}:2:{m}"
    return None
