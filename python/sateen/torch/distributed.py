"""Linear layers, dense or sparse, whose weights are divided among processes for inference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, ClassVar, TypedDict, Unpack

import torch
import torch.distributed as dist

import sateen as st
from sateen.torch._shards import INPUTS, OUTPUTS, Source, Whole, even_cuts

__all__ = ["ColumnParallelLinear", "RowParallelLinear", "shared_cuts"]

# A shard is no tensor, so torch.compile must go around these layers.
_untraced: Callable[[Callable[..., Any]], Callable[..., Any]] = torch.compiler.disable


def shared_cuts(
    *layers: Source, multiple_of: int = 1, group: dist.ProcessGroup | None = None
) -> tuple[int, ...]:
    """The `cuts` that suit some column-parallel layers and the row-parallel one that follows.

    Args:
        layers: The uncut layers or weights, with the row-parallel one last.
        multiple_of: The size of something else that must stay whole, such as an attention head.
        group: The ranks that will share the layers; by default all.
    """
    if len(layers) < 2:
        raise ValueError("shared_cuts: pass the column-parallel layers, then the row-parallel one")
    if multiple_of < 1:
        raise ValueError(f"shared_cuts: multiple_of is {multiple_of}; it must be at least 1")
    *columns, row = (Whole.read("shared_cuts", layer) for layer in layers)
    size = row.weight.shape[INPUTS]
    for column in columns:
        if column.weight.shape[OUTPUTS] != size:
            raise ValueError(
                f"shared_cuts: a layer gives {column.weight.shape[OUTPUTS]} features and the last "
                f"takes {size}; they must match"
            )
    blocks = [multiple_of, row.block(INPUTS), *(column.block(OUTPUTS) for column in columns)]
    return even_cuts("shared_cuts", size, blocks, _rank_count("shared_cuts", group))


class _Options(TypedDict, total=False):
    epilogue: Callable[..., Any] | None
    cuts: Sequence[int] | None
    group: dist.ProcessGroup | None
    device: torch.device | str | None


class _ParallelLinear(torch.nn.Module):
    """One rank's shard. Rank r has the features from `cuts[r]` to `cuts[r + 1]`."""

    _AXIS: ClassVar[int]

    def __init__(
        self,
        source: Source,
        bias: torch.Tensor | None = None,
        *,
        epilogue: Callable[..., Any] | None = None,
        cuts: Sequence[int] | None = None,
        group: dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        name, axis = type(self).__name__, self._AXIS
        whole, ranks = Whole.read(name, source, bias), _rank_count(name, group)
        if cuts is None:
            cuts = even_cuts(name, whole.weight.shape[axis], [whole.block(axis)], ranks)
        self.cuts = whole.checked_cuts(axis, cuts, ranks)
        rank = dist.get_rank(group)
        self.features = slice(*self.cuts[rank : rank + 2])
        self.out_features, self.in_features = whole.weight.shape
        self.epilogue = epilogue
        self.group = group
        self.weight = whole.shard(axis, self.features, device)
        self.bias = None
        if whole.bias is not None:
            kept = whole.bias[self.features] if axis == OUTPUTS else whole.bias
            self.bias = kept.detach().to(self.weight.device, copy=True)

    def extra_repr(self) -> str:
        return f"cuts={self.cuts}, weight={self.weight}"

    def _finish(self, y: st.Expr, operands: Sequence[Any]) -> Any:
        if self.epilogue is not None:
            return self.epilogue(y, *operands)
        if operands:
            raise TypeError(f"{type(self).__name__}: it has no epilogue, so pass only x")
        return y


class ColumnParallelLinear(_ParallelLinear):
    """Each rank takes all of x, and computes its own output features.

    Args:
        source: An `nn.Linear`, pruned or not, or a tensor or `SparseTensor` of shape [N, K].
        bias: The whole bias, if `source` is a weight.
        gather_output: Whether every rank gets all N features, and not only its own.
        epilogue: Element-wise work on this rank's features. It takes the product plus bias, then
            the call's other arguments.
        cuts: Where each rank's features start, then their total; by default nearly even.
        group: The ranks that share the layer; by default all.
        device: Where the shard is kept; by default where the weight is.
    """

    _AXIS = OUTPUTS

    def __init__(
        self,
        source: Source,
        bias: torch.Tensor | None = None,
        *,
        gather_output: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(source, bias, **options)
        self.gather_output = gather_output

    @_untraced
    def forward(self, x: torch.Tensor, *operands: Any) -> torch.Tensor:
        part: torch.Tensor = st.linear(
            x, self.weight, self.bias, epilogue=lambda y: self._finish(y, operands)
        )
        if type(part) is not torch.Tensor or part.shape != (*x.shape[:-1], self.weight.shape[0]):
            raise ValueError(
                "ColumnParallelLinear: the epilogue sees only this rank's features, so it must "
                "return one dense result of their shape, without chunk or a reduction"
            )
        return self._gather(part) if self.gather_output else part

    def _gather(self, part: torch.Tensor) -> torch.Tensor:
        widths = [stop - start for start, stop in pairwise(self.cuts)]
        # gloo gathers only tensors of one size.
        if part.shape[-1] < max(widths):
            part = torch.nn.functional.pad(part, (0, max(widths) - part.shape[-1]))
        parts = [torch.empty_like(part) for _ in widths]
        dist.all_gather(parts, part, self.group)
        return torch.cat([each[..., :n] for each, n in zip(parts, widths, strict=True)], -1)


class RowParallelLinear(_ParallelLinear):
    """Each rank takes its own features of x, and all get the whole result.

    The partial sums are added in float32. The bias and the epilogue follow, and then one rounding.

    Args:
        scatter_input: Whether x has all K features, of which each rank reads its own.
        epilogue: Any epilogue. It takes the whole sum plus bias, then the call's other arguments.
        source, bias, cuts, group, device: As for `ColumnParallelLinear`.
    """

    _AXIS = INPUTS

    def __init__(
        self,
        source: Source,
        bias: torch.Tensor | None = None,
        *,
        scatter_input: bool = False,
        **options: Unpack[_Options],
    ) -> None:
        super().__init__(source, bias, **options)
        self.scatter_input = scatter_input

    @_untraced
    def forward(self, x: torch.Tensor, *operands: Any) -> Any:
        total = st.linear(self._own_features(x), self.weight, out_dtype=torch.float32)
        dist.all_reduce(total, group=self.group)
        # A product over no features is zero, which leaves one pass for bias, epilogue and rounding.
        nothing = x.new_empty(self.out_features, 0)
        return st.linear(
            x[..., :0], nothing, self.bias, epilogue=lambda y: self._finish(y + total, operands)
        )

    def _own_features(self, x: torch.Tensor) -> torch.Tensor:
        expected = self.in_features if self.scatter_input else self.weight.shape[1]
        if x.shape[-1:] != (expected,):
            raise ValueError(
                f"RowParallelLinear: x has shape {list(x.shape)} and this rank takes {expected} "
                f"features, with cuts {list(self.cuts)}; give this layer and the one before it "
                "the same shared_cuts, or set scatter_input if and only if x is whole"
            )
        return x[..., self.features] if self.scatter_input else x


def _rank_count(caller: str, group: dist.ProcessGroup | None) -> int:
    if not dist.is_initialized():
        raise RuntimeError(f"{caller}: call torch.distributed.init_process_group first")
    if dist.get_rank(group) < 0:
        raise ValueError(f"{caller}: this process is not in the group; only its ranks have shards")
    return dist.get_world_size(group)
