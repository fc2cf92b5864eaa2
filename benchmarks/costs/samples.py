"""Shapes of the zoo, with the times of their candidates."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tqdm import tqdm

import sateen as st
from sateen import _core
from sateen.bench._contest import Contest, Run
from sateen.bench._problems import Conv, Linear, Matmul
from sateen.bench._runner import Options, contest_of
from sateen.bench._suites import Suite
from sateen.bench._timing import BriefGpuTimer, Timer, interleave
from sateen.bench._zoo_harvest import harvest
from sateen.bench._zoo_runner import compile_in_parallel
from sateen.bench._zoo_shapes import FIT, HALVES, Selection, Shape

# The cost model's favourites that are timed, besides the best of each family.
_FAVOURITES = 12
# A candidate that is estimated this many times slower than the best is not worth a measurement.
_HOPELESS = 6
_ROUNDS = 6
# Larger shapes take long, and only repeat what smaller ones say.
_MOST_FLOPS = {"cpu": 4e9, "cuda": 4e11}
_MOST_ELEMENTS = {"cpu": 8e6, "cuda": 6e7}
# In a model a layer's weight is not in the cache, so input sets of this many elements take turns.
_ROTATED_ELEMENTS = {"cpu": 16e6, "cuda": 64e6}
_MOST_SETS = 12
# Every fourth linear layer is also timed pruned on a GPU, to one of these.
_PATTERNS = ("2:4", "64:2:5", "64:2:8", "128:2:8")
_WIDE_LAYERS = (
    (352, 480),
    (480, 800),
    (704, 352),
    (416, 416),
    (1088, 576),
    (1440, 960),
    (832, 1120),
)
# Kinds of which the fit half has too few for a GPU's constants. No architecture has these sizes.
_MADE_UP: tuple[Shape, ...] = (
    *(
        replace(Conv.square(batch, wide, wide, size, 3, step), groups=wide // group, fused=False)
        for batch in (2, 24)
        for group, wide, size in ((8, 192, 40), (16, 96, 80), (16, 448, 20), (32, 640, 10))
        for step in (1, 2)
    ),
    *(
        replace(Conv.square(batch, channels, filters, size), fused=False)
        for batch in (2, 24)
        for channels, filters, size in ((16, 32, 160), (32, 48, 100), (48, 48, 40), (24, 64, 80))
    ),
    *(
        Matmul((batch, rows, k), (batch, k, n))
        for batch in (40, 400, 4000)
        for rows, k, n in ((36, 36, 32), (36, 32, 36), (81, 81, 32), (100, 48, 100), (25, 64, 25))
    ),
    *(
        replace(Conv.square(batch, channels, filters, size), fused=False)
        for batch, size in ((1, 20), (1, 36), (2, 44), (24, 10), (24, 20), (12, 44))
        for channels, filters in _WIDE_LAYERS
    ),
    *(
        Linear(tokens, 4 * k, n, bias=False)
        for tokens in (300, 900, 2400, 7000, 30000)
        for k, n in _WIDE_LAYERS
    ),
)


@dataclass
class Sample:
    suite: Suite
    shape: Shape
    half: str
    microseconds: dict[str, float] = field(default_factory=dict)  # by config

    def contest(self, input_sets: int) -> Contest:
        options = Options(neighbours=False, autotune_peers=False, tune=False, family=None)
        return contest_of(self.suite, self.shape, options, input_sets)

    def rankings(self, constants: Iterable[float]) -> list[list[tuple[str, float]]]:
        """For each product of the call, its configs and their estimates, the favourite first."""
        return _core.try_costs(list(constants), self._explain)

    def estimates(self, constants: Iterable[float]) -> dict[str, float]:
        (ranking,) = self.rankings(constants)
        return dict(ranking)

    def favourite(self, constants: Iterable[float]) -> str:
        return next(iter(self.estimates(constants)))

    @cached_property
    def _explain(self) -> Callable[[], object]:
        # These arrays never run: a filter's estimates depend on the forms in which it has run.
        call = self.contest(1).calls[0]
        return lambda: st.explain(call.func, *call.args, **call.keywords)


def choose(suite: Suite, count: int, constants: Sequence[float]) -> list[Sample]:
    """Up to `count` shapes of each half: those that are one product, with a choice to make."""
    shapes = {
        shape: origin
        for shape, origin in harvest().shapes().items()
        if shape.flops <= _MOST_FLOPS[suite.device]
        and shape.elements <= _MOST_ELEMENTS[suite.device]
    }
    samples = []
    for half in HALVES:
        chosen = list(Selection(half, sample=count).of(shapes))
        if suite.device == "cuda":
            layers = [each for each in chosen if isinstance(each, Linear)][::4]
            patterns = itertools.cycle(_PATTERNS)
            chosen += [replace(each, pattern=next(patterns)) for each in layers]
            chosen += _MADE_UP[:count] if half == FIT else ()
        for shape in chosen:
            sample = Sample(suite, shape, half)
            first, *others = sample.rankings(constants)
            if len(first) > 1 and not others:
                samples.append(sample)
    return samples


def measure(samples: Sequence[Sample], constants: Sequence[float]) -> None:
    """Times each shape whose favourite has no time yet, with all that were timed beside it."""
    work = [
        (each, list(dict.fromkeys([*each.microseconds, *_contenders(each.estimates(constants))])))
        for each in samples
        if each.favourite(constants) not in each.microseconds
    ]
    if work and work[0][0].suite.device == "cuda":
        compile_in_parallel(lambda job: _compile(*job), work)
    for sample, configs in tqdm(work, "timing", unit="shape", mininterval=2, leave=False):
        device = sample.suite.device
        sets = min(_MOST_SETS, 1 + int(_ROTATED_ELEMENTS[device] // sample.shape.elements))
        contest = sample.contest(sets)
        timer: Callable[[Run, int], Timer] = BriefGpuTimer if device == "cuda" else _RotatingTimer
        timers = {config: timer(contest.sateen((config,)), sets) for config in configs}
        sample.microseconds = interleave(timers, _ROUNDS)


def _contenders(estimates: dict[str, float]) -> list[str]:
    limit = _HOPELESS * next(iter(estimates.values()))
    hopeful = [config for config, estimate in estimates.items() if estimate <= limit]
    leaders = {config.partition(":")[0]: config for config in reversed(hopeful)}
    return [*hopeful[:_FAVOURITES], *leaders.values()]


def _compile(sample: Sample, configs: list[str]) -> None:
    contest = sample.contest(1)
    for config in configs:
        contest.sateen((config,))(0)


@dataclass(frozen=True)
class _RotatingTimer:
    """On the CPU: a call on each input set, by the wall clock."""

    run: Run
    input_sets: int

    def turn(self) -> float:
        self._seconds()  # a filter may have to be laid out again for this candidate
        return self._seconds() / self.input_sets

    def _seconds(self) -> float:
        start = time.perf_counter()
        for index in range(self.input_sets):
            self.run(index)
        return time.perf_counter() - start
