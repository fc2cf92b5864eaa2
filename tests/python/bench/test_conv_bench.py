"""The benchmark's convolution suites, on tiny problems."""

import json
import sys

import pytest

from sateen.bench import _suites
from sateen.bench._problems import Conv, Crossover
from sateen.bench._suites import Suite
from sateen.cli import main
from test_bench import bench, listed


@pytest.fixture
def tiny(monkeypatch):
    layer, stem = Conv.square(2, 64, 32, 9), Conv.square(1, 3, 16, 20, taps=7, stride=2)
    suites = [
        Suite("conv", "cpu", "float32", (layer, stem)),
        Suite("conv", "cuda", "bfloat16", (layer,)),
    ]
    suites += [
        Suite("conv-crossover", device, dtype, (Crossover.square(1, 64, 32, 9),))
        for device in ("cpu", "cuda")
        for dtype in ("float32", "bfloat16")
    ]
    monkeypatch.setattr(_suites, "SUITES", suites)


@pytest.mark.usefixtures("tiny")
def test_every_peer_runs_and_ncnn_has_its_own_ratio(device, tmp_path, capsys):
    suite = bench(tmp_path, "conv", "--device", device)
    row = suite["measurements"][0]
    assert (row["shape"], row["flops"]) == ("2,64,32@9 3x3", 2 * 2 * 64 * 32 * 81 * 9)
    if device == "cuda":
        assert {"cuDNN NHWC", "cuDNN NCHW"} <= set(row["peers_us"])
        return
    assert not suite["absent_peers"]
    assert set(row["peers_us"]) == {"ONNX Runtime", "oneDNN packed"}
    first, second = (
        each["others_us"]["ncnn"] / each["sateen_us"] for each in suite["measurements"]
    )
    ratio = suite["summary"]["listed"]["geometric_mean_over_others"]["ncnn"]
    assert ratio == pytest.approx((first * second) ** 0.5)
    assert f"over ncnn: geometric mean {ratio:.3f}" in capsys.readouterr().out


@pytest.mark.usefixtures("tiny")
def test_tuning_goes_on_without_ncnn(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    suite = bench(tmp_path, "conv", "--device", "cpu", "--tune")
    assert suite["absent_peers"] == {"ncnn": "ncnn is not installed"}
    assert suite["measurements"][0]["tuned"]


@pytest.mark.usefixtures("tiny")
def test_the_crossover_times_both_algorithms_and_gives_their_errors(device, tmp_path, capsys):
    data = tmp_path / "run.json"
    assert main(["bench", "conv-crossover", "--device", device, "--json", str(data)]) == 0
    results, table = json.loads(data.read_text()), capsys.readouterr().out
    assert [suite["dtype"] for suite in results["suites"]] == ["float32", "bfloat16"]
    for suite in results["suites"]:
        (row,) = suite["measurements"]
        assert list(row["peers_us"]) == ["Sateen gemm", "Sateen winograd"]
        assert f"Sateen winograd: {row['peers_us']['Sateen winograd']:.1f} us" in table

    ranges = {"float32": (1e-8, 2e-5), "float16": (1e-4, 1e-3), "bfloat16": (1e-3, 8e-3)}
    errors = results["algorithm_errors"]
    assert len({(each["dtype"], "winograd" in each["family"]) for each in errors}) == 6
    for each in errors:
        least, most = ranges[each["dtype"]]
        assert least < each["relative_l2"] < most, each


def test_the_crossover_runs_only_when_named():
    for device in ("cpu", "cuda"):
        assert _suites.suite_names(device).count("conv-crossover") == 1
        assert "conv-crossover" not in _suites.suite_names(device, surveys=False)


def test_neighbours_have_another_map_and_the_same_filter():
    for problem in listed(Conv):
        near = problem.neighbour()
        assert 0 < abs(near.size[1] / problem.size[1] - 1) <= 0.25
        assert (type(near), near.batch, near.taps) == (type(problem), problem.batch, problem.taps)
