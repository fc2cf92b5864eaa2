"""The benchmark's attention suites, on tiny problems."""

import math
from dataclasses import replace

import pytest
import torch
from torch.nn.attention import SDPBackend

import sateen as st
from sateen.bench import _attention, _attention_peers, _suites
from sateen.bench._attention import expected_attention, random_inputs
from sateen.bench._contest import Setting
from sateen.bench._problems import Attention
from sateen.bench._results import WrongResultError
from sateen.bench._suites import Suite
from sateen.cli import main
from test_bench import bench, listed

PLAIN = Attention(2, 3, 49, 32)
BIASED = replace(PLAIN, mask="bias")
DECODING = Attention(2, 8, 256, 64, group=4, decoding=True)
PROBLEMS = (
    PLAIN,
    BIASED,
    replace(PLAIN, mask="padded"),
    Attention(2, 4, 70, 64, "causal", group=2),
    DECODING,
)


def inputs_of(problem, dtype=torch.float32):
    return random_inputs(problem, Setting("cpu", dtype, 1, autotune_peers=False))


@pytest.fixture
def use(monkeypatch):
    """Makes these problems the suite `attention`."""

    def use(*problems):
        venues = ("cpu", "float32"), ("cuda", "bfloat16")
        suites = [Suite("attention", *venue, problems) for venue in venues]
        monkeypatch.setattr(_suites, "SUITES", suites)

    return use


def test_every_kind_is_checked_and_timed(use, device, tmp_path):
    use(*PROBLEMS)
    suite = bench(tmp_path, "attention", "--device", device, "--neighbours")
    rows = suite["measurements"]
    assert [row["shape"] for row in rows if not row["neighbour"]] == [
        "2,3,49,32",
        "2,3,49,32 bias",
        "2,3,49,32 padded",
        "2,4/2,70,64 causal",
        "2,8/2,256,64 one query",
    ]
    assert list(suite["summary"]) == ["listed", "neighbours"]
    assert rows[3]["flops"] == 4 * 2 * 4 * (70 * 71 // 2) * 64
    assert "wrong result" not in str(suite["absent_peers"])
    if device == "cuda":
        assert "efficient" in rows[0]["others_us"]
        assert "efficient aligned" in rows[1]["peers_us"]
        assert {"flash", "flash folded"} <= set(rows[4]["peers_us"])


def test_tuning_and_a_forced_family(use, device, tmp_path):
    use(PLAIN)
    assert bench(tmp_path, "attention", "--device", device, "--tune")["measurements"][0]["tuned"]
    x = torch.ones(2, 3, 49, 32).to(device, torch.float32 if device == "cpu" else torch.bfloat16)
    config = st.explain(st.attention, x, x, x).candidates[-1]
    family = st.explain(st.attention, x, x, x, config=config).kernel
    (row,) = bench(tmp_path, "attention", "--device", device, "--family", family)["measurements"]
    assert row["config"].startswith(family)


def test_which_gpu_peers_count_and_where_they_are_absent(use, monkeypatch, tmp_path):
    use(PLAIN, BIASED, DECODING)
    # The CPU has no cuDNN, and its flash kernel stands in for the memory-efficient one.
    monkeypatch.setitem(_attention_peers._GPU_BACKENDS, "efficient", SDPBackend.FLASH_ATTENTION)
    monkeypatch.setattr(_attention, "cpu_peers", _attention_peers.gpu_peers)
    suite = bench(tmp_path, "attention", "--device", "cpu")
    assert [list(row["peers_us"]) for row in suite["measurements"]] == [
        ["flash"],
        ["efficient", "efficient aligned"],
        ["flash", "flash folded"],
    ]
    assert list(suite["absent_peers"]) == [
        f"cuDNN at {PLAIN}",
        f"cuDNN at {BIASED}",
        f"cuDNN aligned at {BIASED}",
        f"cuDNN at {DECODING}",
        f"cuDNN folded at {DECODING}",
    ]
    others = [_attention_peers.gpu_others([inputs_of(each)]) for each in (PLAIN, BIASED, DECODING)]
    assert list(map(list, others)) == [["efficient"], [], []]


def test_a_wrong_result_is_not_timed(use, monkeypatch, capsys):
    use(replace(PLAIN, mask="causal"))
    right = _attention.Call

    def without_the_mask(*args, **keywords):
        return right(*args, **keywords | {"causal": False})

    monkeypatch.setattr(_attention, "Call", without_the_mask)
    assert main(["bench", "attention", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert "is wrong: element" in printed.err
    assert "geometric mean" not in printed.out


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_the_reference_in_pieces_is_pytorchs_attention(problem, monkeypatch):
    monkeypatch.setattr(_attention, "_PIECE_SCORES", 4 * 49 * 49)
    inputs = inputs_of(problem, torch.float64)
    torch.testing.assert_close(expected_attention(inputs).value, inputs.attend())


def rounded_as_by_a_kernel(q, k, v):
    scores = q.float() @ k.float().mT / math.sqrt(q.shape[-1])
    p = (scores - scores.amax(-1, keepdim=True)).exp()
    return (p.to(q.dtype).float() @ v.float() / p.sum(-1, keepdim=True)).to(q.dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("tokens", [2, 49, 2048])
def test_the_bound_allows_rounding_and_no_mistake(dtype, tokens):
    inputs = inputs_of(Attention(max(1, 4096 // tokens), 1, tokens, 64), dtype)
    expected, (q, k, v, _, _) = expected_attention(inputs), inputs
    expected.check(rounded_as_by_a_kernel(q, k, v))
    without_the_last_key = q, k[..., :-1, :], v[..., :-1, :]
    with_another_scale = q * 1.02, k, v
    for mistaken in (without_the_last_key, with_another_scale):
        with pytest.raises(WrongResultError):
            expected.check(rounded_as_by_a_kernel(*mistaken))


def test_padding_hides_some_keys_of_every_entry():
    for batch in (1, 8):
        lengths = inputs_of(Attention(batch, 1, 128, 8, "padded")).mask.sum(-1).flatten().tolist()
        assert len(set(lengths)) == batch
        assert 64 <= min(lengths) <= max(lengths) < 128


def test_one_name_runs_the_three_gpu_suites_once_each():
    chosen = _suites.select(["attention-long", "attention"], "cuda")
    assert [each.name.partition("-")[2] for each in chosen] == ["long", "short", "decoding"]
    assert _suites.suite_names("cuda").count("attention") == 1


def test_neighbours_have_other_lengths_and_the_same_heads():
    for problem in listed(Attention):
        near = problem.neighbour()
        assert 0 < abs(near.tokens / problem.tokens - 1) <= 0.125
        assert replace(near, batch=problem.batch, tokens=problem.tokens) == problem
