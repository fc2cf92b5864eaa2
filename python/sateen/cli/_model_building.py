"""An engine from a pretrained model, checked against PyTorch."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

import sateen as st
from sateen.cli._built import Built, Check
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._engine_files import explained, show
from sateen.cli._errors import CommandError, first_line
from sateen.cli._inputs import max_tokens, prepare_input, resized
from sateen.cli._tasks import Sample
from sateen.cli._tolerance import allowed_difference
from sateen.torch import build

_LARGEST_BATCH = 4096


def build_model(name: str, given: str | None, device: str, dtype_name: str | None) -> Built:
    checkpoint = Checkpoint(name)
    dtype_name = dtype_name or checkpoint.default_dtype(device)
    dtype = getattr(torch, dtype_name)
    sample = prepare_input(checkpoint, given)
    show("Model", f"{checkpoint.name} ({checkpoint.task.name}, {dtype_name} on {device})")
    print("loading and tracing the model", file=sys.stderr)

    precise = partial(checkpoint.load, torch.float32)
    return engine_of(checkpoint, checkpoint.load(dtype), precise, sample, device)


@torch.no_grad()
def engine_of(
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    precise: Callable[[], torch.nn.Module],
    sample: Sample,
    device: str,
) -> Built:
    """It uses up `model`. `precise()` gives the same one in float32 on the CPU."""
    dtype, name = next(model.parameters()).dtype, checkpoint.task.output
    # A hook, where a wrapper would change the names of the weights.
    model.register_forward_hook(lambda _module, _inputs, outputs: {name: outputs[name]})
    # torch.export takes a size of 1 for a constant.
    example = resized(checkpoint, sample, 2, None if checkpoint.takes_images else 8)
    with checkpoint.running():
        inputs = example.on(device, dtype)
        model.to(device)(**inputs)
    axes = {0: torch.export.Dim("batch", min=1, max=_LARGEST_BATCH)}
    if not checkpoint.takes_images:
        axes[1] = torch.export.Dim("tokens", min=1, max=max_tokens(checkpoint, sample.tokenizer))
    try:
        with explained():
            engine = build(model, inputs, dynamic_shapes=dict.fromkeys(inputs, axes))
    except st.DeviceError:
        raise
    except RuntimeError as error:
        raise CommandError(
            f"torch.export cannot trace {checkpoint.name} ({first_line(error)}); "
            "call sateen.torch.build from Python, with fewer dynamic sizes"
        ) from None

    samples = sample, _varied(checkpoint, sample)
    checks = [_check(checkpoint, model, precise, engine, each, device, dtype) for each in samples]
    return Built(engine, sample.on(device, dtype), checks)


def _varied(checkpoint: Checkpoint, sample: Sample) -> Sample:
    """A batch of other sizes than were traced, whose entries differ."""
    batch = resized(checkpoint, sample, 3, None if checkpoint.takes_images else 11)
    main = batch.tensors[checkpoint.main_input]
    main[1] = main[1].flip(-1)
    if "attention_mask" in batch.tensors:
        batch.tensors["attention_mask"][2, 6:] = 0
    return batch


def _check(
    checkpoint: Checkpoint,
    model: torch.nn.Module,
    precise: Callable[[], torch.nn.Module],
    engine: st.Engine,
    sample: Sample,
    device: str,
    dtype: torch.dtype,
) -> Check:
    def output_of(module: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> Any:
        return module(**inputs)[checkpoint.task.output].float().cpu()

    with checkpoint.running():
        inputs = sample.on(device, dtype)
        expected = output_of(model, inputs)
    if not expected.isfinite().all():
        raise CommandError("PyTorch's own output is not finite; try another --dtype")
    allowed = allowed_difference(
        model,
        expected,
        dtype,
        partial(output_of, model, inputs),
        lambda: output_of(precise(), sample.tensors),
    )
    with explained():
        output = engine(**inputs).float().cpu()
    return Check("PyTorch", sample.description, float((output - expected).abs().max()), allowed)
