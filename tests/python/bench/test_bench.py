"""The benchmark's checks, method and output, on tiny problems."""

import json
import math
import os
import sys

import pytest
import torch

import sateen as st
from sateen.bench import _suites, _timing
from sateen.bench._contest import Expected
from sateen.bench._problems import Linear, Matmul
from sateen.bench._results import Results, WrongResultError
from sateen.bench._suites import SUITES, Suite
from sateen.cli import main


@pytest.fixture
def tiny(monkeypatch):
    problems = {
        "dense": (Linear(24, 64, 128),),
        "fused": (Linear(24, 64, 128, fused=True),),
        "batched": (Matmul((3, 1, 24, 64), (1, 2, 64, 8)),),
        "random": (Linear(24, 64, 128), Linear(23, 64, 128)),
    }
    suites = [
        Suite(name, device, dtype, problems[name], survey=name == "random")
        for name in problems
        for device, dtype in (("cpu", "float32"), ("cuda", "bfloat16"))
    ]
    monkeypatch.setattr(_suites, "SUITES", suites)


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


def bench(tmp_path, *arguments):
    """Runs one suite and returns its part of the JSON."""
    assert main(["bench", *arguments, "--json", str(tmp_path / "run.json")]) == 0
    (suite,) = json.loads((tmp_path / "run.json").read_text())["suites"]
    return suite


@pytest.mark.usefixtures("tiny")
def test_batched_suite_with_a_forced_family(device, tmp_path):
    x = torch.ones(3, 1, 24, 64).to(device, torch.float32 if device == "cpu" else torch.bfloat16)
    family = "mma" if device == "cuda" else st.explain(st.matmul, x, x.mT).kernel
    suite = bench(tmp_path, "batched", "--device", device, "--family", family)
    (row,) = suite["measurements"]
    assert (row["shape"], row["flops"]) == ("[3,1,24,64]@[1,2,64,8]", 2 * 6 * 24 * 64 * 8)
    assert row["config"].startswith(family)
    assert "torch.matmul" in row["peers_us"]


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(("suite", "message"), [("batched", "no shape has"), ("random", "drop --")])
def test_a_family_that_cannot_be_forced(suite, message, capsys):
    assert main(["bench", suite, "--device", "cpu", "--family", "wgmma"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.parametrize("fused", [False, True])
def test_mma_sync_meets_triton(fused, monkeypatch, tmp_path):
    problems = (Linear(197, 192, 320, fused=fused),)
    suite = Suite("mma", "cuda", "bfloat16", problems, family="mma")
    monkeypatch.setattr(_suites, "SUITES", [suite])
    found = bench(tmp_path, "mma", "--device", "cuda")
    assert not found["absent_peers"]
    (row,) = found["measurements"]
    assert row["config"].startswith("mma")
    assert row["peer"] == "Triton mma.sync"


@pytest.mark.usefixtures("tiny")
def test_tuning_leaves_the_users_store_alone(tmp_path, monkeypatch):
    store = tmp_path / "mine.json"
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(store))
    assert bench(tmp_path, "batched", "--device", "cpu", "--tune")["measurements"][0]["tuned"]
    assert not store.exists()
    assert os.environ["SATEEN_TUNING_FILE"] == str(store)


@pytest.mark.usefixtures("tiny")
def test_a_survey_reports_its_distribution(tmp_path, capsys):
    suite = bench(tmp_path, "random", "--device", "cpu", "--plot", str(tmp_path / "run.png"))
    rows, found = suite["measurements"], suite["distribution"]
    gains = [row["untuned"]["sateen_us"] / row["sateen_us"] for row in rows]
    untuned = [row["ratio"] / gain for row, gain in zip(rows, gains, strict=True)]
    assert found["worst"] == sorted(rows, key=lambda row: row["ratio"])
    assert found["tuned"]["minimum"] == found["worst"][0]["ratio"]
    assert found["untuned"]["geometric_mean"] == pytest.approx(math.sqrt(math.prod(untuned)))
    assert found["mean_untuned_over_tuned"] == pytest.approx(sum(gains) / 2)
    assert not any(name.startswith("Sateen") for row in rows for name in row["peers_us"])
    assert f"mean {found['mean_untuned_over_tuned']:.3f}" in capsys.readouterr().out
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("tiny")
def test_a_saved_run_is_shown_and_plotted_again(tmp_path, capsys):
    data, picture = tmp_path / "run.json", tmp_path / "run.png"
    assert main(["bench", "random", "overheads", "--device", "cpu", "--json", str(data)]) == 0
    tables = capsys.readouterr().out
    assert Results.from_json(data.read_text()).to_json() == data.read_text()
    assert main(["bench", "--load", str(data), "--plot", str(picture)]) == 0
    assert capsys.readouterr().out == tables
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("content", [None, b"\x89PNG", b"[]", b'{"format": 1}', b'{"format": 2}'])
def test_only_saved_results_are_loaded(content, tmp_path, capsys):
    if content is not None:
        (tmp_path / "run.json").write_bytes(content)
    assert main(["bench", "--load", str(tmp_path / "run.json")]) == 2
    assert "cannot read" in capsys.readouterr().err


def test_the_random_suite_spans_every_scale_and_runs_only_when_named():
    (suite,) = _suites.select(["random"], "cuda")
    assert len(suite.problems) == 100
    assert all(each.k % 8 == each.n % 8 == 0 for each in suite.problems[::2])
    sides = [side for each in suite.problems for side in (each.tokens, each.k, each.n)]
    assert min(sides) == 1
    assert 8192 < max(sides) <= 16384
    assert "random" not in _suites.suite_names("cuda", surveys=False)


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


def listed(kind):
    suites = (suite for suite in SUITES if not suite.survey)
    return [problem for suite in suites for problem in suite.problems if isinstance(problem, kind)]


def test_neighbours_are_near_but_different():
    for problem in listed(Linear):
        near = problem.neighbour()
        assert near == problem.neighbour()
        for size in ("tokens", "k", "n"):
            assert 0 < abs(getattr(near, size) / getattr(problem, size) - 1) <= 1


def test_batched_neighbours_broadcast_alike():
    for problem in listed(Matmul):
        near = problem.neighbour()
        assert near != problem
        assert near.a[-1] == near.b[-2]
        for size, moved in zip(problem.a + problem.b, near.a + near.b, strict=True):
            assert (size == 1) == (moved == 1)
            assert abs(moved / size - 1) <= 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dence"], "choose from dense"),
        (["--json", "absent/run.json"], "cannot write"),
        (["--json", "."], "not a regular file"),
        (["--plot", "run.txt"], ".png"),
        (["--plot", "run.png", "--json", "run.png"], "same file"),
        (["overheads", "--plot", "run.png"], "nothing to plot"),
        (["--load", "run.json"], "no option but --plot"),
    ],
)
def test_refused_before_the_run(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "--device", "cpu", *arguments]) == 2
    out, err = capsys.readouterr()
    assert message in err
    assert not out
