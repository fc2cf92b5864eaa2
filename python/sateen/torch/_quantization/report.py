"""What quantising did to a model's layers."""

from __future__ import annotations

from dataclasses import dataclass

from sateen.torch._report import align, format_cell


@dataclass(frozen=True)
class QuantizedLayer:
    """One linear layer after `quantize`.

    Attributes:
        name: As in `named_modules`.
        format: None if the layer was left alone.
        activations: Whether it rounds its input too.
        pattern: "2:4" if it was pruned so, and still is; else None.
        error: The norm of the change that the weight's rounding makes in the product, over the
            norm of the product: on the calibration data if `calibrated`, else for uncorrelated
            inputs. None if left alone.
        calibrated: Whether its codes were fitted to the data, and not just the nearest.
        reason: Why the layer was left alone; None if it was not.
    """

    name: str
    format: str | None = None
    activations: bool = False
    pattern: str | None = None
    error: float | None = None
    calibrated: bool = False
    reason: str | None = None


@dataclass(frozen=True)
class QuantizationReport:
    """The result of `quantize`. Printed, it is a table.

    Attributes:
        layers: In the order in which they were quantised, followed by those left alone.
        bytes_before: The size of the model's state dict.
        bytes_after: The same afterwards.
    """

    layers: tuple[QuantizedLayer, ...]
    bytes_before: int
    bytes_after: int

    def __str__(self) -> str:
        table = align([("layer", "format", "error", "method, or why not"), *map(_row, self.layers)])
        count = sum(layer.format is not None for layer in self.layers)
        return (
            f"{table}\n{count} of {len(self.layers)} linear layers quantised: "
            f"{self.bytes_before / 1e6:.1f} MB to {self.bytes_after / 1e6:.1f} MB"
        )


def _row(layer: QuantizedLayer) -> tuple[str, ...]:
    format = format_cell(layer.format or "-", layer.activations)
    return (
        layer.name or "weight",
        f"{format}, {layer.pattern}" if layer.pattern else format,
        "" if layer.error is None else f"{layer.error:5.1%}",
        layer.reason or ("calibrated" if layer.calibrated else "nearest"),
    )
