"""Finds the products and convolutions that an architecture computes, without computing them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from tqdm import tqdm

from sateen.bench._problems import Conv, Linear, Matmul, Pair
from sateen.bench._results import describe_error
from sateen.bench._zoo_architectures import DOMAINS, Architecture
from sateen.bench._zoo_shapes import BATCHES, Harvest, Shape, Use

_aten = torch.ops.aten


def harvest() -> Harvest:
    """An architecture that cannot be built or run is listed as absent."""
    found = Harvest({domain: list(members) for domain, members in DOMAINS.items()})
    architectures = [item for members in DOMAINS.values() for item in members.items()]
    for name, architecture in tqdm(architectures, desc="harvesting", unit="model", leave=False):
        try:
            found.uses += _uses(name, architecture)
        except Exception as error:  # each library has exception types of its own
            found.absent[name] = describe_error(error)
    return found


def _uses(name: str, architecture: Architecture) -> list[Use]:
    uses = []
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        with torch.device("meta"):
            model = architecture.build().eval()
        for batch in BATCHES:
            shapes: list[Shape] = []
            with _Recorder(shapes.append):
                model(**architecture.inputs(batch))
            uses += [Use(name, batch, shape) for shape in dict.fromkeys(shapes)]
    return uses


class _Recorder(TorchDispatchMode):
    """On the meta device, attention too arrives here as its two products."""

    def __init__(self, record: Callable[[Shape], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._record = record

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func.overloadpacket in (_aten.mm, _aten.addmm, _aten.bmm, _aten.baddbmm):
            self._record(_product(*args[-2:]))
        elif func.overloadpacket is _aten.convolution:
            self._record(_convolution(*args))
        return func(*args, **(kwargs or {}))


def _product(a: torch.Tensor, b: torch.Tensor) -> Shape:
    k, n = b.shape[-2:]
    # PyTorch repeats a layer's weight for the batch if x does not fold into a matrix.
    if b.ndim == 2 or b.stride(0) == 0:
        return Linear(a.numel() // k, k, n, bias=False)
    return Matmul(tuple(a.shape), tuple(b.shape))


def _convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Conv:
    if x.ndim > 4:
        raise ValueError("it has a 3-D convolution")

    def pair(sides: Sequence[int], of_one_row: int) -> Pair:
        return (of_one_row if x.ndim == 3 else sides[0], sides[-1])

    return Conv(
        batch=x.shape[0],
        channels=x.shape[1],
        filters=weight.shape[1] * groups if transposed else weight.shape[0],
        size=pair(x.shape[2:], 1),
        taps=pair(weight.shape[2:], 1),
        stride=pair(stride, 1),
        padding=pair(padding, 0),
        dilation=pair(dilation, 1),
        groups=groups,
        transposed=transposed,
        output_padding=pair(output_padding, 0),
    )
