"""The zoo's distinct shapes: their kinds, their halves, and the choice of some for a run."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from sateen.bench._problems import Conv, Linear, Matmul
from sateen.bench._results import Origin

Shape: TypeAlias = Linear | Matmul | Conv

BATCHES = (1, 32)
FIT, HELD_OUT = HALVES = ("fit", "held-out")
PRODUCTS, CONVOLUTIONS = "products", "convolutions"

# A shape is of the first kind that describes it.
_KINDS: dict[type[Shape], dict[str, Callable[[Any], bool]]] = {
    Linear: {
        "one-token": lambda p: p.tokens == 1,
        "few-tokens": lambda p: p.tokens <= 64,
        "odd-linear": lambda p: p.k % 8 != 0 or p.n % 8 != 0,
        "linear": lambda p: True,
    },
    Matmul: {
        "small-batched": lambda p: max(*p.a[-2:], p.b[-1]) <= 64,
        "batched": lambda p: True,
    },
    Conv: {
        "transposed": lambda p: p.transposed,
        "depthwise": lambda p: p.groups == p.channels > 1,
        "grouped": lambda p: p.groups > 1,
        "1-d": lambda p: p.size[0] == p.taps[0] == 1 < p.size[1],
        "dilated": lambda p: p.dilation != (1, 1),
        "one-pixel": lambda p: p.size == (1, 1),
        "stem": lambda p: p.channels <= 4,
        "strided": lambda p: p.stride != (1, 1),
        "pointwise": lambda p: p.taps == (1, 1),
        "non-square": lambda p: p.taps[0] != p.taps[1],
        "square": lambda p: True,
    },
}
KINDS = (PRODUCTS, CONVOLUTIONS, *(kind for kinds in _KINDS.values() for kind in kinds))


class Use(NamedTuple):
    architecture: str
    batch: int
    shape: Shape


@dataclass
class Harvest:
    domains: dict[str, list[str]]  # the architectures of each, absent ones included
    uses: list[Use] = field(default_factory=list)
    absent: dict[str, str] = field(default_factory=dict)  # architecture -> why

    def shapes(self) -> dict[Shape, Origin]:
        """Each once. It is held out only if no architecture of the fit half has it."""
        fit = {name for names in self.domains.values() for name in sorted(names)[::2]}
        users: dict[Shape, list[Use]] = {}
        for use in self.uses:
            users.setdefault(use.shape, []).append(use)
        return {
            shape: Origin(
                half=FIT if any(use.architecture in fit for use in uses) else HELD_OUT,
                operation=CONVOLUTIONS if isinstance(shape, Conv) else PRODUCTS,
                kind=next(kind for kind, fits in _KINDS[type(shape)].items() if fits(shape)),
                batches=sorted({use.batch for use in uses}),
                architectures=sorted({use.architecture for use in uses}),
            )
            for shape, uses in users.items()
        }


@dataclass(frozen=True)
class Selection:
    """None stands for all."""

    half: str | None = None
    kind: str | None = None
    batch: int | None = None
    sample: int | None = None

    def of(self, shapes: dict[Shape, Origin]) -> dict[Shape, Origin]:
        """In a fixed, shuffled order, so that a run that is cut short is a fair sample too."""
        chosen = [
            (shape, origin)
            for shape, origin in shapes.items()
            if self.half in (None, origin.half)
            and self.kind in (None, origin.operation, origin.kind)
            and self.batch in (None, *origin.batches)
        ]
        chosen.sort(key=lambda each: (each[1].group, each[1].kind, each[0].flops, str(each[0])))
        if self.sample is not None and self.sample < len(chosen):
            step = len(chosen) / self.sample
            chosen = [chosen[int((index + 0.5) * step)] for index in range(self.sample)]
        random.Random(0).shuffle(chosen)
        return dict(chosen)
