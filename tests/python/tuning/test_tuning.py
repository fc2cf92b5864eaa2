"""What `st.tuning()` tunes, and what it leaves alone."""

import contextlib
import json
import math
import signal
import threading

import pytest
import torch

import sateen as st
import sateen.torch
from checkpoints import save_model
from reference import exact_linear, small_integers
from sateen.cli import main

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(path))
    return path


def entries(store):
    return json.loads(store.read_text())["entries"] if store.exists() else []


def operands(m, device="cpu"):
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    return (small_integers(rows, 1104, dtype=dtype, device=device) for rows in (m, 72))


def in_another_thread(function):
    other = threading.Thread(target=function)
    other.start()
    other.join()


def is_tuned(*args, **kwargs):
    return st.explain(st.linear, *args, **kwargs).tuned


def test_a_problem_is_tuned_once_even_if_it_has_run_before(device, store):
    x, w = operands(40, device)
    st.linear(x, w)
    assert not store.exists()
    with st.tuning():
        assert torch.equal(st.linear(x, w), exact_linear(x, w))
        written = store.stat()
        st.linear(x, w)
    assert store.stat().st_ino == written.st_ino
    (entry,) = entries(store)
    plan = st.explain(st.linear, x, w)
    assert (plan.tuned, plan.config) == (True, entry["config"])
    assert 0 < entry["microseconds"] <= entry["untuned_microseconds"]


def test_explain_and_a_forced_config_never_tune(store):
    x, w = operands(40)
    with st.tuning():
        forced = st.explain(st.linear, x, w).candidates[-1]
        st.linear(x, w, config=forced)
        assert not store.exists()
        st.linear(x, w)
    plan = st.explain(st.linear, x, w, config=forced)
    assert (plan.tuned, plan.config) == (False, forced)


def test_scopes_nest_and_belong_to_their_thread(store):
    x, w = operands(40)
    with st.tuning():
        with pytest.raises(KeyError), st.tuning():
            raise KeyError
        in_another_thread(lambda: st.linear(x, w))
        assert not store.exists()
        st.linear(x, w)
    st.linear(x[:1], w)
    assert len(entries(store)) == 1


def test_another_thread_may_close_a_scope(store):
    with contextlib.ExitStack() as stack:
        stack.enter_context(st.tuning())
        in_another_thread(stack.close)
        st.linear(*operands(40))
    assert not store.exists()


def test_closing_the_scope_of_an_ended_thread_leaves_this_one_tuning(store):
    stack = contextlib.ExitStack()
    in_another_thread(lambda: stack.enter_context(st.tuning()))
    with st.tuning():
        stack.close()
        st.linear(*operands(40))
    assert len(entries(store)) == 1


@pytest.mark.parametrize("batch", [10**15, 2**62, 10**30])
def test_the_command_refuses_a_batch_that_no_memory_holds(batch, tmp_path, capsys):
    folder = save_model(tmp_path / "model", "BertModel")
    assert main(["tune", folder, "--batch", str(batch)]) == 2
    assert "does not fit in memory; lower --batch" in capsys.readouterr().err


def test_the_key_has_buckets_and_structure_but_no_values():
    x, w = operands(65)
    with st.tuning():
        st.linear(x[:40], w, epilogue=lambda y: y * 2)
    for tokens, expected in {32: False, 33: True, 64: True, 65: False}.items():
        assert is_tuned(x[:tokens], w, epilogue=lambda y: y * 3) == expected
    assert not is_tuned(x[:40], w, epilogue=lambda y: y + 2)
    assert not is_tuned(x[:40], w[:64], epilogue=lambda y: y * 2)
    assert not is_tuned(x[:40], w.T.contiguous().T, epilogue=lambda y: y * 2)
    assert not is_tuned(x[:40], st.pack(w), epilogue=lambda y: y * 2)
    assert not is_tuned(x[:40], w, epilogue=lambda y: y * 2, out_dtype=torch.float16)


@pytest.mark.parametrize("view", [lambda t: t[:40, 1:73], lambda t: t[:72, :40].T])
def test_a_residual_in_place_is_added_once(view, device, store):
    x, w = operands(40, device)
    buffer = small_integers(80, 504, dtype=torch.float32, device=device)
    inputs, expected = (x.clone(), w.clone()), buffer.clone()
    view(expected).add_(x.float() @ w.float().T)
    out = view(buffer)
    with st.tuning():
        st.linear(x, w, epilogue=lambda y: y + out, out=out)
    assert len(entries(store)) == 1
    assert all(map(torch.equal, (buffer, x, w), (expected, *inputs)))


@pytest.mark.parametrize(
    "epilogue",
    [lambda y: st.where(y > 0, 1e30, -math.inf), lambda y: (st.log(y), (y * y).sum(axis=-1))],
)
def test_steps_and_values_that_are_not_finite_fail_no_candidate(epilogue, device, store):
    x, w = (torch.randn_like(each) for each in operands(600, device))
    x[0, 0], x[-1, 0] = math.nan, math.inf
    with st.tuning():
        st.linear(x, w, epilogue=epilogue)
    assert len(entries(store)) == 1


@pytest.mark.gpu
def test_nothing_is_tuned_or_remembered_during_a_capture(store):
    x, w = operands(40, "cuda")
    graph = torch.cuda.CUDAGraph()
    with st.tuning():
        with torch.cuda.graph(graph):
            result = st.linear(x, w)
        assert not store.exists()
        st.linear(x, w)
    assert is_tuned(x, w)
    graph.replay()
    assert torch.equal(result, exact_linear(x, w))


def test_the_report_shows_a_choice_that_is_tuned_later():
    x = torch.randn(8, 32)
    fast = sateen.torch.optimize(torch.nn.Sequential(torch.nn.Linear(32, 16)).eval(), (x,))
    assert "(tuned)" not in str(sateen.torch.report(fast))
    with torch.no_grad(), st.tuning():
        fast(x)
    report = sateen.torch.report(fast)
    assert "(tuned)" in str(report)
    assert report.layers[0].gain >= 1


def test_the_command_tunes_each_layer_at_each_size(tmp_path, store, capsys):
    command = ["tune", save_model(tmp_path / "model", "BertModel"), "--device", "cpu"]
    assert main([*command, "--batch", "1", "4", "--tokens", "16"]) == 0
    out = capsys.readouterr().out
    assert "batch 4, 16 tokens" in out
    assert "not tuned" not in out
    assert all(entry["config"] in out for entry in entries(store))
    assert {"m<=16", "m<=64"} <= {entry["problem"].split()[1] for entry in entries(store)}

    assert main(["info"]) == 0
    assert f"{store} ({len(entries(store))} entries)" in capsys.readouterr().out
    assert main([*command, "--tokens", "17"]) == 2
    assert "at most 16 tokens" in capsys.readouterr().err
    store.write_text("{")
    assert main(command) == 2
    assert "not valid JSON" in capsys.readouterr().err


def test_a_signal_stops_tuning_between_candidates(store):
    x, w = torch.ones(4, 128, 56, 56), torch.ones(128, 128, 3, 3)
    out = torch.zeros(4, 128, 54, 54)
    st.conv2d(x[:1], w)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        # It counts this process's own time, of which the first candidates take more.
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.03)
        with pytest.raises(KeyboardInterrupt), st.tuning():
            st.conv2d(x, w, out=out)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert not entries(store)
    assert not out.any()
