"""The suites, as data. Importing them needs no optional package."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sateen.bench._model_suites import ModelSuite, model_suites
from sateen.bench._problems import (
    Attention,
    Conv,
    Crossover,
    Linear,
    Matmul,
    Mlp,
    Problem,
    Quantized,
)


@dataclass(frozen=True)
class Suite:
    """Problems that are timed beside the peers and summed up by one geometric mean."""

    name: str
    device: str
    dtype: str
    problems: tuple[Problem, ...]
    # A survey has many shapes. It times each briefly, tuned and untuned, and runs only when named.
    survey: bool = False
    # A sweep has one shape in many patterns. It times each briefly, and runs only when named.
    sweep: bool = False
    # The zoo lists no problems: they are harvested when it runs, which it does only when named.
    zoo: bool = False
    # A second name, which runs every suite that has it.
    group: str | None = None
    # Whether a few input sets do, since each overflows the L2 cache by itself.
    large: bool = False
    # The kernel family that Sateen is held to. With "mma", the peer is Triton, held likewise.
    family: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        return (self.group, self.name) if self.group else (self.name,)

    @property
    def crossover(self) -> bool:
        """It sets our algorithms against each other, briefly, and runs only when named."""
        return any(isinstance(each, Crossover) for each in self.problems)

    @property
    def brief(self) -> bool:
        return self.survey or self.sweep or self.crossover or self.zoo


def _linears(*shapes: tuple[int, int, int], fused: bool = False) -> tuple[Linear, ...]:
    return tuple(Linear(*shape, fused=fused) for shape in shapes)


def _pruned(patterns: Sequence[str], *shapes: tuple[int, int, int]) -> tuple[Linear, ...]:
    return tuple(Linear(*shape, pattern=pattern) for pattern in patterns for shape in shapes)


def _resnet_layers(*batches: int, kind: type[Conv] = Conv) -> tuple[Conv, ...]:
    layers = ((64, 56), (128, 28), (256, 14), (512, 7))
    return tuple(
        kind.square(batch, width, width, size) for width, size in layers for batch in batches
    )


def _random_linears(count: int, longest: int) -> tuple[Linear, ...]:
    """Each side is log-uniform. Every second problem has rows of a multiple of 16 bytes."""
    rng = random.Random(0)
    problems = []
    for index in range(count):
        tokens, k, n = (round(longest ** rng.random()) for _ in range(3))
        if index % 2 == 0:
            k, n = k + -k % 8, n + -n % 8
        problems.append(Linear(tokens, k, n))
    return tuple(problems)


_GPU_DENSE = (
    (12608, 192, 768),
    (12608, 768, 3072),
    (12608, 3072, 768),
    (4096, 1024, 4096),
    (4096, 4096, 1024),
    (4096, 4096, 14336),
)
_GPU_FUSED = ((197, 768, 3072), (12608, 192, 768), (12608, 768, 3072), (4096, 1024, 4096))
_GPU_SMALL = (
    (197, 192, 576),
    (3168, 192, 192),
    (197, 3072, 768),
    (384, 1024, 4096),
    (1, 4096, 4096),
    (16, 4096, 14336),
)
_CUBE = (4096, 4096, 4096)
_SWEEP = [f"{v}:2:{m}" for v in (16, 32, 64, 128, 256) for m in (4, 5, 6, 7, 8, 12, 16, 32, 64)]
_MLPS = (Mlp(4096, 1024, 4096, pattern="128:2:8"), Mlp(12608, 768, 3072, pattern="128:2:8"))
_CPU_SPARSE = ((197, 768, 3072), (512, 1024, 4096))
_CPU_PATTERNS = "2:4", "64:2:8", "64:2:16"
# The linear layers of DeiT-base x32, BERT-large 8x512 and a model of 7B parameters.
_LAYERS = tuple(
    (tokens, k, n)
    for tokens, width, hidden in ((6304, 768, 3072), (4096, 1024, 4096), (2048, 4096, 11008))
    for k, n in ((width, 3 * width), (width, width), (width, hidden), (hidden, width))
)
_CPU = ((197, 192, 576), (197, 768, 3072), (3168, 192, 192), (512, 1024, 4096), (2048, 2048, 2048))
_INT4 = tuple(
    Quantized(1, k, n, activations=activations)
    for activations in (False, True)
    for k, n in ((4096, 4096), (4096, 14336), (14336, 4096))
)
# BERT-base's layers, and one token of a large model.
_INT8 = tuple(
    Quantized(*shape, format="int8", activations=True)
    for shape in ((128, 768, 2304), (128, 768, 3072), (128, 3072, 768), (1, 4096, 14336))
)
_FP8 = tuple(
    Quantized(*shape, format="fp8", activations=True, bias=False)
    for shape in ((12608, 768, 3072), (12608, 3072, 768), (4096, 1024, 4096), (4096, 4096, 14336))
)
_GPU_QUANTIZED = {
    "fp8": _FP8,
    "fp8-sparse": tuple(replace(each, pattern="2:4") for each in _FP8),
    "int4": (
        Quantized(1, 4096, 4096, bias=False),
        *(Quantized(tokens, 4096, 14336, bias=False) for tokens in (1, 16, 64)),
    ),
    "int4-prompt": (Quantized(4096, 4096, 14336, bias=False),),
}
_MMA = {"mma-dense": _linears(*_GPU_DENSE), "mma-fused": _linears(*_GPU_FUSED, fused=True)}
_BATCHED = (
    Matmul((64, 12, 197, 64), (64, 12, 64, 197)),
    Matmul((64, 12, 197, 197), (64, 12, 197, 64)),
    Matmul((8, 16, 512, 64), (8, 16, 64, 512)),
    Matmul((1, 1024, 1024), (32, 1024, 384)),
    Matmul((8, 1, 512, 1024), (1, 16, 1024, 64)),
    Matmul((16, 8, 4, 1, 128), (16, 8, 1, 128, 4096)),
    Matmul((70000, 8, 8), (70000, 8, 8)),
)
# The deepest cut that leaves every first axis longer than 1, and so keeps every broadcast.
_CPU_BATCHED = tuple(problem.cut(4) for problem in _BATCHED)
_POINTWISE_AND_STEM = (
    Conv.square(32, 256, 64, 56, taps=1),
    Conv.square(32, 3, 64, 224, taps=7, stride=2),
)
_GPU_CROSSOVER = _resnet_layers(1, 2, 4, 8, 16, 32, 64, kind=Crossover)
_CPU_CROSSOVER = _resnet_layers(1, 2, 4, 8, 16, 32, kind=Crossover)
_SHORT_ATTENTION = (
    Attention(1, 12, 197, 64),
    Attention(64, 12, 197, 64),
    Attention(1, 16, 128, 64),
    Attention(8, 16, 512, 64),
    Attention(2048, 3, 49, 32),
)
_GPU_ATTENTION = {
    "attention-short": (*_SHORT_ATTENTION, Attention(2048, 3, 49, 32, "bias")),
    "attention-long": (Attention(1, 12, 1500, 64), Attention(2, 32, 4096, 128, "causal", group=4)),
    "attention-decoding": (
        Attention(1, 32, 2048, 64, group=4, decoding=True),
        Attention(16, 32, 4096, 128, group=4, decoding=True),
    ),
}
# Smaller batches leave at most 1.1 GFLOP, some ten milliseconds on two cores.
_CPU_ATTENTION = tuple(
    replace(problem, batch=batch, mask=mask)
    for mask in (None, "padded", "causal")
    for problem, batch in zip(_SHORT_ATTENTION, (1, 4, 1, 1, 64), strict=True)
)

# Suites of one name and device run together.
SUITES = (
    Suite("dense", "cuda", "bfloat16", _linears(*_GPU_DENSE)),
    Suite("fused", "cuda", "bfloat16", _linears(*_GPU_FUSED, fused=True)),
    Suite("small", "cuda", "bfloat16", _linears(*_GPU_SMALL)),
    Suite("odd", "cuda", "bfloat16", _linears((1000, 1001, 1003), (4096, 768, 50257))),
    Suite("batched", "cuda", "bfloat16", _BATCHED),
    Suite("float32", "cuda", "float32", _linears(_CUBE, (6304, 768, 3072)), large=True),
    *(
        Suite(name, "cuda", "bfloat16", problems, group="mma", family="mma")
        for name, problems in _MMA.items()
    ),
    Suite("2:4", "cuda", "bfloat16", _pruned(["2:4"], *_GPU_DENSE, *_GPU_SMALL)),
    Suite("vnm", "cuda", "bfloat16", _pruned(["128:2:8", "128:2:16", "128:2:32"], _CUBE)),
    Suite("vnm-layers", "cuda", "bfloat16", _pruned(["64:2:5", "64:2:8", "128:2:8"], *_LAYERS)),
    Suite("sparse-mlp", "cuda", "bfloat16", _MLPS),
    Suite("sparse-small", "cuda", "bfloat16", _pruned(["64:2:8"], *_GPU_SMALL)),
    Suite("sparse-activations", "cuda", "bfloat16", (Mlp(4096, 4096, 14336),)),
    *(
        Suite(name, "cuda", "bfloat16", problems, group="quantized")
        for name, problems in _GPU_QUANTIZED.items()
    ),
    Suite("conv-1", "cuda", "bfloat16", (*_resnet_layers(1), Conv.square(1, 320, 320, 64))),
    Suite("conv-32", "cuda", "bfloat16", _resnet_layers(32) + _POINTWISE_AND_STEM),
    Suite("conv-float32", "cuda", "float32", _resnet_layers(1)),
    Suite("conv-crossover", "cuda", "float32", _GPU_CROSSOVER),
    Suite("conv-crossover", "cuda", "bfloat16", _GPU_CROSSOVER),
    *(
        Suite(name, "cuda", "bfloat16", problems, group="attention")
        for name, problems in _GPU_ATTENTION.items()
    ),
    Suite("vnm-sweep", "cuda", "bfloat16", _pruned(_SWEEP, _CUBE), sweep=True),
    Suite("random", "cuda", "bfloat16", _random_linears(100, 16384), survey=True),
    Suite("zoo", "cuda", "bfloat16", (), zoo=True),
    Suite("dense", "cpu", "float32", _linears(*_CPU)),
    Suite("fused", "cpu", "float32", _linears(*_CPU, fused=True)),
    Suite("small", "cpu", "float32", _linears((1, 4096, 4096), (16, 4096, 4096))),
    Suite("batched", "cpu", "float32", _CPU_BATCHED),
    Suite("sparse", "cpu", "float32", _pruned(_CPU_PATTERNS, *_CPU_SPARSE)),
    Suite("sparse-small", "cpu", "float32", _pruned(_CPU_PATTERNS, (1, 4096, 4096))),
    Suite("int4", "cpu", "float32", _INT4, group="quantized"),
    Suite("int8", "cpu", "float32", _INT8, group="quantized"),
    Suite("conv", "cpu", "float32", _resnet_layers(1) + _resnet_layers(32)),
    Suite("conv-crossover", "cpu", "float32", _CPU_CROSSOVER),
    Suite("attention", "cpu", "float32", _CPU_ATTENTION),
    Suite("zoo", "cpu", "float32", (), zoo=True),
)

# Costs around the kernels. They are not ratios of kernel times, so they are no `Suite`.
OVERHEADS = "overheads"


def suite_names(device: str, *, surveys: bool = True) -> list[str]:
    suites = (suite for suite in SUITES if suite.device == device)
    names = (name for suite in suites if surveys or not suite.brief for name in suite.names)
    return [*dict.fromkeys(names), *(model_suites(device) if surveys else ()), OVERHEADS]


def select(names: Sequence[str], device: str) -> list[Suite | ModelSuite]:
    """The named suites of `device`, each once, in the order given."""
    models = model_suites(device)
    found: list[Suite | ModelSuite] = []
    for name in names:
        found += (each for each in SUITES if each.device == device and name in each.names)
        found += [models[name]] if name in models else []
    return list(dict.fromkeys(found))
