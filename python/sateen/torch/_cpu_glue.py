"""Max pooling, norms and attention in float32 on the CPU, as steps that can repeat their call."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from sateen import _core
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._handover import hands_over
from sateen.torch._nodes import arguments_of, aten, source, value
from sateen.torch._norm import is_norm, normalize
from sateen.torch._packing import WeightCache, aligned
from sateen.torch._pooling import max_pool, pooled_shape
from sateen.torch._strides import axis_order_of, dense_strides

_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
# Fewer queries would not pay for copying the keys and values.
_MIN_QUERIES = 16
# The kernel needs a scale that is positive in float32.
_MIN_SCALE = torch.finfo(torch.float32).tiny

_Run = Callable[[], None]


class Glue(ABC):
    """Each method takes the arguments of the node that it replaces."""

    def __init__(self, weights: WeightCache, axis_order: tuple[int, ...]) -> None:
        self._weights = weights
        self.axis_order = axis_order  # of the result, from the outermost to the innermost
        self.slot: object | None = None

    def run(self, *arguments: Any) -> Tensor:
        scratch = self._weights.scratch
        result: Tensor | None = scratch.repeat(self, arguments) if self.slot else None
        if result is not None:
            return result
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        # A graph can outlive a change of its parameters' types or shapes.
        readable = all(each.numel() and each.dtype == torch.float32 for each in tensors)
        if not (readable and self._has_kernel(*arguments)):
            return self._in_pytorch(*arguments)

        shape = self._result_shape(*arguments)
        strides = dense_strides(shape, self.axis_order)
        result = scratch.buffer(self.slot, shape, strides, torch.float32)
        if result is None:
            result = tensors[0].new_empty_strided(shape, strides)
        run = self._bind(result, *map(aligned, arguments))
        run()
        if self.slot:
            scratch.remember(self, arguments, run, result)
        return result

    @abstractmethod
    def _has_kernel(self, *arguments: Any) -> bool: ...

    @abstractmethod
    def _in_pytorch(self, *arguments: Any) -> Tensor: ...

    @abstractmethod
    def _result_shape(self, *arguments: Any) -> tuple[int, ...]: ...

    @abstractmethod
    def _bind(self, out: Tensor, *arguments: Any) -> _Run:
        """The call must read its arguments where they lie, since it may be repeated."""


class _MaxPool(Glue):
    def _has_kernel(self, x: Tensor, *_: Any) -> bool:
        return x.is_contiguous(memory_format=torch.channels_last) and not x.is_contiguous()

    def _in_pytorch(self, *arguments: Any) -> Tensor:
        return torch.max_pool2d(*arguments)

    def _result_shape(self, x: Tensor, *window: Any) -> tuple[int, ...]:
        return pooled_shape(x.shape, *window)

    def _bind(self, out: Tensor, x: Tensor, *window: Any) -> _Run:
        x, out = x.permute(self.axis_order), out.permute(self.axis_order)
        return partial(_core.cpu_max_pool, _view(x), _view(out), *window)


class _Norm(Glue):
    def _has_kernel(self, x: Tensor, weight: Tensor | None, bias: Tensor | None, *_: Any) -> bool:
        vectors = (each for each in (weight, bias) if each is not None)
        return x.is_contiguous() and all(
            each.is_contiguous() and each.shape == x.shape[-1:] for each in vectors
        )

    def _in_pytorch(self, *arguments: Any) -> Tensor:
        return normalize(*arguments)

    def _result_shape(self, x: Tensor, *_: Any) -> tuple[int, ...]:
        return tuple(x.shape)

    def _bind(
        self, out: Tensor, x: Tensor, weight: Tensor | None, bias: Tensor | None, *settings: Any
    ) -> _Run:
        x, out = x.view(-1, x.shape[-1]), out.view(-1, x.shape[-1])
        factors, terms = (None if each is None else _view(each) for each in (weight, bias))
        return partial(_core.cpu_normalize, _view(x), _view(out), factors, terms, *settings)


class _Attention(Glue):
    def _has_kernel(self, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> bool:
        return (
            q.shape[2] >= _MIN_QUERIES
            and k[0, 0].nbytes + v[0, 0].nbytes <= _core.l2_bytes() // 2
            and q.shape[:2] == k.shape[:2] == v.shape[:2]
            and q.stride(3) == k.stride(3) == v.stride(3) == 1
        )

    def _in_pytorch(self, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        result: Tensor = _ATTENTION(q, k, v, scale=scale)[0]
        return result

    def _result_shape(self, q: Tensor, _: Tensor, v: Tensor, *__: Any) -> tuple[int, ...]:
        return *q.shape[:3], v.shape[3]

    def _bind(self, out: Tensor, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> _Run:
        factor = scale or q.shape[3] ** -0.5
        return partial(_core.cpu_attend, _view(q), _view(k), _view(v), _view(out), factor)


def take_cpu_glue(graph: Graph, weights: WeightCache) -> None:
    """Call it once norms and pooling have been taken, and layouts settled."""
    for node in list(graph.nodes):
        if node.target is max_pool and value(node).is_cpu:
            node.target = _MaxPool(weights, (0, 2, 3, 1)).run
        elif is_norm(node) and not hands_over(value(node).device):
            node.target = _Norm(weights, tuple(range(value(node).ndim))).run
        elif node.target is _ATTENTION and _is_plain_attention(node):
            given = arguments_of(node)
            (result,) = node.users
            result.target = _Attention(weights, axis_order_of(value(result))).run
            result.args = tuple(given[name] for name in ("query", "key", "value", "scale"))
            graph.erase_node(node)


def _is_plain_attention(node: Node) -> bool:
    given, users = arguments_of(node), list(node.users)
    scale = given["scale"]
    return (
        value(source(node)).dtype == torch.float32
        and given["attn_mask"] is None
        and not given["is_causal"]
        and not given["dropout_p"]
        and (scale is None or (isinstance(scale, float) and scale >= _MIN_SCALE))
        and [(each.target, each.args[1:]) for each in users] == [(operator.getitem, (0,))]
        and axis_order_of(value(users[0]))[-1] == 3
    )


def _view(tensor: Tensor) -> _core.View:
    return ADAPTER.view(tensor, "optimize", "a tensor")
