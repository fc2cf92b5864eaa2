"""One problem, ready to be checked and timed: the contenders and the right answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

import sateen as st
from sateen.bench._results import WrongResultError

# Computes the result for the input set with the given index.
Run = Callable[[int], torch.Tensor]
# Rivals are set up on demand, so that one that is missing or broken costs only its own entry.
Entries = dict[str, Callable[[], Run]]
Call = partial[Any]
# One for each of Sateen's layers; None leaves the choice to the planner.
Configs = tuple[str, ...] | None

# Of the largest output. Another order of float32 sums moves a deep model's by 1e-6 to 1e-5.
_FLOAT32_TOLERANCE = 1e-4


def model_tolerance(
    output: torch.Tensor, dtype: torch.dtype, counterpart: Callable[[], torch.Tensor]
) -> float:
    """How far a model that runs in `dtype` may be from PyTorch's `output`.

    For a 16-bit type, one of `output` and `counterpart()` is computed in it, and one in float32.
    """
    largest = float(output.abs().max())
    if dtype == torch.float32:
        return _FLOAT32_TOLERANCE * largest
    # How far rounding moves the output depends on the model, so PyTorch's own is measured.
    # With only a few outputs it can be small by chance, hence a few ulps on top.
    noise = float((output - counterpart()).abs().max())
    return 3 * noise + 4 * torch.finfo(dtype).eps * largest


@dataclass(frozen=True)
class Converted:
    """A `Run` of a library whose result has a layout or scale of its own.

    Only `compute` is timed. Both take the input set's index.
    """

    compute: Callable[[int], Any]
    convert: Callable[[int, Any], torch.Tensor]

    def __call__(self, index: int) -> torch.Tensor:
        return self.convert(index, self.compute(index))


class Setting:
    """Where a contest runs, and the source of its inputs."""

    def __init__(
        self, device: str, dtype: torch.dtype, input_sets: int, *, autotune_peers: bool
    ) -> None:
        self.device = device
        self.dtype = dtype
        self.input_sets = input_sets
        self.autotune_peers = autotune_peers
        self._generator = torch.Generator(device).manual_seed(0)

    def normal(self, *shape: int, scale: float = 1.0) -> torch.Tensor:
        values = torch.randn(shape, generator=self._generator, device=self.device)
        return values.mul_(scale).to(self.dtype)


@dataclass(frozen=True)
class Expected:
    """The float64 result, and how far each element may be from it."""

    value: torch.Tensor
    bound: torch.Tensor

    @classmethod
    def of_product(cls, value: torch.Tensor, k: int, dtype: torch.dtype) -> Expected:
        """For sums of `k` terms, with one factor scaled so that partial sums are of order 1."""
        # Float32 rounding errors add up like a random walk. An unfused peer also rounds three
        # times, by half an ulp each.
        summing = 4 * math.sqrt(k) * torch.finfo(torch.float32).eps
        rounding = 2 * torch.finfo(dtype).eps
        return cls(value, (summing + rounding) * (value.abs() + 1))

    def check(self, result: torch.Tensor, slack: float = 1.0) -> None:
        """Raises WrongResultError, naming the worst element, unless all are within their bound."""
        if result.shape != self.value.shape:
            raise WrongResultError(f"shape {list(result.shape)}, not {list(self.value.shape)}")
        excess = ((result - self.value).abs() - slack * self.bound).nan_to_num(nan=torch.inf)
        if excess.max() > 0:
            at = tuple(int(i) for i in torch.unravel_index(excess.argmax(), excess.shape))
            raise WrongResultError(
                f"element {list(at)} is {result[at]:.7g}, "
                f"not {self.value[at]:.7g} within {slack * self.bound[at]:.2g}"
            )


@dataclass(frozen=True)
class Contest:
    # Sateen's operation with its arguments, for each input set.
    calls: list[Call]
    peers: Entries
    expected: Callable[[int], Expected]
    # Makes the call of a second layer, from the input set's index and the first layer's result.
    then: Callable[[int, Any], Call] | None = None
    # Checked, timed and listed, but not counted as peers.
    others: Entries = field(default_factory=dict)
    # Where Sateen drops values that its rivals keep.
    expected_of_rivals: Callable[[int], Expected] | None = None
    # Whether a peer may lack this problem and have the suite's others.
    peers_vary: bool = False
    # Timed in place of `calls`, where the peers do only a part of their work. It takes no config.
    timed_part: Run | None = None

    @property
    def variants(self) -> Entries:
        """The rivals that are Sateen itself, used in another way."""
        rivals = self.peers | self.others
        return {name: each for name, each in rivals.items() if name.startswith("Sateen ")}

    def sateen(self, configs: Configs) -> Run:
        """Sateen's entry."""
        if self.timed_part is not None and configs is None:
            return self.timed_part

        def run(i: int) -> Any:
            first, *rest = configs or (None, None)
            result = self.calls[i](config=first)
            return result if self.then is None else self.then(i, result)(config=rest[0])

        return run

    def explain(self, configs: Configs = None) -> list[st.Explanation]:
        """The plan of each layer."""
        return [
            _explain(call, configs[layer] if configs else None)
            for layer, call in enumerate(self._layers)
        ]

    def describe(self, configs: Configs) -> str:
        return " + ".join(plan.config for plan in self.explain(configs))

    def tune(self) -> None:
        with st.tuning():
            self.sateen(None)(0)
            for prepare in self.variants.values():
                prepare()(0)

    def first_of_family(self, family: str) -> Configs:
        """The cost model's favourites among a family's candidates, if every layer has some."""
        if self.timed_part is not None:
            return None
        found = []
        for call in self._layers:
            configs = _explain(call, None).candidates
            found += [each for each in configs if _explain(call, each).kernel == family][:1]
        return tuple(found) if len(found) == len(self._layers) else None

    @cached_property
    def _layers(self) -> list[Call]:
        first = self.calls[0]
        return [first] if self.then is None else [first, self.then(0, first())]


def _explain(call: Call, config: str | None) -> st.Explanation:
    return st.explain(call.func, *call.args, **call.keywords, config=config)
