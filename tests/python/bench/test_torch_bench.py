"""The benchmark of whole models, and the worker processes that it runs in."""

import contextlib
import os
import time
from functools import partial

import pytest
import torch

from sateen.bench._model_contest import ModelContest
from sateen.bench._model_suites import Model, Venue
from sateen.bench._model_workers import Failure, take_turns
from sateen.bench._results import WrongResultError
from sateen.bench._timing import CpuTimer
from sateen.cli import main


def test_a_worker_that_fails_costs_only_its_own_results():
    tasks = {
        "raises": partial(map, int, ["1", "2", "three"]),
        "crashes": partial(map, os._exit, [3]),
        "hangs": partial(map, time.sleep, [0, 99]),
        "works": partial(iter, ["ready", "first", "second"]),
    }
    messages = {name: [] for name in tasks}
    for name, message in take_turns(tasks, ready_seconds=60, turn_seconds=1):
        messages[name].append(message)
    assert messages == {
        "raises": [1, 2, Failure("ValueError: invalid literal for int() with base 10: 'three'")],
        "crashes": [Failure("its process ended with status 3")],
        "hangs": [None, Failure("not done within 1 s")],
        "works": ["ready", "first", "second"],
    }


def test_a_worker_that_is_never_ready_is_given_up():
    turns = take_turns({"slow": partial(map, time.sleep, [99])}, ready_seconds=0.1, turn_seconds=1)
    assert list(turns) == [("slow", Failure("not ready within 0.1 s"))]


@torch.no_grad()
def test_a_model_is_checked_and_timed(monkeypatch):
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr(CpuTimer, "ROUNDS", 1)
    model, venue = Model("resnet-18", 1), Venue("cpu", "float32", "ONNX Runtime")
    contest = ModelContest(model, venue, contextlib.nullcontext, tune=False, autotune_peers=False)
    found = contest.measure()
    assert (found.shape, found.config, found.peer) == ("resnet-18,1", "21 of 21 layers", venue.peer)

    right = contest.runs["Sateen"]
    contest.runs["Sateen"] = lambda index: right(index) * 1.001
    with pytest.raises(WrongResultError, match="Sateen is wrong: element"):
        contest.measure()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["resnet"], "cpu has no suite"), (["--only", "gpt"], "'gpt'"), (["--timeout", "0"], "is 0")],
)
def test_bad_command_lines(arguments, cause, capsys):
    assert main(["bench-models", "--device", "cpu", *arguments]) == 2
    assert cause in capsys.readouterr().err
