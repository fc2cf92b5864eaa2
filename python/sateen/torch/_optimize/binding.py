"""A part of a graph on one set of weights, ready to run."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from sateen import _core
from sateen._arrays.torch_adapter import ADAPTER
from sateen.torch._optimize.partition import Part
from sateen.torch._optimize.translation import Translation
from sateen.torch._optimize.weights import Weights

Tensors = list[torch.Tensor]
_MOST_SHAPES = 32  # as many as the engine keeps


@dataclass(frozen=True)
class Prepared:
    """What a run needs for one set of shapes, beside its tensors."""

    sizes: list[_core.View]
    outputs: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype, list[int] | None]]
    """Each one's shape, strides, type, and the order of its axes in memory unless that is plain."""


class Binding:
    def __init__(
        self, part: Part, translation: Translation, weights: Weights, settings: tuple[bool, ...]
    ) -> None:
        self.weights, self._part, self._orders = weights, part, translation.orders
        self._gpu = part.device.index if part.device.type == "cuda" else None
        lent = {str(at): each.core for at, each in enumerate(weights.lent)}
        self.runtime = _core.Runtime(translation.json, lent, self._gpu, *settings)
        self.shapes: dict[Hashable, Prepared | str] = {}
        """A text says why the engine refuses them."""

    def prepare(self, key: Hashable, inputs: Tensors, sizes: Sequence[int]) -> Prepared | str:
        prepared: Prepared | str
        try:
            holders = [self._holder(size) for size in (sizes or [0] * (not inputs))]
            found = self.runtime.describe_outputs(self.views(inputs) + holders)
            results = zip(self._part.outputs, self._orders, found, strict=False)
            prepared = Prepared(
                holders, [_layout(x.meta["val"], order, y[0]) for x, order, y in results]
            )
        except (TypeError, ValueError) as error:
            prepared = str(error)
        self.shapes[key] = prepared
        if len(self.shapes) > _MOST_SHAPES:
            self.shapes.pop(next(iter(self.shapes.copy())), None)
        return prepared

    def run(
        self, prepared: Prepared, inputs: Tensors, captured: bool = False
    ) -> tuple[Tensors, Any]:
        """The outputs, and what the runtime says of the run; in a capture that may be None."""
        device, results, outputs = self._part.device, [], []
        for shape, strides, dtype, order in prepared.outputs or [((), (), torch.float32, None)]:
            results.append(y := torch.empty_strided(shape, strides, dtype=dtype, device=device))
            outputs.append(_core.from_dlpack(to_dlpack(y if order is None else y.permute(order))))
        arguments = self.views(inputs) + prepared.sizes, outputs, self.stream()
        if captured:
            return results, self.runtime.run_in_capture(*arguments, ADAPTER)
        return results, self.runtime.run(*arguments)

    def stream(self) -> int:
        return ADAPTER.stream_on(self._gpu)

    @staticmethod
    def views(inputs: Tensors) -> list[_core.View]:
        aligned = (x.clone() if x.data_ptr() % x.element_size() else x for x in inputs)
        return [_core.from_dlpack(to_dlpack(x)) for x in aligned]

    def _holder(self, size: int) -> _core.View:
        return _core.from_address((), 0, _core.DType.float32, (size, 0), (4, 4), self._gpu, True)


def _layout(traced: torch.Tensor, order: list[int], in_memory: tuple[int, ...]) -> Any:
    shape, strides, span = [0] * len(order), [0] * len(order), 1
    for axis, size in zip(reversed(order), reversed(in_memory), strict=True):
        shape[axis], strides[axis] = size, span
        span *= max(size, 1)
    # On an axis of size 1 any stride would do, but PyTorch's is kept.
    strides = [
        a if type(a) is int and size == 1 else b
        for a, b, size in zip(traced.stride(), strides, shape, strict=True)
    ]
    return tuple(shape), tuple(strides), traced.dtype, None if order == sorted(order) else order
