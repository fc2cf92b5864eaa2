"""Runs suites of whole models: all compile at once, and then each is timed alone."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sateen.bench._model_suites import Model, ModelSuite, Venue
from sateen.bench._model_workers import Failure, Task, take_turns
from sateen.bench._results import Measurement, SuiteResult

# Timing takes a few seconds, or a minute if the CPU generates text.
_TURN_SECONDS = 120
# Inductor's compiling processes, for each model. In all they may outnumber the cores this often,
# so that the slowest models take over the cores of those that are done.
_MAX_COMPILE_THREADS = 4


@dataclass(frozen=True)
class ModelOptions:
    tune: bool = False
    autotune_peers: bool = False
    profile: bool = False
    compile_seconds: float = 1800


def run_model_suites(
    suites: Sequence[ModelSuite], options: ModelOptions
) -> tuple[list[SuiteResult], dict[str, str]]:
    """Prints each time as it comes. Also returns what went wrong, by model."""
    cases = dict.fromkeys((model, suite.venue) for suite in suites for model in suite.models)
    cores = len(os.sched_getaffinity(0)) / len(cases)
    measured: dict[tuple[Model, Venue], Measurement] = {}
    failed: dict[str, str] = {}
    start = time.monotonic()
    with tempfile.NamedTemporaryFile(prefix="sateen-bench-") as lock:
        tasks: dict[tuple[Model, Venue], Task] = {
            case: partial(_compete, *case, options, cores, lock.name) for case in cases
        }
        for case, message in take_turns(
            tasks, ready_seconds=options.compile_seconds, turn_seconds=_TURN_SECONDS
        ):
            if isinstance(message, Measurement):
                measured[case] = message
                message = _summary(message)
            elif isinstance(message, Failure):
                failed[str(case[0])] = message.reason
                message = f"FAILED: {message.reason}"
            elapsed = time.monotonic() - start
            print(f"[{elapsed:4.0f} s] {case[0]}: {message}", file=sys.stderr, flush=True)

    results = []
    for suite in suites:
        result = SuiteResult(suite.name, suite.venue.dtype, Model.HEADING, None, False, False)
        for model in suite.models:
            if (model, suite.venue) in measured:
                result.measurements.append(measured[model, suite.venue])
            else:
                result.absent_peers[str(model)] = failed[str(model)]
        results.append(result)
    return results, failed


def _summary(found: Measurement) -> str:
    times = {"Sateen": found.sateen_us} | found.peers_us | found.others_us
    listed = ", ".join(f"{name} {us:.1f} us" for name, us in times.items())
    return f"{listed}, ratio {found.ratio:.2f}; {found.config}"


def _compete(
    model: Model, venue: Venue, options: ModelOptions, cores: float, lock: str
) -> Iterator[object]:
    """The task of one worker, whose share of the machine is `cores`."""
    threads, compilers = max(1, int(cores)), max(1, int(min(cores, 1) * _MAX_COMPILE_THREADS))
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = str(compilers)
    import torch

    import sateen as st
    from sateen.bench._model_contest import ModelContest

    if venue.device != "cpu":
        torch.set_num_threads(threads)
        st.set_num_threads(threads)
    torch.set_grad_enabled(False)
    alone = partial(_holding, lock)
    contest: ModelContest | GenerationContest
    if model.new_tokens:
        from sateen.bench._generation_contest import GenerationContest

        contest = GenerationContest(model, venue)
    else:
        contest = ModelContest(
            model, venue, alone, tune=options.tune, autotune_peers=options.autotune_peers
        )
    yield "compiled"
    yield contest.measure()
    if options.profile:
        yield "\n".join(("profile", *contest.profile()))


@contextlib.contextmanager
def _holding(path: str) -> Iterator[None]:
    """A lock on a file, which the system frees if its holder is killed."""
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
