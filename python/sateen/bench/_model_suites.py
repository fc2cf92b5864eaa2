"""The suites of whole models, as data. Importing them needs no optional package."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Model:
    """An architecture with random weights. With a `pattern`, its blocks are pruned to it."""

    HEADING: ClassVar = "model,batch"

    architecture: str
    batch: int
    tokens: int | None = None  # None for images
    pattern: str | None = None

    def __str__(self) -> str:
        size = f"{self.batch}x{self.tokens}" if self.tokens else f"{self.batch}"
        return f"{self.architecture},{size}" + (f" {self.pattern}" if self.pattern else "")


@dataclass(frozen=True)
class Venue:
    """Where a model runs, and against whom."""

    device: str
    dtype: str
    peer: Literal["torch.compile", "ONNX Runtime"]


@dataclass(frozen=True)
class ModelSuite:
    """Compiling takes minutes, so it runs only when named."""

    survey: ClassVar = False

    name: str
    venue: Venue
    models: tuple[Model, ...]


_GPU = Venue("cuda", "bfloat16", "torch.compile")
_CPU = Venue("cpu", "float32", "ONNX Runtime")


def _transformers(images: int, texts: int, tokens: int) -> tuple[Model, ...]:
    deits = (Model(f"deit-{size}", images) for size in ("tiny", "small", "base"))
    return *deits, Model("bert-large", texts, tokens)


def _resnets(batch: int) -> tuple[Model, ...]:
    return Model("resnet-18", batch), Model("resnet-50", batch)


_BATCHED = _transformers(64, 8, 512)
_SPARSE_DEITS = tuple(
    Model(f"deit-{size}", batch, pattern="128:2:8")
    for size in ("tiny", "small", "base")
    for batch in (1, 8, 32)
)

MODEL_SUITES = (
    ModelSuite("models-1", _GPU, _transformers(1, 1, 128) + _resnets(1)),
    ModelSuite("models-batched", _GPU, _BATCHED + _resnets(32)),
    ModelSuite("models-sparse", _GPU, tuple(replace(each, pattern="128:2:8") for each in _BATCHED)),
    ModelSuite("deit-sparse", _GPU, _SPARSE_DEITS),
    ModelSuite("resnet", _GPU, tuple(Model("resnet-50", 2**power) for power in range(7))),
    ModelSuite("models", _CPU, (*_resnets(1), Model("vit-base", 1), Model("bert-base", 1, 128))),
)


def model_suites(device: str) -> dict[str, ModelSuite]:
    return {suite.name: suite for suite in MODEL_SUITES if suite.venue.device == device}
