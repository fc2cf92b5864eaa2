"""From the command line's calibration data to batches."""

from __future__ import annotations

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import torch

from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.cli._images import images_in
from sateen.cli._inputs import image_sample, max_tokens
from sateen.cli._tasks import Sample

_T = TypeVar("_T")

# Attention costs the square of it, and a linear layer gains nothing from longer passages.
_PASSAGE_TOKENS = 512
_BATCH_SIZE = 8


def read_calibration(checkpoint: Checkpoint, path: Path, limit: int) -> tuple[list[Sample], str]:
    """Batches of at most `limit` passages or images from all over the data, and a description."""
    read = _images if checkpoint.takes_images else _passages
    samples, description = read(checkpoint, path, limit)
    by_shape: dict[torch.Size, list[dict[str, torch.Tensor]]] = {}
    for each in samples:
        by_shape.setdefault(each[checkpoint.main_input].shape, []).append(each)
    batches = [
        {name: torch.cat([each[name] for each in alike[i : i + _BATCH_SIZE]]) for name in alike[0]}
        for alike in by_shape.values()
        for i in range(0, len(alike), _BATCH_SIZE)
    ]
    return [Sample(description, each) for each in batches], description


def _images(
    checkpoint: Checkpoint, folder: Path, limit: int
) -> tuple[list[dict[str, torch.Tensor]], str]:
    paths = images_in(folder) if folder.is_dir() else []
    if not paths:
        raise CommandError(
            f"{folder} is not a folder with images, and {checkpoint.name} takes images; "
            "name a folder of JPEG or PNG files"
        )
    samples = [image_sample(checkpoint, str(each)).tensors for each in _spread(paths, limit)]
    return samples, f"{len(samples)} of the {len(paths)} images in {folder}"


def _passages(
    checkpoint: Checkpoint, path: Path, limit: int
) -> tuple[list[dict[str, torch.Tensor]], str]:
    tokenizer = checkpoint.tokenizer()
    length = min(max_tokens(checkpoint, tokenizer), _PASSAGE_TOKENS)
    text = _read_text(path)
    # Cutting the text first spares tokenising all of a large file. Few tokens are this long.
    size = 16 * length
    pieces = _spread([text[i : i + size] for i in range(0, len(text), size)], limit)
    passages = []
    for piece in pieces:
        cut = tokenizer(piece, truncation=True, max_length=length, return_overflowing_tokens=True)
        names = [name for name in tokenizer.model_input_names if name in cut]
        passages += [
            {name: torch.tensor([cut[name][index]]) for name in names}
            for index, ids in enumerate(cut["input_ids"])
            if ids
        ]
    samples = _spread(passages, limit)
    tokens = sum(each["input_ids"].numel() for each in samples)
    return samples, f"{tokens} tokens in {len(samples)} passages of {path}"


def _read_text(path: Path) -> str:
    """The text without its byte-order mark, carriage returns and blank lines."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise CommandError(
            f"cannot read {path} ({error.strerror}); this model calibrates on a text file"
        ) from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise CommandError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8")
    if not text.strip():
        raise CommandError(f"{path} is empty; give it text like that which the model will see")
    return "\n".join(line.rstrip() for line in text.splitlines() if line.strip())


def _spread(items: Sequence[_T], limit: int) -> list[_T]:
    count = min(limit, len(items))
    return [items[index * len(items) // count] for index in range(count)]
