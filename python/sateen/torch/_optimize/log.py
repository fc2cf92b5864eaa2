"""What one call of a model did."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from torch.fx import Node

if TYPE_CHECKING:
    from sateen.torch._optimize.backend import CompiledGraph
    from sateen.torch._optimize.binding import Binding
    from sateen.torch._optimize.inspection import Inspector
    from sateen.torch._optimize.segment import Segment


@dataclass(eq=False)
class GraphUse:
    """The runs of a graph on one set of weights. One graph may serve many blocks."""

    inspector: Inspector | None = None
    sizes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    """How often it ran with these values of its symbols."""
    outcomes: dict[Segment, tuple[Binding, int] | str] = field(default_factory=dict)
    """Of each segment's latest run: the number of its shapes, or why it ran in PyTorch."""
    replays: int = 0
    microseconds: Counter[Node | tuple[Segment, int]] = field(default_factory=Counter)
    """If it was timed: of PyTorch's nodes, and of each segment's steps."""

    def note(self, segment: Segment, binding: Binding, shapes: int, replayed: bool) -> None:
        self.outcomes[segment] = binding, shapes
        self.replays += replayed


@dataclass
class CallLog:
    uses: dict[tuple[CompiledGraph, tuple[int, ...]], GraphUse] = field(default_factory=dict)
    """By graph, and by the ids of its weights."""
    fallback: str | None = None
    """Why the call went through PyTorch."""
