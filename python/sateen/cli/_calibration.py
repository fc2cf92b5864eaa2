"""From the command line's calibration data to batches."""

from __future__ import annotations

import codecs
import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.cli._images import images_in
from sateen.cli._inputs import image_sample, max_tokens, resized
from sateen.cli._tasks import Sample

_T = TypeVar("_T")
Tensors = dict[str, torch.Tensor]

# Attention costs the square of it, and a linear layer gains nothing from longer passages.
_PASSAGE_TOKENS = 512
_BATCH_SIZE = 8
_MOST_HELD_OUT = 64
_TIMED_BATCH = {"cpu": 1, "cuda": 32}


@dataclass(frozen=True)
class Data:
    """Images or passages, each a batch of one."""

    items: list[Tensors]
    source: str

    def spread(self, limit: int) -> Data:
        return Data(_spread(self.items, limit), self.source)

    def split(self) -> tuple[Data, Data]:
        """Into those to learn from, and about a tenth to score on."""
        count = min(math.ceil(len(self.items) / 10), _MOST_HELD_OUT, len(self.items) - 1)
        held = set(_spread(range(1, len(self.items)), count))
        learn, score = (
            [x for i, x in enumerate(self.items) if (i in held) == side] for side in (False, True)
        )
        return Data(learn, self.source), Data(score, f"{self.source}, which it has not seen")

    def batches(self, size: int = _BATCH_SIZE) -> list[Sample]:
        return [Sample(str(self), each) for each in _batched(self.items, size)]

    def __str__(self) -> str:
        tokens = sum(each["input_ids"].numel() for each in self.items if "input_ids" in each)
        return f"{f'{tokens} tokens in ' if tokens else ''}{len(self.items)} {self.source}"


class Shuffled:
    """Other batches in each pass."""

    def __init__(self, data: Data, size: int) -> None:
        self.description = str(data)
        self._items, self._size, self._random = data.items, size, random.Random(0)

    def __iter__(self) -> Iterator[Tensors]:
        return _batched(self._random.sample(self._items, len(self._items)), self._size)


def _batched(items: Sequence[Tensors], size: int) -> Iterator[Tensors]:
    by_shape: dict[object, list[Tensors]] = {}
    for each in items:
        by_shape.setdefault(tuple(x.shape for x in each.values()), []).append(each)
    for alike in sorted(by_shape.values(), key=len, reverse=True):
        for i in range(0, len(alike), size):
            yield {name: torch.cat([x[name] for x in alike[i : i + size]]) for name in alike[0]}


def read_data(checkpoint: Checkpoint, path: Path, limit: int) -> Data:
    """At most `limit` passages or images, from all over the data."""
    return (_images if checkpoint.takes_images else _passages)(checkpoint, path, limit)


def timed_sample(
    checkpoint: Checkpoint, data: Data, otherwise: Sample, device: str, batch: int | None = None
) -> Sample:
    """A batch to measure speed on, of the data's first item if it has any."""
    first = Sample("", data.items[0]) if data.items else otherwise
    return resized(checkpoint, first, batch or _TIMED_BATCH[device], None)


def _images(checkpoint: Checkpoint, folder: Path, limit: int) -> Data:
    paths = images_in(folder) if folder.is_dir() else []
    if not paths:
        raise CommandError(
            f"{folder} is not a folder with images, and {checkpoint.name} takes images; "
            "name a folder of JPEG or PNG files"
        )
    samples = [image_sample(checkpoint, str(each)).tensors for each in _spread(paths, limit)]
    return Data(samples, f"of the {len(paths)} images in {folder}")


def _passages(checkpoint: Checkpoint, path: Path, limit: int) -> Data:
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
    return Data(_spread(passages, limit), f"passages of {path}")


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
