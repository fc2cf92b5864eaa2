"""From the command line's INPUT to a model's tensors."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import Any

import torch

from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.cli._images import open_image, sample_image
from sateen.cli._tasks import FILL_MASK, MASK, NEXT_TOKEN, Sample


def prepare_input(checkpoint: Checkpoint, given: str | None) -> Sample:
    if checkpoint.takes_images:
        return image_sample(checkpoint, given)
    return _text(checkpoint, checkpoint.task.sample_text if given is None else given)


def resized(checkpoint: Checkpoint, sample: Sample, batch: int, tokens: int | None) -> Sample:
    """`batch` copies of the sample, whose text is cut or repeated to `tokens` if that is given."""
    tensors, description = sample.tensors, f"batch {batch}"
    if sample.tokenizer is not None:
        length = tensors["input_ids"].shape[1]
        tokens = tokens or length
        if tokens > (limit := max_tokens(checkpoint, sample.tokenizer)):
            raise CommandError(f"{checkpoint.name} takes at most {limit} tokens; lower --tokens")
        tensors = {name: each[:, torch.arange(tokens) % length] for name, each in tensors.items()}
        description += f", {tokens} tokens"
    elif tokens is not None:
        raise CommandError(f"{checkpoint.name} takes images; leave --tokens out")
    try:
        copies = {name: each.repeat_interleave(batch, dim=0) for name, each in tensors.items()}
    except (RuntimeError, TypeError, ValueError):  # the allocation fails, or its size overflows
        raise CommandError(f"{description} does not fit in memory; lower --batch") from None
    return Sample(description, copies, sample.tokenizer)


def max_tokens(checkpoint: Checkpoint, tokenizer: Any) -> int:
    return int(min(tokenizer.model_max_length, checkpoint.positions))


def image_sample(checkpoint: Checkpoint, path: str | None) -> Sample:
    image = sample_image() if path is None else open_image(Path(path))
    if getattr(checkpoint.config, "num_channels", 3) == 1:
        image = image.convert("L")
    tensors = checkpoint.image_processor(images=image, return_tensors="pt")
    return Sample(f"{path or 'a drawing of a clock'} ({image.width}x{image.height})", dict(tensors))


def _text(checkpoint: Checkpoint, text: str) -> Sample:
    if not text.strip():
        raise CommandError("INPUT is empty; give a text, or leave it out for a sample")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise CommandError("INPUT is not valid UTF-8; convert it first") from None

    tokenizer = checkpoint.tokenizer()
    if checkpoint.task is FILL_MASK:
        text = text.replace(MASK, tokenizer.mask_token)
    if checkpoint.task is NEXT_TOKEN:
        tokenizer.truncation_side = "left"
    limit = max_tokens(checkpoint, tokenizer)
    tensors = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt")

    tokens = tensors["input_ids"][0].tolist()
    if checkpoint.task is FILL_MASK and tokens.count(tokenizer.mask_token_id) != 1:
        raise CommandError(
            f"{checkpoint.name} fills in one gap; write {MASK} once, within {limit} tokens"
        )
    was_cut = len(tokenizer(text)["input_ids"]) > len(tokens)
    size = f"{'cut to ' if was_cut else ''}{len(tokens)} tokens"
    return Sample(f'"{textwrap.shorten(text, 70)}" ({size})', dict(tensors), tokenizer)
