"""The suites of whole models, as data. Importing them needs no optional package."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import ClassVar, Literal


@dataclass(frozen=True)
class Model:
    """An architecture with random weights. With a `pattern`, its blocks are pruned to it.

    A `masked` batch of texts is padded to its longest, and comes with an attention mask.
    """

    HEADING: ClassVar = "model,batch"

    architecture: str
    batch: int
    tokens: int | None = None  # None for images
    pattern: str | None = None
    masked: bool = False
    new_tokens: int | None = None  # for a language model that generates
    format: Literal["int8", "fp8", "int4"] | None = None  # of its linear layers' weights

    @property
    def rounds_tokens(self) -> bool:
        return self.format in ("int8", "fp8")

    def __str__(self) -> str:
        size = f"{self.batch}x{self.tokens}" if self.tokens else f"{self.batch}"
        size += f"+{self.new_tokens}" if self.new_tokens else ""
        words = f"{self.architecture},{size}", "masked" * self.masked, self.format, self.pattern
        return " ".join(filter(None, words))


@dataclass(frozen=True)
class Venue:
    """Where a model runs, and against whom."""

    device: str
    dtype: str
    peers: tuple[str, ...]
    engine: bool = False
    """Whether Sateen's entry is an engine, or else `optimize`."""


@dataclass(frozen=True)
class ModelSuite:
    """Compiling takes minutes, so it runs only when named."""

    survey: ClassVar = False

    name: str
    venue: Venue
    models: tuple[Model, ...]


_GPU = Venue("cuda", "bfloat16", ("torch.compile",))
_CPU = Venue("cpu", "float32", ("ONNX Runtime",))
_GPU_ENGINE = replace(_GPU, engine=True)
DENSE = "Sateen dense"
DYNAMIC_INT8 = "ONNX Runtime dynamic int8"
_GPU_OVER_DENSE = replace(_GPU_ENGINE, peers=(DENSE,))
_EAGER = ("eager PyTorch",)
_CPU_ENGINE = Venue("cpu", "float32", ("ONNX Runtime", "OpenVINO"), engine=True)


def _at(batch: int, *architectures: str) -> tuple[Model, ...]:
    return tuple(Model(each, batch) for each in architectures)


def _pruned(*models: Model, patterns: tuple[str, ...] = ("128:2:8",)) -> tuple[Model, ...]:
    return tuple(replace(each, pattern=pattern) for pattern in patterns for each in models)


_DEITS = "deit-tiny", "deit-small", "deit-base"
_SINGLE = (
    *_at(1, *_DEITS),
    Model("bert-base", 1, 128, masked=True),
    Model("bert-large", 1, 128, masked=True),
    *_at(1, "resnet-18", "resnet-50", "efficientnet-b0"),
)
_BATCHED = (
    *_at(64, "deit-small", "deit-base"),
    Model("bert-base", 32, 128, masked=True),
    *_at(32, "resnet-50", "convnext-tiny", "swin-tiny", "efficientnet-b0"),
)
_SPARSE_DEITS = _pruned(*(Model(each, batch) for each in _DEITS for batch in (1, 8, 32)))
_PATTERNS = "2:4", "64:2:8", "128:2:8"
_LARGE = Model("deit-base", 64), Model("bert-large", 8, 512)
_SPARSE_ENGINES = _pruned(*_LARGE, patterns=_PATTERNS)
_FP8 = tuple(replace(each, format="fp8") for each in _LARGE)
_STEP = Model("llama-3.2-1b", 1, 128, new_tokens=1)
_SPARSE_DEIT_ENGINES = _pruned(
    *(Model(each, batch) for each in _DEITS for batch in (1, 8, 64)), patterns=_PATTERNS
)
_ON_CPU = (*_at(1, "resnet-18", "resnet-50", "vit-base"), Model("bert-base", 1, 128))
_CPU_ENGINES = (
    *_at(1, "resnet-18", "resnet-50", "mobilenet-v3", "efficientnet-b0", "convnext-tiny"),
    *_at(1, "swin-tiny", "vit-base"),
    Model("bert-base", 1, 128),
)

MODEL_SUITES = (
    ModelSuite("engine-1", _GPU_ENGINE, _SINGLE),
    ModelSuite("engine-batched", _GPU_ENGINE, _BATCHED),
    ModelSuite("engine-sparse", _GPU_OVER_DENSE, _SPARSE_ENGINES),
    ModelSuite("engine-sparse-deit", _GPU_OVER_DENSE, _SPARSE_DEIT_ENGINES),
    ModelSuite("engine-fp8", _GPU_OVER_DENSE, (*_FP8, *_pruned(*_FP8, patterns=("2:4",)))),
    ModelSuite("engine", _CPU_ENGINE, _CPU_ENGINES),
    ModelSuite(
        "engine-int8",
        replace(_CPU_ENGINE, peers=(DYNAMIC_INT8,)),
        tuple(Model("bert-base", batch, 128, format="int8") for batch in (1, 8)),
    ),
    ModelSuite("models-1", _GPU, _SINGLE),
    ModelSuite("models-batched", _GPU, _BATCHED),
    ModelSuite("models-sparse", _GPU, _pruned(*_at(64, *_DEITS), Model("bert-large", 8, 512))),
    ModelSuite("deit-sparse", _GPU, _SPARSE_DEITS),
    ModelSuite("resnet", _GPU, tuple(Model("resnet-50", 2**power) for power in range(7))),
    ModelSuite("models", _CPU, _ON_CPU),
    ModelSuite("models-float32", Venue("cuda", "float32", _EAGER), _at(32, "resnet-50")),
    ModelSuite("generate", _GPU, (Model("llama-3.2-1b", 1, 128, new_tokens=32),)),
    ModelSuite(
        "generate", replace(_CPU, peers=_EAGER), (Model("smollm2-135m", 1, 32, new_tokens=32),)
    ),
    ModelSuite("decoding-step", replace(_GPU_ENGINE, peers=("read", "copy")), (_STEP,)),
    ModelSuite("decoding-step-int4", _GPU_OVER_DENSE, (replace(_STEP, format="int4"),)),
)


def model_suites(device: str) -> dict[str, ModelSuite]:
    return {suite.name: suite for suite in MODEL_SUITES if suite.venue.device == device}
