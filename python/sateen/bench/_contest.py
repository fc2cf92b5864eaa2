"""One problem, ready to be checked and timed: the contenders and the right answer."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import sateen as st
from sateen.bench._results import WrongResultError

# Computes the result for the input set with the given index.
Run = Callable[[int], torch.Tensor]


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
    calls: list[partial[torch.Tensor]]
    # Peers are set up on demand, so that one that is missing or broken costs only its own entry.
    peers: dict[str, Callable[[], Run]]
    expected: Callable[[int], Expected]

    def sateen(self, config: str | None) -> Run:
        """Sateen's entry; without `config`, the planner chooses."""
        return lambda i: self.calls[i](config=config)

    def explain(self, config: str | None = None) -> st.Explanation:
        call = self.calls[0]
        return st.explain(call.func, *call.args, **call.keywords, config=config)

    def tune(self) -> None:
        with st.tuning():
            self.calls[0]()

    def first_of_family(self, family: str) -> str | None:
        """The cost model's favourite among a family's candidates, if it has any."""
        configs = self.explain().candidates
        return next((each for each in configs if self.explain(each).kernel == family), None)
