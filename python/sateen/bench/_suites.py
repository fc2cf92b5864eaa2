"""The suites, as data. Importing them needs no optional package."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Linear:
    """``x Wᵀ + b``, or if `fused`, ``gelu(x Wᵀ + b) * c`` with `c` as large as the result."""

    tokens: int
    k: int
    n: int
    fused: bool = False

    def __str__(self) -> str:
        return f"{self.tokens},{self.k},{self.n}"

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.k * self.n

    def neighbour(self) -> Linear:
        """A problem of about this size, the same on every run."""
        rng = random.Random(str(self))

        def near(size: int, step: int) -> int:
            reach = max(1, size // (8 * step))
            moved = size + rng.choice((-1, 1)) * rng.randint(1, reach) * step
            return moved if moved > 0 else size + step

        # Steps of 64 keep the rows' alignment, which decides the kernel family of every library.
        return replace(self, tokens=near(self.tokens, 1), k=near(self.k, 64), n=near(self.n, 64))


@dataclass(frozen=True)
class Suite:
    """Problems that are timed beside the peers and summed up by one geometric mean."""

    name: str
    device: str
    dtype: str
    problems: tuple[Linear, ...]


def _linears(*shapes: tuple[int, int, int], fused: bool = False) -> tuple[Linear, ...]:
    return tuple(Linear(*shape, fused=fused) for shape in shapes)


_GPU_DENSE = (
    (12608, 192, 768),
    (12608, 768, 3072),
    (12608, 3072, 768),
    (4096, 1024, 4096),
    (4096, 4096, 1024),
    (4096, 4096, 14336),
)
_GPU_FUSED = ((197, 768, 3072), (12608, 192, 768), (12608, 768, 3072), (4096, 1024, 4096))
_CPU = ((197, 192, 576), (197, 768, 3072), (3168, 192, 192), (512, 1024, 4096), (2048, 2048, 2048))

SUITES = (
    Suite("dense", "cuda", "bfloat16", _linears(*_GPU_DENSE)),
    Suite("fused", "cuda", "bfloat16", _linears(*_GPU_FUSED, fused=True)),
    Suite("dense", "cpu", "float32", _linears(*_CPU)),
    Suite("fused", "cpu", "float32", _linears(*_CPU, fused=True)),
    Suite("small", "cpu", "float32", _linears((1, 4096, 4096), (16, 4096, 4096))),
)

# Costs around the kernels. They are not ratios of kernel times, so they are no `Suite`.
OVERHEADS = "overheads"


def suite_names(device: str) -> list[str]:
    return [suite.name for suite in SUITES if suite.device == device] + [OVERHEADS]


def select(names: Sequence[str], device: str) -> list[Suite]:
    """The named suites of `device`, in the order given."""
    known = {suite.name: suite for suite in SUITES if suite.device == device}
    return [known[name] for name in names if name != OVERHEADS]
