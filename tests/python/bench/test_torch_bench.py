"""The benchmark of whole models, and the worker processes that it runs in."""

import contextlib
import json
import os
import select
import subprocess
import sys
import time
from functools import partial

import pytest
import torch
from functorch.compile import make_boxed_func
from torch._inductor import compile_fx

from sateen.bench import _generation_contest, _model_runner, _model_suites
from sateen.bench._model_architectures import _Bert, build, random_inputs
from sateen.bench._model_contest import ModelContest
from sateen.bench._model_peers import frozen_inductor
from sateen.bench._model_suites import Model, ModelSuite, Venue
from sateen.bench._model_workers import Failure, take_turns
from sateen.bench._results import Measurement, WrongResultError
from sateen.bench._timing import GpuWallTimer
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


def test_a_late_workers_compilers_end_with_it(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    compiler = (
        f"import time; f = open({str(fifo)!r}, 'w'); print(file=f, flush=True); time.sleep(99)"
    )
    task = partial(map, subprocess.call, [["true"], [sys.executable, "-c", compiler]])
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe:
        turns = take_turns({"late": task}, ready_seconds=60, turn_seconds=3)
        assert [message for _, message in turns] == [0, Failure("not done within 3 s")]
        assert pipe.read(1) == b"\n"
        select.select([pipe], [], [], 30)
        assert pipe.read(1) == b""  # the end of the file: nothing has it open any more


@pytest.mark.parametrize("command", ["bench", "bench-models"])
def test_a_model_that_fails_costs_only_its_own_row(command, monkeypatch, tmp_path, capsys):
    good, bad = Model("resnet-18", 1), Model("resnet-50", 1)
    venue = Venue("cpu", "float32", ("ONNX Runtime",))
    row = Measurement(str(good), False, 1, "", False, 1.0, {venue.peers[0]: 2.0}, None, None, {})
    messages = [((bad, venue), Failure("late")), ((good, venue), row)]
    monkeypatch.setattr(_model_suites, "MODEL_SUITES", [ModelSuite("models", venue, (bad, good))])
    monkeypatch.setattr(_model_runner, "take_turns", lambda tasks, **limits: messages)

    data, picture = tmp_path / "run.json", tmp_path / "run.svg"
    assert main([command, "models", "--device", "cpu", "--json", str(data)]) == 1
    assert "NOT MEASURED: resnet-50,1 (late)" in capsys.readouterr().out
    results = json.loads(data.read_text())
    assert [each["shape"] for each in results["suites"][0]["measurements"]] == ["resnet-18,1"]
    assert "late" in str(results["failed"])
    assert main(["bench", "--load", str(data), "--plot", str(picture)]) == 1
    assert "2.00  ONNX Runtime" in picture.read_text()


@torch.no_grad()
def test_bert_does_not_see_its_padding():
    ids, mask = random_inputs(Model("bert-base", 8, 32, masked=True), "cpu", torch.float32)
    lengths = mask.sum(1).tolist()
    assert (mask.dtype, max(lengths)) == (torch.int64, 32)
    assert len(set(lengths)) > 2
    bert = _Bert(64, 2).eval()
    for text, length, states in zip(ids, lengths, bert(ids, mask), strict=True):
        torch.testing.assert_close(states[:length], bert(text[None, :length])[0])


@pytest.mark.parametrize("architecture", ["efficientnet-b0", "convnext-tiny", "swin-tiny"])
@torch.no_grad()
def test_the_first_block_shows_in_the_result(architecture):
    """By ten times what the check of a float32 model allows."""
    model = Model(architecture, 1)
    (x,), network = random_inputs(model, "cpu", torch.float32), build(model, "cpu", torch.float32)
    right = network(x)
    next(each for each in network.features[1].parameters() if each.dim() in (2, 4)).neg_()
    assert (network(x) - right).abs().max() > 1e-3 * right.abs().max()


def test_the_wall_clock_waits_for_each_call_and_keeps_the_result(monkeypatch):
    events, reused = [], torch.zeros(1)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: events.append("wait"))
    timer = GpuWallTimer(lambda _: events.append("call") or reused.add_(1), 1)
    events.clear()
    timer.turn()
    assert events == ["call", "wait"] * (int(reused) - 1)
    assert timer.results[0] == 1 < reused


@torch.no_grad()
def test_the_compiled_peer_is_frozen_asks_for_cuda_graphs_and_starts_alone(monkeypatch):
    """All of torch.compile runs but Inductor's code generation."""
    events = []

    def generate(graph, examples, *, cudagraphs, **_):
        events.append(f"{len(examples)} inputs, CUDA graphs {bool(cudagraphs)}")
        return make_boxed_func(lambda *inputs: events.append("call") or graph(*inputs))

    @contextlib.contextmanager
    def alone():
        events.append("lock")
        yield
        events.append("unlock")

    without_code = partial(compile_fx.compile_fx, inner_compile=generate)
    monkeypatch.setattr(compile_fx, "compile_fx", without_code)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # restores it afterwards
    inputs = random_inputs(Model("bert-base", 2, 16, masked=True), "cpu", torch.float32)
    bert = _Bert(64, 1).eval()
    right = bert(*inputs)
    torch.testing.assert_close(frozen_inductor(bert, inputs, alone, autotune=False)(0), right)
    assert events == ["2 inputs, CUDA graphs True", "lock", "call", "unlock", "call"]


@pytest.mark.gpu
@torch.no_grad()
def test_both_contenders_replay_cuda_graphs(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # restores it afterwards
    model, venue = Model("resnet-18", 1), Venue("cuda", "bfloat16", ("torch.compile",))
    contest = ModelContest(model, venue, contextlib.nullcontext, tune=False, autotune_peers=False)
    assert contest.measure().config == "21 of 21 layers"


@torch.no_grad()
def test_a_model_is_checked_and_timed():
    pytest.importorskip("onnxruntime")
    model, venue = Model("resnet-18", 1), Venue("cpu", "float32", ("ONNX Runtime",))
    contest = ModelContest(model, venue, contextlib.nullcontext, tune=False, autotune_peers=False)
    found = contest.measure()
    assert (found.shape, found.config, found.peer) == (
        "resnet-18,1",
        "21 of 21 layers",
        *venue.peers,
    )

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


@pytest.mark.parametrize("engine", [False, True])
@torch.no_grad()
def test_generated_tokens_are_checked_and_timed(engine, monkeypatch):
    monkeypatch.setitem(_generation_contest._SHAPES, "small", (96, 32, 64, 1, 4, 2))
    model, venue = Model("small", 1, 6, new_tokens=3), Venue("cpu", "float32", ("eager",), engine)
    contest = _generation_contest.GenerationContest(model, venue)
    assert contest.measure().ratio > 0
    right = contest.runs["Sateen"]
    contest.runs["Sateen"] = lambda _: -right(0) if engine else (right(0) + torch.arange(9)) % 96
    with pytest.raises(WrongResultError, match="Sateen is wrong"):
        contest.measure()
