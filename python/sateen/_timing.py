"""Times rivals in turn."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol


class Timer(Protocol):
    def turn(self) -> float:
        """Warms up, then returns the seconds that one call takes."""


def interleave(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """Each contender's median, in microseconds.

    Chips throttle as they heat up, so the order is rotated every round, and reversed after every
    full rotation: nobody always goes first, or always follows the same rival.
    """
    order = list(timers)
    seconds: dict[str, list[float]] = {name: [] for name in order}
    for played in range(1, rounds + 1):
        for name in order:
            seconds[name].append(timers[name].turn())
        order.append(order.pop(0))
        if played % len(order) == 0:
            order.reverse()
    return {name: statistics.median(turns) * 1e6 for name, turns in seconds.items()}


def median_seconds(call: Callable[[], object], duration: float) -> float:
    """The median time of `call`, repeated for `duration` seconds and at least once."""
    samples = []
    end = time.perf_counter() + duration
    while True:
        start = time.perf_counter()
        call()
        now = time.perf_counter()
        samples.append(now - start)
        if now >= end:
            return statistics.median(samples)


@dataclass(frozen=True)
class CallTimer:
    """The latency of one call, host time included."""

    call: Callable[[], object]
    wait: Callable[[], object] | None = None
    """For the device to finish."""

    def turn(self) -> float:
        self._finish_call()
        return median_seconds(self._finish_call, 0.05)

    def _finish_call(self) -> None:
        self.call()
        if self.wait is not None:
            self.wait()
