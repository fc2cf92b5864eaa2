"""PyTorch's attention: each of its fused kernels, on the form of the inputs that suits it best."""

from __future__ import annotations

import warnings
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sateen.bench._contest import Entries, Run

_GPU_BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
# In elements. Other rows are copied on every call of the memory-efficient kernel.
_MASK_ALIGNMENT = 16


class Inputs(NamedTuple):
    """Arrays are [batch, heads, tokens, features]. A causal problem is square and has no mask."""

    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    mask: torch.Tensor | None
    causal: bool

    @property
    def grouped(self) -> bool:
        return self.q.shape[1] != self.k.shape[1]

    def attend(self) -> torch.Tensor:
        q, k, v, mask, causal = self
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=causal, enable_gqa=self.grouped
        )


def cpu_peers(sets: list[Inputs]) -> Entries:
    return {"PyTorch": lambda: lambda i: sets[i].attend()}


def gpu_peers(sets: list[Inputs]) -> Entries:
    """Flash takes no mask, so the memory-efficient kernel stands in for it where there is one."""
    return _entries(sets, "cuDNN", "flash" if sets[0].mask is None else "efficient")


def gpu_others(sets: list[Inputs]) -> Entries:
    """The memory-efficient kernel where it is no peer. It does not take grouped queries."""
    return _entries(sets, "efficient") if sets[0].mask is None and not sets[0].grouped else {}


def _entries(sets: list[Inputs], *backends: str) -> Entries:
    return {
        f"{name}{form}": partial(_forced, _GPU_BACKENDS[name], stored, sets[0].q.shape)
        for form, stored in _equivalent_forms(sets).items()
        for name in backends
    }


def _equivalent_forms(sets: list[Inputs]) -> dict[str, list[Inputs]]:
    """Inputs with the same result, but for its shape, by what they add to a peer's name."""
    forms, first = {"": sets}, sets[0]
    if first.mask is not None and first.mask.shape[-1] % _MASK_ALIGNMENT:
        forms[" aligned"] = [_with_aligned_mask(each) for each in sets]
    if first.grouped and first.mask is None and first.q.shape[2] == 1:
        forms[" folded"] = [_with_heads_as_tokens(each) for each in sets]
    return forms


def _with_aligned_mask(inputs: Inputs) -> Inputs:
    assert inputs.mask is not None
    keys = inputs.mask.shape[-1]
    return inputs._replace(mask=F.pad(inputs.mask, (0, -keys % _MASK_ALIGNMENT))[..., :keys])


def _with_heads_as_tokens(inputs: Inputs) -> Inputs:
    """The query heads of a group become the queries of one head, which reads its keys once."""
    return inputs._replace(q=inputs.q.view(*inputs.k.shape[:2], -1, inputs.q.shape[-1]))


def _forced(backend: SDPBackend, sets: list[Inputs], shape: torch.Size) -> Run:
    """Raises RuntimeError if the back end has no kernel for these inputs."""

    def run(i: int) -> torch.Tensor:
        with sdpa_kernel(backend):
            return sets[i].attend().reshape(shape)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a refusal comes with one for each back end
        run(0)
    return run
