"""What a run of the benchmark found."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np

_JSON_FORMAT = 1
_PERCENTILES = {"minimum": 0, "5%": 5, "25%": 25, "median": 50, "75%": 75, "95%": 95}
_WORST_SHAPES = 5
# A ratio below this is a loss, and not noise.
LEVEL = 0.95


class WrongResultError(Exception):
    """Sateen's result is wrong, so its time means nothing."""


def describe_error(error: Exception) -> str:
    """In one line."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{error.name} is not installed"
    kind = "" if isinstance(error, WrongResultError) else f"{type(error).__name__}: "
    return f"{kind}{error}".partition("\n")[0]


@dataclass(frozen=True)
class Origin:
    """What a shape of the zoo is, and where it was found."""

    half: str
    operation: str
    kind: str
    batches: list[int]
    architectures: list[str]

    def __str__(self) -> str:
        return f"{self.kind}: {', '.join(self.architectures)}"

    @property
    def group(self) -> str:
        return f"{self.half} {self.operation}"


@dataclass(frozen=True)
class Unmeasured:
    """A shape of the zoo that has no time."""

    shape: str
    origin: Origin
    why: str
    failed: bool  # or else it was not tried


@dataclass(frozen=True)
class Untuned:
    """The cost model's choice, timed beside the tuner's."""

    config: str
    sateen_us: float


@dataclass(frozen=True)
class Measurement:
    """Median times of one problem, in microseconds."""

    shape: str
    neighbour: bool
    flops: int
    config: str
    tuned: bool
    sateen_us: float
    peers_us: dict[str, float]
    untuned: Untuned | None
    pattern: str | None
    others_us: dict[str, float]  # listed for orientation, and not counted as peers
    origin: Origin | None = None

    @property
    def peer(self) -> str:
        """The fastest peer."""
        return min(self.peers_us, key=self.peers_us.__getitem__)

    @property
    def ratio(self) -> float:
        """Above 1, Sateen is faster than every peer."""
        return self.peers_us[self.peer] / self.sateen_us

    @property
    def tuning_gain(self) -> float:
        """The untuned time over the tuned; 1 outside a survey."""
        return 1.0 if self.untuned is None else self.untuned.sateen_us / self.sateen_us

    @property
    def untuned_ratio(self) -> float:
        return self.ratio / self.tuning_gain


@dataclass(frozen=True)
class Distribution:
    """A survey's ratios: their percentiles and geometric mean by name, and what tuning gains."""

    tuned: dict[str, float]
    untuned: dict[str, float]
    mean_untuned_over_tuned: float
    worst: list[Measurement]


@dataclass(frozen=True)
class Standing:
    """How some shapes of the zoo fare."""

    measured: list[Measurement]
    failed: int

    @property
    def level_share(self) -> float:
        """The share at `LEVEL` or more. A shape that failed counts as below."""
        level = sum(each.ratio >= LEVEL for each in self.measured)
        return level / (len(self.measured) + self.failed)


@dataclass
class SuiteResult:
    name: str
    dtype: str
    heading: str  # how to read the shapes
    forced_family: str | None
    sweep: bool
    crossover: bool
    measurements: list[Measurement] = field(default_factory=list)
    absent_peers: dict[str, str] = field(default_factory=dict)  # name -> why it did not run
    skipped: list[str] = field(default_factory=list)  # shapes that the forced family cannot run
    # Only the zoo has these.
    zoo: bool = False
    absent_architectures: dict[str, str] = field(default_factory=dict)  # name -> why
    unmeasured: list[Unmeasured] = field(default_factory=list)
    unreached: int = 0  # the shapes that were left when the run ended

    @property
    def missing_shapes(self) -> int:
        """How many have no time, for whatever reason."""
        return len(self.unmeasured) + len(self.skipped) + self.unreached

    def standing(self, group: str, kind: str | None = None) -> Standing:
        """Of one of the zoo's groups, or of one kind in it."""

        def belongs(origin: Origin | None) -> bool:
            return origin is not None and origin.group == group and kind in (None, origin.kind)

        return Standing(
            [each for each in self.measurements if belongs(each.origin)],
            sum(each.failed and belongs(each.origin) for each in self.unmeasured),
        )

    def kinds(self, group: str) -> dict[str, Standing]:
        """Those of one of the zoo's groups that have a time, the lowest mean first."""
        names = {each.origin.kind for each in self.standing(group).measured if each.origin}
        found = {kind: self.standing(group, kind) for kind in sorted(names)}
        return dict(sorted(found.items(), key=lambda item: mean_ratio(item[1].measured)))

    def groups(self) -> dict[str, list[Measurement]]:
        """The listed shapes and their neighbours, summed up separately for each pattern.

        In the zoo, the products and the convolutions of each half.
        """
        if self.zoo:
            names = {each.origin.group for each in self.measurements if each.origin}
            return {name: self.standing(name).measured for name in sorted(names, reverse=True)}
        by_pattern = not self.sweep and len({each.pattern for each in self.measurements}) > 1
        groups: dict[str, list[Measurement]] = {}
        for each in self.measurements:
            name = "neighbours" if each.neighbour else "listed"
            name += f" {each.pattern or 'dense'}" if by_pattern else ""
            groups.setdefault(name, []).append(each)
        return groups

    def distribution(self) -> Distribution | None:
        """None unless the suite is a survey."""
        rows = self.measurements
        if self.zoo or not any(each.untuned for each in rows):
            return None
        return Distribution(
            tuned=_spread([each.ratio for each in rows]),
            untuned=_spread([each.untuned_ratio for each in rows]),
            mean_untuned_over_tuned=statistics.fmean(each.tuning_gain for each in rows),
            worst=sorted(rows, key=lambda each: each.ratio)[:_WORST_SHAPES],
        )


