"""What pruning did to a model's layers."""

from __future__ import annotations

import sys
from dataclasses import dataclass

from sateen.torch._report import align

# Stored pickles may name the module so.
sys.modules["sateen.torch._pruning_report"] = sys.modules[__name__]


@dataclass(frozen=True)
class PrunedLayer:
    """One linear layer after `sparsify`.

    Attributes:
        name: As in `named_modules`.
        pattern: None if the layer was left alone.
        error: The norm of the change in the product over the norm of the product, on the
            calibration data if `calibrated`, else for uncorrelated inputs. None if left alone.
        calibrated: Whether it was pruned by saliency, and not by magnitude.
        reason: Why the layer was left alone; None if it was not.
    """

    name: str
    pattern: str | None = None
    error: float | None = None
    calibrated: bool = False
    reason: str | None = None


@dataclass(frozen=True)
class PruningReport:
    """The result of `sparsify`. Printed, it is a table.

    Attributes:
        layers: In the order in which they were pruned, followed by those left alone.
        speedup: For "auto", what was measured with the patterns that it chose; else None.
    """

    layers: tuple[PrunedLayer, ...]
    speedup: float | None = None

    def __str__(self) -> str:
        table = align(
            [("layer", "pattern", "error", "method, or why not"), *map(_row, self.layers)]
        )
        pruned = sum(layer.pattern is not None for layer in self.layers)
        speed = "" if self.speedup is None else f", for a measured speedup of {self.speedup:.2f}"
        return f"{table}\n{pruned} of {len(self.layers)} linear layers pruned{speed}"


def _row(layer: PrunedLayer) -> tuple[str, ...]:
    error = "" if layer.error is None else f"{layer.error:5.1%}"
    method = "calibrated" if layer.calibrated else "magnitude"
    return layer.name or "weight", layer.pattern or "-", error, layer.reason or method
