"""What became of a model's layers."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


@dataclass(frozen=True)
class LayerReport:
    """One matrix product of a model.

    Attributes:
        name: The module that owns the weight; else the weight's or the operator's name.
        kernel: The kernel family, such as "wgmma"; None if the layer was left to PyTorch.
        config: The family with its tile and schedule; None if the layer was left to PyTorch.
        fused: The work that runs inside the kernel, in order, such as ("bias", "gelu").
        reason: Why the layer was left to PyTorch; None if it was not.
    """

    name: str
    kernel: str | None = None
    config: str | None = None
    fused: tuple[str, ...] = ()
    reason: str | None = None


@dataclass(frozen=True)
class Report:
    """The layers of an optimised model's latest call. Printed, layers that fare alike share a row.

    Attributes:
        layers: In the order in which they ran, followed by linear modules that were not traced.
    """

    layers: tuple[LayerReport, ...]

    def __str__(self) -> str:
        groups: dict[LayerReport, list[str]] = defaultdict(list)
        for layer in self.layers:
            groups[replace(layer, name=_INDEX.sub("*", layer.name))].append(layer.name)
        rows = [("layer", "count", "kernel", "fused, or why not")] + [
            (
                layer.name if len(set(names)) > 1 else names[0],
                str(len(names)),
                layer.config or "PyTorch",
                layer.reason or ", ".join(layer.fused),
            )
            for layer, names in groups.items()
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        taken = sum(layer.kernel is not None for layer in self.layers)
        return "\n".join([*lines, f"{taken} of {len(self.layers)} layers run in Sateen"])