@dataclass(frozen=True)
class Overhead:
    name: str
    value: float
    unit: str


@dataclass(frozen=True)
class AlgorithmError:
    """How far a convolution is from float64's, in the L2 norm and relative to it."""

    family: str
    config: str
    dtype: str
    relative_l2: float


@dataclass
class Results:
    machine: dict[str, str]
    suites: list[SuiteResult] = field(default_factory=list)
    overheads: list[Overhead] = field(default_factory=list)
    algorithm_errors: list[AlgorithmError] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # suite -> why it has no results

    def to_json(self) -> str:
        document = {
            "format": _JSON_FORMAT,
            "machine": self.machine,
            "suites": [_describe(suite) for suite in self.suites],
            "overheads": [asdict(overhead) for overhead in self.overheads],
            "algorithm_errors": [asdict(error) for error in self.algorithm_errors],
            "failed": self.failed,
        }
        return json.dumps(document, indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str) -> Results:
        """Raises ValueError unless `to_json` wrote the text."""
        try:
            document = json.loads(text)
            if document["format"] != _JSON_FORMAT:
                raise ValueError(f"its format is {document['format']}, not {_JSON_FORMAT}")
            return cls(
                dict(document["machine"]),
                [_read_suite(each) for each in document["suites"]],
                [Overhead(**each) for each in document["overheads"]],
                [AlgorithmError(**each) for each in document["algorithm_errors"]],
                dict(document["failed"]),
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"a field is missing or of the wrong type: {error}") from None


def mean_ratio(measurements: list[Measurement]) -> float:
    return statistics.geometric_mean(each.ratio for each in measurements)


def mean_untuned_ratio(measurements: list[Measurement]) -> float:
    return statistics.geometric_mean(each.untuned_ratio for each in measurements)


def mean_ratios_over_others(measurements: list[Measurement]) -> dict[str, float]:
    """For each contender that is no peer, if it ran every problem."""
    return {
        name: statistics.geometric_mean(
            each.others_us[name] / each.sateen_us for each in measurements
        )
        for name in measurements[0].others_us
        if all(name in each.others_us for each in measurements)
    }


def worst(measurements: list[Measurement]) -> Measurement:
    return min(measurements, key=lambda each: each.ratio)


def _spread(ratios: list[float]) -> dict[str, float]:
    found = {name: float(np.percentile(ratios, rank)) for name, rank in _PERCENTILES.items()}
    return found | {"maximum": max(ratios), "geometric_mean": statistics.geometric_mean(ratios)}


def _rows(measurements: list[Measurement]) -> list[dict[str, Any]]:
    return [{**asdict(each), "peer": each.peer, "ratio": each.ratio} for each in measurements]


def _stored(kind: Any, described: dict[str, Any]) -> dict[str, Any]:
    """Leaves out what `_describe` derives. Older files lack some fields that have a default."""
    return {each.name: described[each.name] for each in fields(kind) if each.name in described}


def _read_suite(described: dict[str, Any]) -> SuiteResult:
    stored = _stored(SuiteResult, described)
    stored["measurements"] = [_read_row(row) for row in stored["measurements"]]
    stored["unmeasured"] = [
        Unmeasured(**{**each, "origin": Origin(**each["origin"])})
        for each in stored.get("unmeasured", ())
    ]
    return SuiteResult(**stored)


def _read_row(row: dict[str, Any]) -> Measurement:
    stored = _stored(Measurement, row)
    stored["untuned"] = row["untuned"] and Untuned(**row["untuned"])
    stored["origin"] = row.get("origin") and Origin(**row["origin"])
    return Measurement(**stored)


def _describe(suite: SuiteResult) -> dict[str, Any]:
    found = suite.distribution()
    summary = {name: _summary(group) for name, group in suite.groups().items()}
    for name in summary if suite.zoo else ():
        kinds = {kind: _zoo_summary(each) for kind, each in suite.kinds(name).items()}
        summary[name] = {**_zoo_summary(suite.standing(name)), "kinds": kinds}
    return {
        **asdict(suite),
        "measurements": _rows(suite.measurements),
        "distribution": found and {**asdict(found), "worst": _rows(found.worst)},
        "summary": summary,
    }


def _summary(group: list[Measurement]) -> dict[str, Any]:
    return {
        "geometric_mean": mean_ratio(group),
        "geometric_mean_over_others": mean_ratios_over_others(group),
        "worst_shape": worst(group).shape,
        "worst_ratio": worst(group).ratio,
    }


def _zoo_summary(standing: Standing) -> dict[str, Any]:
    return {
        **_summary(standing.measured),
        "untuned_geometric_mean": mean_untuned_ratio(standing.measured),
        "measured": len(standing.measured),
        "failed": standing.failed,
        "level_share": standing.level_share,
    }
