"""The kinds of model that ``sateen run`` knows, and how to put their outputs into words."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

MASK = "[MASK]"
_SHOWN = 5


@dataclass(frozen=True)
class Sample:
    """One input, as the model takes it."""

    description: str
    tensors: dict[str, torch.Tensor]
    tokenizer: Any = None

    def on(self, device: str, dtype: torch.dtype) -> dict[str, torch.Tensor]:
        return {
            name: each.to(device, dtype if each.is_floating_point() else None)
            for name, each in self.tensors.items()
        }


@dataclass(frozen=True)
class Task:
    name: str
    architectures: tuple[str, ...]  # how the names of its model classes end
    loader: str  # the class of transformers that loads it
    output: str
    describe: Callable[[torch.Tensor, Sample, Any], list[str]]
    sample_text: str = "A warm, funny film that I would gladly watch again."


def _best(probabilities: torch.Tensor, name: Callable[[int], str]) -> list[str]:
    values, indices = probabilities.topk(min(_SHOWN, len(probabilities)))
    return [f"{p:6.1%}  {name(i)}" for p, i in zip(values.tolist(), indices.tolist(), strict=True)]


def _labels(logits: torch.Tensor, _: Sample, config: Any) -> list[str]:
    scores = logits[0]
    if len(scores) == 1 or config.problem_type == "regression":
        return [f"score {score:.4f}" for score in scores.tolist()]
    independent = config.problem_type == "multi_label_classification"
    return _best(scores.sigmoid() if independent else scores.softmax(0), config.id2label.get)


def _tokens(logits: torch.Tensor, sample: Sample) -> list[str]:
    return _best(logits.softmax(0), lambda token: repr(sample.tokenizer.decode([token])))


def _next_token(logits: torch.Tensor, sample: Sample, _: Any) -> list[str]:
    return _tokens(logits[0, -1], sample)


def _masked_token(logits: torch.Tensor, sample: Sample, _: Any) -> list[str]:
    position = sample.tensors["input_ids"][0].tolist().index(sample.tokenizer.mask_token_id)
    return _tokens(logits[0, position], sample)


def _embedding(states: torch.Tensor, *_: Any) -> list[str]:
    is_map = states.ndim == 4  # a convolutional encoder gives [1, channels, height, width]
    mean = states[0].mean((1, 2) if is_map else 0)
    head = ", ".join(f"{each:.4f}" for each in (mean / mean.norm())[:_SHOWN].tolist())
    return [f"[{head}, ...] (normalised mean of the last layer, {len(mean)} values)"]


FILL_MASK = Task(
    "masked token",
    ("ForMaskedLM",),
    "AutoModelForMaskedLM",
    "logits",
    _masked_token,
    f"The capital of France is {MASK}.",
)
NEXT_TOKEN = Task(
    "next token",
    ("ForCausalLM", "LMHeadModel"),
    "AutoModelForCausalLM",
    "logits",
    _next_token,
    "The Eiffel Tower stands in the city of",
)
_ENCODER = Task("embedding", (), "AutoModel", "last_hidden_state", _embedding)
_TASKS = (
    Task(
        "text classification",
        ("ForSequenceClassification",),
        "AutoModelForSequenceClassification",
        "logits",
        _labels,
    ),
    Task(
        "image classification",
        ("ForImageClassification", "ForImageClassificationWithTeacher"),
        "AutoModelForImageClassification",
        "logits",
        _labels,
    ),
    FILL_MASK,
    NEXT_TOKEN,
)


def task_for(config: Any) -> Task:
    """A model with any other head runs as its encoder."""
    architecture = (config.architectures or [""])[0]
    if config.model_type == "timm_wrapper" and config.num_labels:  # timm names no class
        architecture = "TimmWrapperForImageClassification"
    return next((task for task in _TASKS if architecture.endswith(task.architectures)), _ENCODER)
