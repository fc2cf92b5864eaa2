"""From a model to an engine."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import torch

from sateen._engine.engine import ConvAlgorithm, Engine, engine_from
from sateen.torch._importer.examples import Example
from sateen.torch._importer.tracing import trace
from sateen.torch._importer.translation import translate
from sateen.torch._optimize.model import plain_model
from sateen.torch._progress import advancing, tuning_bar
from sateen.torch._quantization.foreign.parts import LayoutError
from sateen.torch._quantization.foreign.twin import is_foreign, twins


def build(
    model: torch.nn.Module,
    example_inputs: torch.Tensor | tuple[Any, ...] | Mapping[str, Any],
    *,
    dynamic_shapes: Any = None,
    tune: bool = False,
    conv_algorithm: ConvAlgorithm = "auto",
) -> Engine:
    """Returns an engine that runs the whole of `model`, on the model's device.

    The engine has a copy of the weights, and `model` is not changed. If it lacks any operator, a
    ValueError lists them all.

    Args:
        model: A module that `torch.export` can trace, in evaluation mode.
        example_inputs: A tensor, a tuple of arguments or a dict of keywords. The tensors among them
            become the engine's inputs, and all else is fixed.
        dynamic_shapes: The sizes that may vary, as `torch.export.export` takes them.
        tune: Whether to tune the kernels for the example's sizes, with a progress bar.
        conv_algorithm: "gemm" rules out Winograd convolutions.
    """
    model = plain_model(model, "build: model")
    if any(map(is_foreign, model.modules())):
        try:
            model = twins(model)[model]
        except LayoutError as error:
            raise ValueError(f"build: {error}") from None
    example = Example(model, example_inputs, dynamic_shapes)
    description = translate(model, trace(model, example), example)
    tensors = [each.tensor for each in example.inputs]
    device = next(itertools.chain(model.parameters(), model.buffers(), tensors)).device
    engine = engine_from(description, "build", device, conv_algorithm)
    if tune:
        with tuning_bar("build") as bar:
            engine.tune(*(each.detach().to(device) for each in tensors), progress=advancing(bar))
    return engine
