"""What became of a model's layers."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class LayerReport:
    """One matrix product or convolution of a model, or one step between those.

    Attributes:
        name: The module that owns the weight; else the weight's or the operator's name.
        kernel: The kernel family, such as "wgmma"; None if the layer was left to PyTorch.
        config: The family with its tile and schedule; None if the layer was left to PyTorch.
        fused: The work that runs inside the kernel, in order, such as ("bias", "gelu").
        reason: Why the layer was left to PyTorch; None if it was not.
        tuned: Whether the config comes from the tuning store.
        gain: How many times faster than the cost model's choice it ran when it was tuned; None if
            the store does not say.
        pattern: The pattern of a layer that ran on a sparse kernel; else None.
        microseconds: Its time in the call, if `report` was asked to measure.
        format: That of a quantised layer's weight, such as "int4"; else None.
        activations: Whether a quantised layer rounds its input too.
    """

    name: str
    kernel: str | None = None
    config: str | None = None
    fused: tuple[str, ...] = ()
    reason: str | None = None
    tuned: bool = False
    gain: float | None = None
    pattern: str | None = None
    microseconds: float | None = None
    format: str | None = None
    activations: bool = False


@dataclass(frozen=True)
class Report:
    """The layers of an optimised model's latest call. Printed, layers that fare alike share a row.

    Attributes:
        layers: The products and convolutions in the order in which they ran, followed by the
            modules that were not traced.
        share: The part of the traced products' and convolutions' multiply-adds that ran in Sateen,
            from 0 to 1; None if there were none.
        replays: How many of the call's graphs were replayed as CUDA graphs.
        steps: The engine's other steps, and the operators that stay with PyTorch.
    """

    layers: tuple[LayerReport, ...]
    share: float | None = None
    replays: int = 0
    steps: tuple[LayerReport, ...] = ()

    def __str__(self) -> str:
        shown = [name for name in _OPTIONAL if any(getattr(x, name) for x in self.layers)]
        table = tabulate(
            (*self.layers, *self.steps),
            (*shown, "kernel", "fused, or why not"),
            lambda layer: (*(_OPTIONAL[name](layer) for name in shown), *_outcome(layer)),
        )
        taken = sum(layer.kernel is not None for layer in self.layers)
        total = f"{taken} of {len(self.layers)} layers run in Sateen"
        if self.share is not None:
            total += f": {self.share:.1%} of the traced multiply-adds"
        if self.steps:
            taken = sum(step.kernel is not None for step in self.steps)
            table += f"\n{taken} of {len(self.steps)} steps between layers run in Sateen"
        return f"{table}\n{total}"


def _outcome(layer: LayerReport) -> tuple[str, str]:
    kernel = f"{layer.config} (tuned)" if layer.tuned else layer.config or "PyTorch"
    return kernel, layer.reason or ", ".join(layer.fused)


def format_cell(format: str, activations: bool) -> str:
    return f"{format} x {'fp8' if format == 'fp8' else 'int8'}" if activations else format


# The columns that are shown only if some layer has a value.
_OPTIONAL: dict[str, Callable[[LayerReport], str]] = {
    "format": lambda layer: format_cell(layer.format or "", layer.activations),
    "pattern": lambda layer: layer.pattern or "dense",
}


def without_indices(name: str) -> str:
    return _INDEX.sub("*", name)


def tabulate(
    layers: Iterable[LayerReport],
    headings: tuple[str, ...],
    cells: Callable[[LayerReport], tuple[str, ...]],
) -> str:
    """Aligned columns, in which layers that differ only in an index share a row."""
    groups: dict[LayerReport, list[str]] = defaultdict(list)
    times: dict[LayerReport, float] = defaultdict(float)
    for layer in layers:
        group = replace(layer, name=without_indices(layer.name), microseconds=None)
        groups[group].append(layer.name)
        times[group] += layer.microseconds or 0
    rows = [("layer", "count", *headings)] + [
        (layer.name if len(set(names)) > 1 else names[0], str(len(names)), *cells(layer))
        for layer, names in groups.items()
    ]
    if any(times.values()):
        column = ["total us", *(f"{each:.1f}" if each else "" for each in times.values())]
        rows = [(*row[:2], cell, *row[2:]) for row, cell in zip(rows, column, strict=True)]
    return align(rows)


def align(rows: Sequence[tuple[str, ...]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
