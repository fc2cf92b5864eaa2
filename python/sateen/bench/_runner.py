"""Checks and times a suite."""

from __future__ import annotations

import importlib.metadata
import platform
from pathlib import Path

import torch
from tqdm import tqdm

import sateen as st
from sateen.bench._contest import Contest
from sateen.bench._linear import Setting, linear_contest
from sateen.bench._results import Measurement, SuiteResult, WrongResultError
from sateen.bench._suites import Suite
from sateen.bench._timing import CpuTimer, GpuTimer, interleave

_SATEEN = "Sateen"


def run_suite(suite: Suite, *, neighbours: bool, autotune_peers: bool) -> SuiteResult:
    """Raises WrongResultError if a result of Sateen's is wrong."""
    timer = CpuTimer if suite.device == "cpu" else GpuTimer
    setting = Setting(suite.device, getattr(torch, suite.dtype), timer.INPUT_SETS, autotune_peers)
    problems = list(suite.problems)
    if neighbours:
        problems += [problem.neighbour() for problem in suite.problems]

    result = SuiteResult(suite.name, suite.dtype)
    with torch.no_grad(), tqdm(problems, desc=suite.name, unit="shape", leave=False) as progress:
        for index, problem in enumerate(progress):
            progress.set_postfix_str(str(problem))
            contest = linear_contest(problem, setting)
            try:
                times = _play(contest, timer, result.absent_peers)
            except WrongResultError as error:
                raise WrongResultError(f"{suite.name} {problem}: {error}") from None
            result.measurements.append(
                Measurement(
                    shape=str(problem),
                    neighbour=index >= len(suite.problems),
                    flops=problem.flops,
                    config=contest.config,
                    sateen_us=times.pop(_SATEEN),
                    peers_us=times,
                )
            )
    return result


def _play(
    contest: Contest, timer: type[CpuTimer | GpuTimer], absent: dict[str, str]
) -> dict[str, float]:
    """Times Sateen and every peer that is right; notes in `absent` why the others are missing."""
    timers = {_SATEEN: timer(contest.sateen)}
    for name, prepare in contest.peers.items():
        try:
            timers[name] = timer(prepare())
        except ModuleNotFoundError as error:
            absent[name] = f"{error.name} is not installed"
        except Exception as error:  # each library has exception types of its own
            absent[name] = f"{type(error).__name__}: {error}".splitlines()[0]

    for index in range(timer.INPUT_SETS):
        expected = contest.expected(index)
        for name in list(timers):
            try:
                expected.check(timers[name].results[index])
            except WrongResultError as error:
                if name == _SATEEN:
                    raise WrongResultError(f"{contest.config} is wrong: {error}") from None
                absent[name] = f"wrong result: {error}"
                del timers[name]
    if len(timers) == 1:
        raise st.DeviceError(f"no peer ran: {absent}")
    return interleave(timers, timer.ROUNDS)


def describe_machine(device: str) -> dict[str, str]:
    """What a reader needs to compare this run with another."""
    info = st.system_info()
    if device == "cuda":
        machine = {"device": torch.cuda.get_device_name(), "driver": info.driver}
    else:
        machine = {"device": f"{_processor()}, {info.instruction_set}, {info.threads} threads"}
    machine["sateen"] = info.version
    for package in ("torch", "numpy", "onnxruntime") if device == "cpu" else ("torch",):
        try:
            machine[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            machine[package] = "not installed"
    return machine


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.machine()
