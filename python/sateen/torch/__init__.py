"""Prunes and quantises PyTorch models, and runs them in Sateen's engine."""

from sateen.torch import _operators  # noqa: F401 (defines torch.ops.sateen)
from sateen.torch._importer import build
from sateen.torch._optimize import optimize, report
from sateen.torch._pruning.recover import Recovery, recover
from sateen.torch._pruning.report import PrunedLayer, PruningReport
from sateen.torch._pruning.saving import restore_sparsity
from sateen.torch._pruning.sparsify import sparsify
from sateen.torch._quantization.foreign.loading import load_quantized
from sateen.torch._quantization.layers import QuantizedLinear
from sateen.torch._quantization.quantize import quantize
from sateen.torch._quantization.report import QuantizationReport, QuantizedLayer
from sateen.torch._quantization.saving import restore_quantization
from sateen.torch._registration import register as _register
from sateen.torch._report import LayerReport, Report

__all__ = [
    "LayerReport",
    "PrunedLayer",
    "PruningReport",
    "QuantizationReport",
    "QuantizedLayer",
    "QuantizedLinear",
    "Recovery",
    "Report",
    "build",
    "load_quantized",
    "optimize",
    "quantize",
    "recover",
    "report",
    "restore_quantization",
    "restore_sparsity",
    "sparsify",
]

_register()
