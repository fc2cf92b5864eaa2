"""An engine from an ONNX file, checked against another runtime."""

from __future__ import annotations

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


def build_onnx(path: str, words: Sequence[str], device: str, dtype: str | None) -> Built:
    engine = open_engine(path, device, dtype)
    show("Model", f"{path} (ONNX, {dtype or 'its own types'} on {device})")
    with explained():
        arrays = make_inputs(engine, parse_inputs(engine, words))
        results = results_of(engine, arrays)
    reference, expected = _reference(path, arrays)
    types = (dtype or "float32", *(each.dtype.name for each in (*arrays.values(), *results)))
    tolerance = max(_TOLERANCES.get(each, 0) for each in types)
    checks = [
        Check(reference, name, *_compare(ours, theirs, tolerance))
        for name, ours, theirs in zip(engine.outputs, results, expected, strict=True)
    ]
    return Built(engine, arrays, checks)


def _reference(path: str, arrays: Arrays) -> tuple[str, list[NDArray[Any]]]:
    """Its name, and the outputs in the model's own types."""
    inputs = onnx.load(path, "protobuf", load_external_data=False).graph.input
    to_numpy = onnx.helper.tensor_dtype_to_np_dtype
    types = {each.name: to_numpy(each.type.tensor_type.elem_type) for each in inputs}
    feeds = {name: array.astype(types[name]) for name, array in arrays.items()}
    try:
        return "ONNX Runtime", _onnx_runtime(path).run(None, feeds)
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


def _onnx_runtime(path: str) -> Any:
    if importlib.util.find_spec("onnxruntime") is None:
        raise ModuleNotFoundError("onnxruntime is not installed")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # what fails is raised as well
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _compare(ours: NDArray[Any], theirs: NDArray[Any], tolerance: float) -> tuple[float, float]:
    """The largest difference, and what is allowed."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    allowed = tolerance * float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
    if ours.shape != theirs.shape:
        return math.inf, allowed
    differs = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    return float(abs(ours[differs] - theirs[differs]).max(initial=0)), allowed
