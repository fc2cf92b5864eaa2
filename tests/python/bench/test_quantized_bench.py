"""The benchmark's suites of FP8 and int4 on a GPU, on tiny problems."""

import contextlib
import sys
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest
import torch

from sateen.bench import _generation_contest, _model_architectures, _suites
from sateen.bench._contest import Setting
from sateen.bench._model_contest import ModelContest
from sateen.bench._model_suites import DENSE, Model, Venue
from sateen.bench._problems import Quantized
from sateen.bench._quantized_gpu import quantized_gpu_contest
from sateen.bench._results import Measurement, SuiteResult, WrongResultError
from sateen.bench._suites import Suite
from sateen.bench._table import suite_table
from test_bench import bench

FP8 = Quantized(208, 256, 192, format="fp8", activations=True, bias=False)
SPARSE_FP8 = replace(FP8, pattern="2:4")
INT4 = Quantized(3, 320, 192, bias=False)  # its last group is short
ON_CPU = partial(Setting, "cpu", torch.bfloat16, 2, autotune_peers=False)


def test_a_prompt_stays_out_of_int4s_mean():
    suites = {each.name: each.problems for each in _suites.select(["quantized"], "cuda")}
    assert list(suites) == ["fp8", "fp8-sparse", "int4", "int4-prompt"]
    assert [each.tokens for each in suites["int4"]] == [1, 1, 16, 64]
    assert str(suites["int4-prompt"][0]) == "4096,4096,14336 int4"
    assert str(suites["fp8-sparse"][0]) == "12608,768,3072 2:4 fp8, fp8 x"


@pytest.mark.parametrize("problem", [FP8, SPARSE_FP8, INT4], ids=str)
def test_the_right_answer_is_that_of_the_cpus_kernels(problem, monkeypatch):
    only_on_a_gpu = SimpleNamespace(round_tokens=lambda x, q: None, linear_of_rounded=None)
    monkeypatch.setitem(sys.modules, "sateen._rounded", only_on_a_gpu)
    contest = quantized_gpu_contest(problem, ON_CPU())
    assert contest.calls[1].args[1].pattern == problem.pattern
    result = contest.calls[1]()
    contest.expected(1).check(result)
    with pytest.raises(WrongResultError):
        contest.expected(1).check(result * 1.06)


def test_pytorchs_int4_kernel_gets_the_same_weight(monkeypatch):
    """Its kernel for the CPU takes the same table, but unpacked codes."""

    def pack(codes, tiles):
        unpacked = torch.stack((codes >> 4, codes & 15), 2).flatten(1).int()
        return torch._convert_weight_to_int4pack_for_cpu(unpacked, tiles)

    monkeypatch.setattr(torch, "_convert_weight_to_int4pack", pack)
    monkeypatch.setattr(torch, "_weight_int4pack_mm", torch._weight_int4pack_mm_for_cpu)
    contest = quantized_gpu_contest(INT4, ON_CPU())
    assert "PyTorch int4" in contest.peers
    for prepare in contest.peers.values():
        contest.expected(1).check(prepare()(1))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "peer"),
    [(FP8, "torch._scaled_mm"), (SPARSE_FP8, "cuSPARSELt searched"), (INT4, "PyTorch int4")],
    ids=str,
)
def test_every_contender_is_right(problem, peer, monkeypatch, tmp_path):
    monkeypatch.setattr(_suites, "SUITES", [Suite("tiny", "cuda", "bfloat16", (problem,))])
    suite = bench(tmp_path, "tiny", "--device", "cuda")
    assert not suite["absent_peers"]
    (row,) = suite["measurements"]
    assert peer in row["peers_us"]
    shown = ["torch._scaled_mm, fast accumulation", "Sateen with rounding"]
    assert list(row["others_us"]) == shown * problem.activations


def test_all_other_contenders_are_shown_and_none_counts():
    others = {"slow": 9.0, "fast": 1.0}
    row = Measurement("1,2,3", False, 1, "a:b", False, 2.0, {"peer": 3.0}, None, None, others)
    table = suite_table(SuiteResult("fp8", "bfloat16", "tokens,K,N", None, False, False, [row]))
    assert "1.50  a:b  [fast: 1.0 us]  [slow: 9.0 us]" in table


def over_dense(device):
    return Venue(device, "float32" if device == "cpu" else "bfloat16", (DENSE,), engine=True)


def check_both_engines(contest, name):
    found = contest.measure()
    assert (found.shape, found.peer) == (name, DENSE)
    right = dict(contest.runs)
    assert not torch.equal(right["Sateen"](0), right[DENSE](0))
    for wrong, run in right.items():
        contest.runs = right | {wrong: lambda _, run=run: -run(0)}
        with pytest.raises(WrongResultError, match=f"{wrong} is wrong"):
            contest.measure()


@pytest.mark.parametrize(("pattern", "name"), [(None, "fp8"), ("2:4", "fp8 2:4")])
@torch.no_grad()
def test_an_fp8_engine_meets_the_dense_one(pattern, name, device, monkeypatch):
    bert = partial(_model_architectures._Bert, 128, 1)
    monkeypatch.setitem(_model_architectures._ARCHITECTURES, "small", bert)
    model = Model("small", 2, 16, pattern, format="fp8")
    contest = ModelContest(
        model, over_dense(device), contextlib.nullcontext, tune=False, autotune_peers=False
    )
    check_both_engines(contest, f"small,2x16 {name}")


@torch.no_grad()
def test_an_int4_step_meets_the_dense_one(device, monkeypatch):
    monkeypatch.setitem(_generation_contest._SHAPES, "small", (96, 128, 256, 1, 2, 1))
    model = Model("small", 1, 6, new_tokens=1, format="int4")
    contest = _generation_contest.GenerationContest(model, over_dense(device))
    assert not any(isinstance(each, torch.nn.Linear) for each in contest._ours.modules())
    check_both_engines(contest, "small,1x6+1 int4")
