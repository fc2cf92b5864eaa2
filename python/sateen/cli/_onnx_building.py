"""An engine from an ONNX file, checked against another runtime."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sateen.cli._built import Built, Check
from sateen.cli._engine_commands import results_of
from sateen.cli._engine_files import explained, open_engine, show
from sateen.cli._engine_inputs import Arrays, make_inputs, parse_inputs
from sateen.cli._errors import CommandError, first_line

# Of the largest output. No runtime here can say what 16 bits must lose, so those allow 32 epsilons.
_TOLERANCES = {"float32": 1e-4, "float16": 2**-5, "bfloat16": 2**-2}
# Where a model rounds activations, a last bit moves one by a whole step, and later layers spread
# that. ONNX Runtime with and without fusion differs by 3 to 23% on int8 MiniLMs, so twice that
# difference is allowed too, up to a half. 16 bits move many activations at once.
_ROUNDING_TOLERANCES = {"float32": 2**-3, "float16": 2**-1, "bfloat16": 2**-1}
_ROUNDING = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "QLinearMatMul", "QuantizeLinear"}
_QUANTIZED = {
    "DequantizeLinear",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    *_ROUNDING,
}


def build_onnx(path: str, words: Sequence[str], device: str, dtype: str | None) -> Built:
    engine = open_engine(path, device, dtype)
    show("Model", f"{path} (ONNX, {dtype or 'its own types'} on {device})")
    with explained():
        arrays = make_inputs(engine, parse_inputs(engine, words))
        results = results_of(engine, arrays)
    model = onnx.load(path, "protobuf", load_external_data=False)
    feeds = _in_own_types(model, arrays)
    is_quantized = any(node.op_type in _QUANTIZED for node in _nodes(model))
    # Fusion would round activations that a quantised model leaves as floats.
    reference, expected = _reference(path, feeds, fuses=not is_quantized)
    types = (dtype or "float32", *(each.dtype.name for each in (*arrays.values(), *results)))
    tolerance = max(_TOLERANCES.get(each, 0) for each in types)
    spreads = [0.0] * len(expected)
    if any(map(_rounds_activations, _nodes(model))):
        tolerance = max(_ROUNDING_TOLERANCES.get(each, 0) for each in types)
        with contextlib.suppress(Exception):  # the check is only the stricter without it
            fused = _onnx_runtime(path, fuses=True).run(None, feeds)
            spreads = [_compare(*pair, 0, 0)[0] for pair in zip(fused, expected, strict=True)]
    checks = [
        Check(reference, name, *_compare(ours, theirs, tolerance, spread))
        for name, ours, theirs, spread in zip(
            engine.outputs, results, expected, spreads, strict=True
        )
    ]
    return Built(engine, arrays, checks)


def _nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return [*model.graph.node, *(node for each in model.functions for node in each.node)]


def _rounds_activations(node: onnx.NodeProto) -> bool:
    """In ONNX Runtime, which takes the liberty that a MatMulNBits's accuracy_level gives."""
    levels = (each.i for each in node.attribute if each.name == "accuracy_level")
    return node.op_type in _ROUNDING or max(levels, default=0) > 1


def _in_own_types(model: onnx.ModelProto, arrays: Arrays) -> Arrays:
    to_numpy = onnx.helper.tensor_dtype_to_np_dtype
    types = {each.name: each.type.tensor_type.elem_type for each in model.graph.input}
    return {name: array.astype(to_numpy(types[name])) for name, array in arrays.items()}


def _reference(path: str, feeds: Arrays, *, fuses: bool) -> tuple[str, list[NDArray[Any]]]:
    """Its name, and the outputs in the model's own types."""
    try:
        return "ONNX Runtime", _onnx_runtime(path, fuses=fuses).run(None, feeds)
    except Exception as error:  # its errors share no type
        print(f"checking without ONNX Runtime, slowly ({first_line(error)})", file=sys.stderr)
    from onnx.reference import ReferenceEvaluator

    try:
        outputs: Any = ReferenceEvaluator(onnx.load(path, "protobuf")).run(None, feeds)
    except Exception as error:
        raise CommandError(
            f"no other runtime runs {path} on these inputs ({first_line(error)}), so the engine "
            "cannot be checked; give real inputs as NAME=FILE.npy, or use Engine.from_onnx"
        ) from None
    return "ONNX's reference", list(outputs)


def _onnx_runtime(path: str, *, fuses: bool) -> Any:
    if importlib.util.find_spec("onnxruntime") is None:
        raise ModuleNotFoundError("onnxruntime is not installed")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what fails is raised as well
    if not fuses:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _compare(
    ours: NDArray[Any], theirs: NDArray[Any], tolerance: float, spread: float
) -> tuple[float, float]:
    """The largest difference, and what is allowed."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    largest = float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
    allowed = max(tolerance * largest, min(2 * spread, largest / 2))
    if ours.shape != theirs.shape:
        return math.inf, allowed
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    return float(abs(ours[differs] - theirs[differs]).max(initial=0)), allowed
