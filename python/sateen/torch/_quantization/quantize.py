"""Quantises a model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

import sateen as st
from sateen._found_pattern import found_pattern
from sateen.torch import _private as private
from sateen.torch._masks import sparsity_of
from sateen.torch._operators.quantized import RANGES, packed
from sateen.torch._optimize.model import plain_model
from sateen.torch._pruning.batches import Batch
from sateen.torch._pruning.calibration import calibrate
from sateen.torch._pruning.checks import (
    QUANTIZING,
    calibration_batches,
    check_settings,
    require_finite,
)
from sateen.torch._pruning.selection import block_shape, is_plain_linear, select, weight_of
from sateen.torch._pruning.sweep import relative_error
from sateen.torch._quantization.fitting import Grid, fit
from sateen.torch._quantization.layers import QuantizedLinear
from sateen.torch._quantization.replacement import class_for, replacing
from sateen.torch._quantization.report import QuantizationReport, QuantizedLayer

Progress = Callable[[QuantizedLayer, int, int], object]


def quantize(
    model: nn.Module,
    format: str | Mapping[str, str | None],
    *,
    activations: bool = False,
    calibration: Iterable[Batch] | None = None,
    group_size: int | None = None,
    damping: float = 0.01,
    progress: Progress | None = None,
) -> QuantizationReport:
    """Quantises the linear layers of `model` in place, and returns the error of each.

    They become `QuantizedLinear`s, which `optimize` and `build` run on the quantised kernels. A
    layer that is pruned to 2:4 stays so, and one with another pattern is left alone. After an error
    or an interrupt the model is as it was before the call.

    Args:
        model: A module with `nn.Linear` layers, Hugging Face's `Conv1D` or 1x1 `nn.Conv2d`.
        format: "int8", "fp8", "int4", "float16" or "bfloat16", for all layers but tied ones and
            the output head. Or a mapping from layer names or globs to a format, or to None to leave
            them alone; the last entry that matches decides.
        activations: Whether each layer rounds each token of its input too: to fp8 for "fp8", and
            to int8 for "int8" and "int4".
        calibration: Typical inputs, as for `sparsify`. With them, the scales and the codes are
            chosen to keep each layer's output. Without them, each weight gets the nearest code.
        group_size: The columns that share a scale: by default 128 for int4, and otherwise all.
        damping: The fraction of its mean that is added to the diagonal of each layer's Hessian.
            More keeps the codes closer to the nearest ones, which suits scant or narrow data.
        progress: Called after each layer with its result, the number done and the number in all.
    """
    model = plain_model(model, "quantize: model")
    if not isinstance(format, str | Mapping):
        raise TypeError(
            f"quantize: format is a {type(format).__name__}; pass a string such as 'int8', or a "
            "mapping from layer names to such strings"
        )
    check_settings(QUANTIZING, damping, progress)
    formats, reasons = select(
        QUANTIZING, model, format, lambda each: checked_format(each, activations), _obstacle, True
    )
    settings = {"activations": activations, "group_size": group_size}
    work = _Quantizing(model, formats, settings, damping, progress)
    batches, before = calibration_batches(QUANTIZING, calibration), _size(model)

    # Autocast would round the Hessians to 16 bits.
    with work.floats, torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        calibrate(QUANTIZING, model, work.names, batches, work.quantize)
    with replacing(model, work.layers):
        others = (QuantizedLayer(name, reason=reason) for name, reason in reasons.items())
        return QuantizationReport((*work.results, *others), before, _size(model))


def checked_format(format: Any, activations: bool) -> str:
    """The core refuses a bad one."""
    return st.quantize(np.zeros((1, 1), np.float32), format, activations=activations).format


class _Quantizing:
    """Makes the new layers one at a time, and writes to no tensor of the model."""

    def __init__(
        self,
        model: nn.Module,
        formats: dict[str, str],
        settings: dict[str, Any],
        damping: float,
        progress: Progress | None,
    ) -> None:
        self.names = {model.get_submodule(name): name for name in formats}
        self.layers: dict[nn.Module, QuantizedLinear] = {}
        self.results: list[QuantizedLayer] = []
        self.floats = contextlib.ExitStack()
        """Gives back the weights that calibration has exchanged for rounded ones."""
        self._formats, self._settings = formats, settings
        self._damping, self._progress = damping, progress
        # Calibration may take long, so what can be refused without it is refused first.
        for layer, name in self.names.items():
            weight = weight_of(layer)
            require_finite(QUANTIZING, weight, f"the weight of '{name}'", "mend the model first")
            self._nearest(layer, weight[:1])

    def quantize(self, layer: nn.Module, hessian: torch.Tensor | None) -> None:
        name, weight = self.names[layer], weight_of(layer)
        parts = self._nearest(layer, weight)
        calibrated = hessian is not None and parts["format"] in RANGES
        if hessian is not None and calibrated:
            plain = Grid(parts["format"], parts["scales"], parts["zero_points"])
            kept = weight != 0 if parts["pattern"] else None
            codes, grid = fit(weight, hessian, plain, parts["group_size"], kept, self._damping)
            require_finite(QUANTIZING, codes, f"the updated weight of '{name}'")
            parts |= grid._asdict() | {"codes": packed(codes, grid.format)}
        parameters = private.parameters_of(layer)
        new = self.layers[layer] = class_for(layer)(**parts, bias=parameters.get("bias"))

        rounded = new.matrix()
        require_finite(QUANTIZING, rounded, f"the rounded weight of '{name}'")
        error = relative_error(weight, rounded, hessian if calibrated else None)
        if hessian is not None:  # later layers are fitted to this one's new output
            self.floats.callback(parameters.update, weight=parameters["weight"])
            parameters["weight"] = nn.Parameter(new.weight, requires_grad=False)
        self.results.append(
            QuantizedLayer(name, new.format, new.activations, new.pattern, error, calibrated)
        )
        if self._progress is not None:
            self._progress(self.results[-1], len(self.results), len(self.names))

    def _nearest(self, layer: nn.Module, weight: torch.Tensor) -> dict[str, Any]:
        """The arguments of a `QuantizedLinear` for these rows of the layer's weight."""
        name = self.names[layer]
        format: Any = self._formats[name]
        values: Any = weight.to("cpu", copy=True)
        try:
            if _pattern_of(layer):
                values = st.sparse.from_dense(values, "2:4")
            parts = st.quantize(values, format, **self._settings).parts()
        except ValueError as error:
            cause = str(error).removeprefix("quantize: ")
            raise ValueError(f"quantize: '{name}' cannot be {format}: {cause}") from None
        return {
            key: torch.from_numpy(x).to(weight.device) if isinstance(x, np.ndarray) else x
            for key, x in parts.items()
        }


def _pattern_of(layer: nn.Module) -> str | None:
    """Also one that something else has left in the weight, which the engine would find."""
    if (sparsity := sparsity_of(layer.get_parameter("weight"))) is not None:
        return sparsity.name
    found = found_pattern(weight_of(layer))
    return found[0] if found and not found[1] else None


def _obstacle(layer: nn.Module) -> str | None:
    is_plain_convolution = type(layer).forward is nn.Conv2d.forward and "forward" not in vars(layer)
    if not (is_plain_convolution or is_plain_linear(layer)):
        return f"a {type(layer).__name__} with a forward of its own"
    if layer.bias is not None and "bias" not in private.parameters_of(layer):
        return "given a bias that is not a parameter"
    if (pattern := _pattern_of(layer)) and block_shape(pattern)[1] != 4:
        return f"pruned to {pattern}, and only 2:4 can be quantised too"
    return None


def _size(model: nn.Module) -> int:
    saved = {id(x): x for x in model.state_dict(keep_vars=True).values()}
    tensors = (x for x in saved.values() if isinstance(x, torch.Tensor))
    return sum(x.numel() * x.element_size() for x in tensors if not nn.parameter.is_lazy(x))
