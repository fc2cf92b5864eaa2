"""What a run of the benchmark found."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from typing import Any

_JSON_FORMAT = 1


class WrongResultError(Exception):
    """Sateen's result is wrong, so its time means nothing."""


@dataclass(frozen=True)
class Measurement:
    """Median times of one problem, in microseconds."""

    shape: str
    neighbour: bool
    flops: int
    config: str
    sateen_us: float
    peers_us: dict[str, float]

    @property
    def peer(self) -> str:
        """The fastest peer."""
        return min(self.peers_us, key=self.peers_us.__getitem__)

    @property
    def ratio(self) -> float:
        """Above 1, Sateen is faster than every peer."""
        return self.peers_us[self.peer] / self.sateen_us


@dataclass
class SuiteResult:
    name: str
    dtype: str
    measurements: list[Measurement] = field(default_factory=list)
    absent_peers: dict[str, str] = field(default_factory=dict)  # name -> why it did not run

    def groups(self) -> dict[str, list[Measurement]]:
        """The listed shapes and their neighbours, which are summed up separately."""
        groups: dict[str, list[Measurement]] = {}
        for each in self.measurements:
            groups.setdefault("neighbours" if each.neighbour else "listed", []).append(each)
        return groups


@dataclass(frozen=True)
class Overhead:
    name: str
    value: float
    unit: str


@dataclass
class Results:
    machine: dict[str, str]
    suites: list[SuiteResult] = field(default_factory=list)
    overheads: list[Overhead] = field(default_factory=list)

    def to_json(self) -> str:
        document = {
            "format": _JSON_FORMAT,
            "machine": self.machine,
            "suites": [_describe(suite) for suite in self.suites],
            "overheads": [asdict(overhead) for overhead in self.overheads],
        }
        return json.dumps(document, indent=2) + "\n"


def mean_ratio(measurements: list[Measurement]) -> float:
    return statistics.geometric_mean(each.ratio for each in measurements)


def worst(measurements: list[Measurement]) -> Measurement:
    return min(measurements, key=lambda each: each.ratio)


def _describe(suite: SuiteResult) -> dict[str, Any]:
    return {
        **asdict(suite),
        "measurements": [
            {**asdict(each), "peer": each.peer, "ratio": each.ratio} for each in suite.measurements
        ],
        "summary": {
            name: {
                "geometric_mean": mean_ratio(group),
                "worst_shape": worst(group).shape,
                "worst_ratio": worst(group).ratio,
            }
            for name, group in suite.groups().items()
        },
    }
