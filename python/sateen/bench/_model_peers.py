"""Other ways to run a whole model, each with its best settings."""

from __future__ import annotations

import contextlib
import io
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import sateen as st
from sateen.bench._contest import Run
from sateen.bench._model_suites import DYNAMIC_INT8
from sateen.bench._onnx import onnx_session

# Keeps other workers from timing anything on the device.
Alone = Callable[[], AbstractContextManager[object]]


def frozen_inductor(
    model: torch.nn.Module, inputs: tuple[torch.Tensor, ...], alone: Alone, *, autotune: bool
) -> Run:
    """torch.compile with CUDA graphs, and the weights as constants. It takes `model` for its own.

    A result lasts only until the next call.
    """
    from torch._inductor.async_compile import shutdown_compile_workers
    from torch._inductor.compile_fx import compile_fx

    torch.backends.cudnn.benchmark = True
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    settings = torch._inductor.list_mode_options("max-autotune" if autotune else "reduce-overhead")

    with contextlib.ExitStack() as first_call:
        # cuDNN and Triton choose kernels by timing them in the first run, which follows compiling.
        def backend(graph: Any, examples: Any) -> Any:
            with alone() if autotune else contextlib.nullcontext():
                compiled = compile_fx(graph, examples, config_patches=settings)
            first_call.enter_context(alone())
            return compiled

        first_call.enter_context(torch._inductor.config.patch(freezing=True))
        compiled = torch.compile(model, backend=backend, dynamic=False, fullgraph=True)
        compiled(*inputs)
        if inputs[0].is_cuda:
            torch.cuda.synchronize()
    shutdown_compile_workers()  # or they would wind down later, while a model is timed
    return lambda _: compiled(*inputs)


def inductor_replayed() -> bool:
    """Whether the latest call of torch.compile was a replay. It skips graphs without an error."""
    from torch._inductor.cudagraph_trees import ExecutionState, get_manager

    manager = get_manager(torch.cuda.current_device(), create_if_none_exists=False)
    return manager is not None and manager.path_state == ExecutionState.EXECUTION


def cpu_runtimes(
    names: Sequence[str], model: torch.nn.Module, inputs: tuple[torch.Tensor, ...]
) -> dict[str, Run]:
    """They all get the same ONNX export."""
    feeds = {f"x{index}": each.numpy() for index, each in enumerate(inputs)}
    file = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter needs another package, and is much slower.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(model, inputs, file, input_names=list(feeds), dynamo=False)  # type: ignore[arg-type]
    runtimes = {"ONNX Runtime": _onnx_runtime, "OpenVINO": _openvino, DYNAMIC_INT8: _dynamic_int8}
    return {name: runtimes[name](file.getvalue(), feeds) for name in names}


def _onnx_runtime(model: bytes, feeds: dict[str, Any]) -> Run:
    import onnx

    session = onnx_session(onnx.load_from_string(model))
    return lambda _: torch.from_numpy(session.run(None, feeds)[0])


def _dynamic_int8(model: bytes, feeds: dict[str, Any]) -> Run:
    from onnxruntime.quantization import quantize_dynamic

    with tempfile.TemporaryDirectory(prefix="sateen-bench-") as folder:
        given, quantized = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        given.write_bytes(model)
        quantize_dynamic(given, quantized, op_types_to_quantize=["MatMul"], per_channel=True)
        return _onnx_runtime(quantized.read_bytes(), feeds)


def _openvino(model: bytes, feeds: dict[str, Any]) -> Run:
    # Importing it would otherwise send usage statistics.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": st.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,  # or it may use fewer threads than the others
    }
    core = openvino.Core()
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda _: torch.from_numpy(request.infer(feeds, share_inputs=True)[0])
