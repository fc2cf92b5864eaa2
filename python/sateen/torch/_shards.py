"""Where a linear layer's weight is cut among ranks, and one rank's part of it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import torch

import sateen as st
from sateen.torch import _private as private
from sateen.torch._masks import compress, sparsity_of
from sateen.torch._pruning.selection import block_shape, is_transposed, weight_of

Source: TypeAlias = torch.nn.Module | torch.Tensor | st.SparseTensor

OUTPUTS, INPUTS = 0, 1  # the axes of a weight


class Whole(NamedTuple):
    """An uncut layer. `caller` begins its error messages."""

    caller: str
    weight: torch.Tensor | st.SparseTensor
    bias: torch.Tensor | None
    pattern: str | None

    @classmethod
    def read(cls, caller: str, source: Source, bias: torch.Tensor | None = None) -> Whole:
        if isinstance(source, st.SparseTensor):
            whole = cls(caller, source, bias, source.pattern)
        elif isinstance(source, torch.Tensor):
            sparsity = sparsity_of(source)
            pattern = sparsity.name if sparsity and not sparsity.transposed else None
            whole = cls(caller, source.detach(), bias, pattern)
        elif isinstance(source, torch.nn.Linear) or is_transposed(source):
            if bias is not None:
                raise ValueError(f"{caller}: a layer brings its own bias; pass one with a weight")
            sparsity = sparsity_of(source.get_parameter("weight"))
            pattern = sparsity.name if sparsity else None
            whole = cls(
                caller, weight_of(source), private.parameters_of(source).get("bias"), pattern
            )
        else:
            raise TypeError(
                f"{caller}: the layer has type {type(source).__name__}; "
                "pass an nn.Linear, a tensor or a SparseTensor"
            )
        shape = list(whole.weight.shape)
        if len(shape) != 2:
            raise ValueError(f"{caller}: the weight has shape {shape}; it must be [N, K]")
        if bias is not None and list(bias.shape) != shape[:1]:
            raise ValueError(
                f"{caller}: the weight has shape {shape} and bias {list(bias.shape)}; "
                f"it must be {shape[:1]}"
            )
        return whole

    def block(self, axis: int) -> int:
        return 1 if self.pattern is None else block_shape(self.pattern)[axis]

    def checked_cuts(self, axis: int, cuts: Sequence[int], ranks: int) -> tuple[int, ...]:
        size, block = self.weight.shape[axis], self.block(axis)
        spans = len(cuts) == ranks + 1 and cuts[0] == 0 and cuts[-1] == size
        if not spans or any(start >= stop or start % block for start, stop in pairwise(cuts)):
            raise ValueError(
                f"{self.caller}: cuts is {list(cuts)}; for {ranks} ranks it must be {ranks + 1} "
                f"numbers that rise from 0 to {size}, all but the last multiples of {block}"
            )
        return tuple(cuts)

    def shard(
        self, axis: int, features: slice, device: torch.device | str | None
    ) -> st.PackedWeight | st.SparseTensor:
        """A copy of some features, which keeps nothing else of the weight alive."""
        weight = self.weight
        if isinstance(weight, st.SparseTensor):
            weight = weight.to(weight.device, framework="torch").to_dense()
        part = (weight[features] if axis == OUTPUTS else weight[:, features]).to(device=device)
        if self.pattern is None:
            return st.pack(part.detach().clone())  # a copy is aligned
        try:
            return compress(part, False, self.pattern)
        except ValueError as error:
            raise ValueError(
                f"{self.caller}: the weight has lost its pattern in the shard that starts at "
                f"{features.start} ({error}); prune it again with sparsify"
            ) from None


def even_cuts(caller: str, size: int, blocks: Sequence[int], ranks: int) -> tuple[int, ...]:
    """Cuts at common multiples of `blocks`. The last rank has any short block, and most blocks."""
    block = math.lcm(*blocks)
    count = -(-size // block)
    if count < ranks:
        raise ValueError(
            f"{caller}: there are more ranks ({ranks}) than blocks ({count}) when {size} features "
            f"are cut at multiples of {block}; use fewer ranks or smaller blocks"
        )
    return tuple(min(count * rank // ranks * block, size) for rank in range(ranks + 1))
