"""What a matcher tells the rewrite about a product."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from torch.fx import Node

from sateen.torch._fusion import Fusion
from sateen.torch._packing import WeightCache


class Layer(Protocol):
    """A product and its epilogue at run time."""

    kernel: str  # as chosen for the latest call
    config: str
    tuned: bool
    gain: float | None
    pattern: str | None

    def run(self, *arguments: Any, **keywords: Any) -> Any: ...


class Match(Protocol):
    """A product that Sateen takes."""

    @property
    def weight(self) -> Node:
        """The operand that the report names the layer after."""

    @property
    def fused(self) -> tuple[str, ...]:
        """What the matched operator does beside multiplying."""

    def lower(self, fusion: Fusion, weights: WeightCache) -> tuple[Layer, tuple[Any, ...]]:
        """The layer that computes `fusion`, and its arguments as nodes, which it may add."""


@dataclass(frozen=True)
class Refusal:
    """A product that stays with PyTorch."""

    weight: Node
    reason: str
