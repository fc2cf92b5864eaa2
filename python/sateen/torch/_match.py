"""What a matcher tells the rewrite about a product."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.fx import Node

import sateen as st
from sateen import _core
from sateen.torch._fusion import Fusion
from sateen.torch._nodes import FLOATS, type_name, value
from sateen.torch._packing import WeightCache


class Layer:
    """An operation and its epilogue at run time. It reads tensors of any strides."""

    run: Callable[..., torch.Tensor]

    def __init__(self) -> None:
        self._explained: object = None
        self.kernel = self.config = ""  # as chosen for the latest call
        self.tuned = False
        self.gain: float | None = None
        self.pattern: str | None = None
        self.remark: str | None = None  # what else the report should say of the latest call
        self.reason: str | None = None  # why the latest call ran in PyTorch after all
        self.merged_into: Layer | None = None  # the layer that did its work in the latest call
        self.slot: object | None = None  # which of the `Scratch` buffers the result may go to

    def _is_new(self, situation: object) -> bool:
        """Whether the plan may be another than last time. Ask after the call, which may tune."""
        before, self._explained = self._explained, (situation, _core.tuning_revision())
        return before != self._explained

    def _note(self, plan: st.Explanation | _core.Explanation) -> None:
        self.kernel, self.config, self.tuned = plan.kernel, plan.config, plan.tuned
        self.gain = (_core.latest_gain() or None) if plan.tuned else None


def layer_of(node: Node) -> Layer | None:
    layer = getattr(node.target, "__self__", None)
    return layer if isinstance(layer, Layer) else None


class Match(Protocol):
    """A product that Sateen takes."""

    @property
    def weight(self) -> Node:
        """The operand that the report names the layer after."""

    @property
    def fused(self) -> tuple[str, ...]:
        """What the matched operators do beside multiplying."""

    def fusion(self, order: dict[Node, int]) -> Fusion:
        """The matched result and the work after it. `order` gives each node's position."""

    def lower(self, fusion: Fusion, weights: WeightCache) -> tuple[Layer, tuple[Any, ...]]:
        """The layer that computes `fusion`, and its arguments as nodes, which it may add."""


@dataclass(frozen=True)
class Refusal:
    """A product that stays with PyTorch."""

    weight: Node
    reason: str


def refuse_operands(product: Node, x: Node, weight: Node) -> Refusal | None:
    """For the types, devices and layouts that no kernel takes."""
    result = value(product)
    if result.dtype not in FLOATS:
        return Refusal(weight, f"{type_name(result.dtype)} is not float32, float16 or bfloat16")
    if result.device.type not in ("cpu", "cuda"):
        return Refusal(weight, f"{result.device.type} is neither a CPU nor a CUDA device")
    if any(value(each).layout != torch.strided for each in (x, weight)):
        return Refusal(weight, "an operand has one of PyTorch's sparse layouts")
    return None
