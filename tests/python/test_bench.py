"""The benchmark's checks, method and output, on tiny problems."""

import json
import math
import sys

import pytest
import torch

import sateen as st
from sateen.bench import _suites, _timing
from sateen.bench._contest import Expected
from sateen.bench._results import WrongResultError
from sateen.bench._suites import SUITES, Linear, Suite
from sateen.cli import main


@pytest.fixture
def tiny(monkeypatch):
    suites = [
        Suite(name, device, dtype, (Linear(24, 64, 128, fused=name == "fused"),))
        for name in ("dense", "fused")
        for device, dtype in (("cpu", "float32"), ("cuda", "bfloat16"))
    ]
    monkeypatch.setattr(_suites, "SUITES", suites)
    monkeypatch.setattr(_timing.CpuTimer, "ROUNDS", 1)


@pytest.mark.usefixtures("tiny")
def test_table_json_and_plot(device, tmp_path, capsys):
    data, picture = tmp_path / "run.json", tmp_path / "run.png"
    options = ["--device", device, "--neighbours", "--json", str(data), "--plot", str(picture)]
    assert main(["bench", "dense", "fused", *options]) == 0

    table = capsys.readouterr().out
    assert "wrong result" not in table
    suites = json.loads(data.read_text())["suites"]
    assert [suite["name"] for suite in suites] == ["dense", "fused"]
    for suite in suites:
        listed, neighbour = suite["measurements"]
        assert (listed["shape"], neighbour["neighbour"]) == ("24,64,128", True)
        assert listed["ratio"] == min(listed["peers_us"].values()) / listed["sateen_us"]
        assert suite["summary"]["listed"]["geometric_mean"] == pytest.approx(listed["ratio"])
        assert listed["config"] in table
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert sorted(tmp_path.iterdir()) == [data, picture]


def test_overheads(device, tmp_path):
    assert main(["bench", "overheads", "--device", device, "--json", f"{tmp_path}/run.json"]) == 0
    overheads = json.loads((tmp_path / "run.json").read_text())["overheads"]
    assert len(overheads) == (6 if device == "cuda" else 3)
    assert all(each["value"] > 0 for each in overheads)


@pytest.mark.usefixtures("tiny")
def test_missing_peer_is_reported(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["bench", "dense", "--device", "cpu"]) == 0
    assert "NOT MEASURED: ONNX Runtime (onnxruntime is not installed)" in capsys.readouterr().out


@pytest.mark.usefixtures("tiny")
def test_wrong_result_is_not_timed(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(st, "gelu", st.relu)
    earlier = tmp_path / "run.json"
    earlier.write_text("kept")
    assert main(["bench", "fused", "--device", "cpu", "--json", str(earlier)]) == 1
    assert "is wrong: element" in capsys.readouterr().err
    assert earlier.read_text() == "kept"


@pytest.mark.parametrize("value", [0.2, math.nan, math.inf])
def test_check_finds_one_wrong_element(value):
    result = torch.zeros(3, 4)
    expected = Expected(result.double(), torch.full((3, 4), 0.1))
    expected.check(result)
    result[2, 1] = value
    with pytest.raises(WrongResultError, match=r"element \[2, 1\]"):
        expected.check(result)


def test_contenders_take_every_place_in_turn():
    played = []

    class Timer:
        def __init__(self, name):
            self.name = name

        def turn(self):
            played.append(self.name)
            return 1.0 if len(played) == 1 else 2e-6

    times = _timing.interleave({name: Timer(name) for name in "abc"}, rounds=6)
    assert times == dict.fromkeys("abc", 2.0)
    assert len({tuple(played[i : i + 3]) for i in range(0, 18, 3)}) == 6


def test_neighbours_are_near_but_different():
    for problem in (problem for suite in SUITES for problem in suite.problems):
        near = problem.neighbour()
        assert near == problem.neighbour()
        for size in ("tokens", "k", "n"):
            assert 0 < abs(getattr(near, size) / getattr(problem, size) - 1) <= 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dence"], "choose from dense"),
        (["--json", "absent/run.json"], "cannot write"),
        (["--json", "."], "not a regular file"),
        (["--plot", "run.txt"], ".png"),
        (["--plot", "run.png", "--json", "run.png"], "same file"),
        (["overheads", "--plot", "run.png"], "nothing to plot"),
    ],
)
def test_refused_before_the_run(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "--device", "cpu", *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
