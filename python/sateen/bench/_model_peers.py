"""Other ways to run a whole model, each with its best settings."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch._inductor.config

from sateen.bench._contest import Run
from sateen.bench._onnx import onnx_session

# Keeps other workers from timing anything on the device.
Alone = Callable[[], AbstractContextManager[object]]


def frozen_inductor(
    model: torch.nn.Module, x: torch.Tensor, alone: Alone, *, autotune: bool
) -> Run:
    """torch.compile with the weights as constants. It takes `model` for its own."""
    from torch._inductor.compile_fx import compile_fx

    torch.backends.cudnn.benchmark = True
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    settings = torch._inductor.list_mode_options("max-autotune-no-cudagraphs") if autotune else {}

    with contextlib.ExitStack() as first_call:
        # cuDNN and Triton choose kernels by timing them in the first run, which follows compiling.
        def backend(graph: Any, inputs: Any) -> Any:
            with alone() if autotune else contextlib.nullcontext():
                compiled = compile_fx(graph, inputs)
            first_call.enter_context(alone())
            return compiled

        first_call.enter_context(torch._inductor.config.patch(settings | {"freezing": True}))
        compiled = torch.compile(model, backend=backend, dynamic=False, fullgraph=True)
        compiled(x)
        if x.is_cuda:
            torch.cuda.synchronize()
    return lambda _: compiled(x)


def onnx_runtime(model: torch.nn.Module, x: torch.Tensor) -> Run:
    import onnx

    file = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter needs another package, and is much slower.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)  # type: ignore[arg-type]
    session, feeds = onnx_session(onnx.load_from_string(file.getvalue())), {"x": x.numpy()}
    return lambda _: torch.from_numpy(session.run(None, feeds)[0])
