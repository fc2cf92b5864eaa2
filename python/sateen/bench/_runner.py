"""Checks and times a suite."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from tqdm import tqdm

import sateen as st
from sateen.bench._attention import attention_contest
from sateen.bench._contest import Configs, Contest, Setting
from sateen.bench._conv import conv_contest
from sateen.bench._linear import linear_contest
from sateen.bench._matmul import matmul_contest
from sateen.bench._mlp import mlp_contest
from sateen.bench._model_runner import ModelOptions, run_model_suites
from sateen.bench._model_suites import ModelSuite
from sateen.bench._problems import Attention, Conv, Linear, Mlp, Problem, Quantized
from sateen.bench._quantized import quantized_contest
from sateen.bench._quantized_gpu import quantized_gpu_contest
from sateen.bench._results import (
    Measurement,
    Origin,
    SuiteResult,
    Untuned,
    WrongResultError,
    describe_error,
)
from sateen.bench._suites import Suite
from sateen.bench._timing import (
    BriefCpuTimer,
    BriefGpuTimer,
    CpuTimer,
    GpuTimer,
    interleave,
    rounds_within,
)

_SATEEN = "Sateen"
_UNTUNED = "Sateen untuned"

# cuBLAS adds the parts of a split K in 16 bits. That is its fastest setting, so it is still timed.
_PEER_SLACK = 8

_BRIEF_SECONDS = 0.2
_CROSSOVER_SECONDS = 0.06
# Surveys, attention and quantised layers take no more input sets than fill this in the suite's
# type. Even in 4 bits, that is several times any GPU's L2 cache.
_INPUT_BYTES = 1 << 30
# For a sweep and other large shapes: each of these overflows the L2 cache by itself.
_LARGE_INPUT_SETS = 3
# The zoo has many shapes, and this is still more than twice any GPU's L2 cache.
_ZOO_INPUT_BYTES = 1 << 28


@dataclass(frozen=True)
class Options:
    neighbours: bool
    autotune_peers: bool
    tune: bool
    family: str | None


@contextlib.contextmanager
def empty_tuning_store() -> Iterator[None]:
    """Keeps the user's tuning store from affecting a run, and from being changed by it."""
    variable = "SATEEN_TUNING_FILE"
    before = os.environ.get(variable)
    with tempfile.TemporaryDirectory(prefix="sateen-bench-") as folder:
        os.environ[variable] = os.path.join(folder, "tuning.json")
        try:
            yield
        finally:
            if before is None:
                del os.environ[variable]
            else:
                os.environ[variable] = before


def run_suite(suite: Suite | ModelSuite, options: Options) -> SuiteResult:
    """Raises WrongResultError if a result of Sateen's is wrong; a model is listed as absent."""
    if isinstance(suite, ModelSuite):
        if options.family is not None:
            raise ValueError("a whole model cannot be held to one family; drop --family")
        (result,), _ = run_model_suites([suite], ModelOptions(options.tune, options.autotune_peers))
        return result
    options = replace(options, family=options.family or suite.family)
    problems = [(problem, False) for problem in suite.problems]
    if options.neighbours and not suite.brief:
        problems += [(problem.neighbour(), True) for problem in suite.problems]

    result = SuiteResult(
        suite.name,
        suite.dtype,
        suite.problems[0].HEADING,
        options.family,
        suite.sweep,
        suite.crossover,
    )
    with tqdm(problems, desc=suite.name, unit="shape", leave=False) as progress:
        for problem, neighbour in progress:
            progress.set_postfix_str(str(problem))
            try:
                measure(suite, problem, options, result, neighbour=neighbour)
            except WrongResultError as error:
                raise WrongResultError(f"{problem}: {error}") from None
    return result


