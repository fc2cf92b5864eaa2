"""A GPU's parameters as packed weights in the same memory, which a kernel may read early."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

import sateen as st
from sateen.torch import _gpu_kernels
from sateen.torch._changes import address

# Borrowing counts as a write to the weight, so all graphs share one for as long as it stays put.
_BORROWED: Any = WeakIdKeyDictionary()


def borrowed(weight: torch.Tensor) -> st.PackedWeight | None:
    """None if `weight` is no parameter, or is not laid out as a packed weight."""
    if not isinstance(weight, torch.nn.Parameter):
        return None
    place = address(weight), weight.shape, weight.stride(), weight.dtype
    known: tuple[object, st.PackedWeight | None] | None = _BORROWED.get(weight)
    if known is None or known[0] != place:
        packed = _gpu_kernels.borrow(weight.detach())
        # Memory that was shared copy-on-write has moved by now.
        known = _BORROWED[weight] = (address(weight), *place[1:]), packed
    return known[1]
