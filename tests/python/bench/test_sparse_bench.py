"""The benchmark's sparse suites, on tiny problems."""

import json

import pytest

import sateen as st
from sateen.bench import _mlp, _suites
from sateen.bench._problems import Linear, Mlp
from sateen.bench._suites import Suite
from sateen.cli import main
from test_bench import bench


@pytest.fixture(autouse=True)
def _tiny(monkeypatch):
    problems = {
        "2:4": (Linear(197, 192, 192, pattern="2:4"),),
        "vnm": tuple(Linear(197, 192, 192, pattern=each) for each in ("64:2:8", "64:2:5")),
        "sweep": tuple(Linear(24, 64, 64, pattern=each) for each in ("16:2:5", "16:2:8")),
        "mlp": (Mlp(21, 64, 128, pattern="64:2:8"),),
        "activations": (Mlp(24, 64, 128),),
    }
    suites = [
        Suite(name, device, dtype, problems[name], sweep=name == "sweep")
        for name in problems
        for device, dtype in (("cpu", "float32"), ("cuda", "bfloat16"))
    ]
    monkeypatch.setattr(_suites, "SUITES", suites)


def test_each_pattern_has_its_own_mean(tmp_path):
    suite = bench(tmp_path, "vnm", "--device", "cpu", "--plot", str(tmp_path / "run.png"))
    assert list(suite["summary"]) == ["listed 64:2:8", "listed 64:2:5"]
    assert [row["shape"] for row in suite["measurements"]][1] == "197,192,192 64:2:5"
    assert "wrong" not in str(suite["absent_peers"])


def test_a_sweep_is_plotted_and_runs_only_when_named(tmp_path):
    suite = bench(tmp_path, "sweep", "--device", "cpu", "--plot", str(tmp_path / "run.svg"))
    assert list(suite["summary"]) == ["listed"]
    assert "ideal, M/2" in (tmp_path / "run.svg").read_text()
    assert "sweep" not in _suites.suite_names("cpu", surveys=False)


@pytest.mark.gpu
def test_cusparselt_is_the_peer_and_cublas_is_listed(tmp_path):
    suite = bench(tmp_path, "2:4", "--device", "cuda")
    (row,) = suite["measurements"]
    assert "cuSPARSELt searched" in row["peers_us"], suite["absent_peers"]
    assert all(name.startswith("cuSPARSELt") for name in row["peers_us"])
    assert "cuBLAS W[N,K]" in row["others_us"]


def test_both_layers_of_a_block_are_tuned(monkeypatch, tmp_path):
    # On the CPU, torch.compile would run a C++ compiler for a minute.
    monkeypatch.setattr(_mlp, "compile_afresh", lambda block, autotune: block)
    (row,) = bench(tmp_path, "activations", "--device", "cpu", "--tune")["measurements"]
    assert row["tuned"]
    assert len(row["config"].split(" + ")) == 2
    assert list(row["others_us"]) == ["Sateen dense"]
    assert "eager W[N,K]" in row["peers_us"]


@pytest.mark.gpu
def test_the_peer_of_a_sparse_block_computes_the_same(tmp_path):
    assert not bench(tmp_path, "mlp", "--device", "cuda")["absent_peers"]


def test_a_failing_suite_leaves_the_results_of_the_others(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(st, "gelu", lambda y, approximate: y)
    assert main(["bench", "mlp", "2:4", "--device", "cpu", "--json", f"{tmp_path}/run.json"]) == 1
    assert "mlp failed: 21,64,128 64:2:8: " in capsys.readouterr().err
    results = json.loads((tmp_path / "run.json").read_text())
    assert [suite["name"] for suite in results["suites"]] == ["2:4"]
    assert "is wrong: element" in results["failed"]["mlp"]