@torch.no_grad()
def measure(
    suite: Suite,
    problem: Problem,
    options: Options,
    result: SuiteResult,
    *,
    neighbour: bool = False,
    origin: Origin | None = None,
) -> None:
    """Adds one problem to `result`."""
    contest = contest_of(suite, problem, options, _input_sets(suite, problem))
    configs: dict[str, Configs] = {_SATEEN: None}
    if options.family is not None:
        configs[_SATEEN] = contest.first_of_family(options.family)
        if configs[_SATEEN] is None:
            result.skipped.append(str(problem))
            return
    favourite = contest.explain()[0].candidates[0]
    if suite.survey:
        configs[_UNTUNED] = (favourite,)
    if suite.survey or options.tune:
        contest.tune()

    absent: dict[str, str] = {}
    times = _play(suite, contest, configs, absent)
    for name, why in absent.items():
        varies = contest.peers_vary or (suite.zoo and not why.endswith("is not installed"))
        result.absent_peers[f"{name} at {problem}" if varies else name] = why
    result.measurements.append(
        Measurement(
            shape=str(problem),
            neighbour=neighbour,
            flops=problem.flops,
            config=contest.describe(configs[_SATEEN]),
            tuned=all(plan.tuned for plan in contest.explain(configs[_SATEEN])),
            sateen_us=times[_SATEEN],
            peers_us={name: us for name, us in times.items() if name in contest.peers},
            untuned=Untuned(favourite, times[_UNTUNED]) if suite.survey else None,
            pattern=problem.pattern,
            others_us={name: us for name, us in times.items() if name in contest.others},
            origin=origin,
        )
    )


def _timer(suite: Suite) -> type[CpuTimer | GpuTimer]:
    if suite.zoo:
        return BriefCpuTimer if suite.device == "cpu" else BriefGpuTimer
    return CpuTimer if suite.device == "cpu" else GpuTimer


def _input_sets(suite: Suite, problem: Problem) -> int:
    input_sets = _timer(suite).INPUT_SETS
    if suite.zoo or suite.survey or isinstance(problem, Attention | Quantized):
        size: int = problem.elements * getattr(torch, suite.dtype).itemsize
        return min(input_sets, 1 + (_ZOO_INPUT_BYTES if suite.zoo else _INPUT_BYTES) // size)
    return min(input_sets, _LARGE_INPUT_SETS) if suite.sweep or suite.large else input_sets


def contest_of(suite: Suite, problem: Problem, options: Options, input_sets: int) -> Contest:
    dtype = getattr(torch, suite.dtype)
    setting = Setting(suite.device, dtype, input_sets, autotune_peers=options.autotune_peers)
    if isinstance(problem, Mlp):
        return mlp_contest(problem, setting)
    if isinstance(problem, Quantized):
        on_cpu = suite.device == "cpu"
        return (quantized_contest if on_cpu else quantized_gpu_contest)(problem, setting)
    if isinstance(problem, Linear):
        return linear_contest(problem, setting, against_triton=suite.family == "mma")
    if isinstance(problem, Conv):
        return conv_contest(problem, setting)
    if isinstance(problem, Attention):
        return attention_contest(problem, setting)
    return matmul_contest(problem, setting)


def _play(
    suite: Suite, contest: Contest, configs: dict[str, Configs], absent: dict[str, str]
) -> dict[str, float]:
    """Times our `configs` and every peer that is right; notes in `absent` why others are not."""
    timer, input_sets = _timer(suite), len(contest.calls)
    timers = {name: timer(contest.sateen(config), input_sets) for name, config in configs.items()}
    for name, prepare in (contest.peers | contest.others).items():
        try:
            timers[name] = timer(prepare(), input_sets)
        except Exception as error:  # each library has exception types of its own
            absent[name] = describe_error(error)

    for index in range(1 if suite.zoo else input_sets):
        expected = contest.expected(index)
        of_rivals = contest.expected_of_rivals(index) if contest.expected_of_rivals else expected
        for name in list(timers):
            right, slack = (expected, 1) if name in configs else (of_rivals, _PEER_SLACK)
            try:
                right.check(timers[name].results[index], slack)
            except WrongResultError as error:
                if name in configs:
                    config = contest.describe(configs[name])
                    raise WrongResultError(f"{config} is wrong: {error}") from None
                if name in contest.variants:
                    raise WrongResultError(f"{name} is wrong: {error}") from None
                absent[name] = f"wrong result: {error}"
                del timers[name]
    if timers.keys().isdisjoint(contest.peers):
        raise st.DeviceError(f"no peer ran: {absent}")
    seconds = _CROSSOVER_SECONDS if suite.crossover else _BRIEF_SECONDS
    rounds = rounds_within(timers, seconds) if suite.brief and not suite.zoo else timer.ROUNDS
    return interleave(timers, rounds)
