"""One problem, ready to be checked and timed: the contenders and the right answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from sateen.bench._results import WrongResultError

# Computes the result for the input set with the given index.
Run = Callable[[int], torch.Tensor]


@dataclass(frozen=True)
class Expected:
    """The float64 result, and how far each element may be from it."""

    value: torch.Tensor
    bound: torch.Tensor

    def check(self, result: torch.Tensor) -> None:
        """Raises WrongResultError, naming the worst element, unless all are within their bound."""
        if result.shape != self.value.shape:
            raise WrongResultError(f"shape {list(result.shape)}, not {list(self.value.shape)}")
        excess = ((result - self.value).abs() - self.bound).nan_to_num(nan=torch.inf)
        if excess.max() > 0:
            at = tuple(int(i) for i in torch.unravel_index(excess.argmax(), excess.shape))
            raise WrongResultError(
                f"element {list(at)} is {result[at]:.7g}, "
                f"not {self.value[at]:.7g} within {self.bound[at]:.2g}"
            )


@dataclass(frozen=True)
class Contest:
    sateen: Run
    config: str
    # Peers are set up on demand, so that one that is missing or broken costs only its own entry.
    peers: dict[str, Callable[[], Run]]
    expected: Callable[[int], Expected]
