"""One model, pruned and saved."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError

from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError, first_line
from sateen.cli._files import new_folder
from sateen.cli._tasks import Sample
from sateen.torch import PrunedLayer, PruningReport, sparsify


def prune_model(
    checkpoint: Checkpoint,
    patterns: Mapping[str, str | None],
    samples: Sequence[Sample] | None,
    device: str,
    output: Path,
) -> PruningReport:
    """Prunes in float32, and saves in the checkpoint's own type."""
    preprocessor = (
        checkpoint.image_processor() if checkpoint.takes_images else checkpoint.tokenizer()
    )
    model = checkpoint.load_whole()
    with checkpoint.running():
        batches = None if samples is None else [each.on(device, torch.float32) for each in samples]
        try:
            report = sparsify(model.to(device), patterns, calibration=batches, progress=_show)
        except ValueError as error:
            raise CommandError(str(error).removeprefix("sparsify: ")) from None
    with new_folder(output) as folder:
        try:
            model.to("cpu", checkpoint.config.dtype or torch.float32).save_pretrained(folder)
        except SafetensorError as error:
            raise OSError(first_line(error)) from None
        preprocessor.save_pretrained(folder)
    return report


def _show(layer: PrunedLayer, done: int, total: int) -> None:
    print(f"[{done}/{total}] {layer.name}: error {layer.error:.1%}", file=sys.stderr)
