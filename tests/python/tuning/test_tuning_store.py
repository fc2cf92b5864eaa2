"""The tuning store as a file that people edit and processes share."""

import json
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import sateen as st

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FORMAT_1 = Path(__file__).with_name("tuning_format_1.json")
RANDOM = np.random.default_rng(0)
X, W = (RANDOM.standard_normal((rows, 1104), dtype=np.float32) for rows in (200, 72))

TUNER = """
import numpy as np, resource, signal, sateen as st
def tune(n):
    with st.tuning():
        st.linear(np.ones((4, 8), "f"), np.ones((n, 8), "f"))
    return st.explain(st.linear, np.ones((4, 8), "f"), np.ones((n, 8), "f")).tuned
def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
"""


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(path))
    return path


def read(store):
    return json.loads(store.read_text())


def tune(x=X):
    with st.tuning():
        return st.linear(x, W)


def plan(x=X):
    return st.explain(st.linear, x, W)


def start(code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-B", "-c", TUNER + code], text=True, **pipes)


@pytest.fixture
def document(store):
    """A store with one entry, edited to name the cost model's last choice."""
    tune()
    document = read(store)
    document["entries"][0]["config"] = plan().candidates[-1]
    return document


def test_the_store_is_in_the_cache_folder_and_serves_a_later_process(
    store, monkeypatch, run_python
):
    monkeypatch.delenv("SATEEN_TUNING_FILE")
    monkeypatch.setenv("SATEEN_CACHE_DIR", str(store.parent))
    run_python(TUNER + "tune(9)")
    assert st.explain(st.linear, np.ones((3, 8), "f"), np.ones((9, 8), "f")).tuned
    assert str(store.parent) not in store.read_text()


def test_an_edit_reaches_plans_that_are_cached(store, document):
    favourite, *_, last = plan().candidates
    results = {config: st.linear(X, W, config=config) for config in (favourite, last)}
    assert not np.array_equal(*results.values())  # They add in different orders.
    for config, expected in results.items():
        document["entries"][0]["config"] = config
        store.write_text(json.dumps(document))
        assert plan().config == config
        assert np.array_equal(st.linear(X, W), expected)


def test_a_deleted_store_is_tuned_again(store):
    tune()
    tune()
    store.unlink()
    tune()
    assert len(read(store)["entries"]) == 1


def test_a_store_of_format_1_is_understood(store, document):
    (ours,) = document["entries"]
    fixture = read(FORMAT_1)
    fixture["entries"][0] |= {"device": ours["device"], "config": ours["config"]}
    store.write_text(json.dumps(fixture))
    chosen = st.explain(st.linear, X, W, W[:, 0].copy(), epilogue=lambda y: st.gelu(y) * 2)
    assert (chosen.tuned, chosen.config) == (True, ours["config"])


def test_a_byte_order_mark_crlf_and_blank_lines_change_nothing(store, document):
    text = "\n" + json.dumps(document, indent=1) + "\n"
    store.write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    assert plan().config == document["entries"][0]["config"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"config": 7}, "entry 1 lacks"),
        ({"config": "no:such"}, '"no:such" does not exist'),
        ({"device": "cpu: another"}, 'no device "cpu: another"'),
    ],
)
def test_bad_entries_give_one_warning_and_stay(change, cause, store, document):
    bad = document["entries"][0] | change | {"note": ["mine"]}
    store.write_text(json.dumps(document | {"entries": [bad, bad], "owner": "me"}))
    with pytest.warns(RuntimeWarning, match=cause) as caught:
        assert not plan().tuned
    assert [warning.filename for warning in caught] == [__file__]
    tune()
    assert plan().tuned
    assert read(store)["entries"][:-1] == [bad, bad]
    assert read(store)["owner"] == "me"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 1, "entries": [{"dev', "not valid JSON"),
        (b"\xff\xfe\x00", "not valid JSON"),
        (b'{"format": 2, "entries": []}', "has format 2"),
        (b'{"format": 1, "entries": 3}', "no list"),
        (b"[]", 'no "format"'),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_an_unusable_file_gives_one_warning_and_is_never_overwritten(content, cause, store):
    store.write_bytes(content)
    with pytest.warns(RuntimeWarning, match=cause):
        plan()
    tune()
    assert plan().tuned
    assert store.read_bytes() == content


def test_a_warning_can_be_an_error(store):
    store.write_text("{")
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        tune()
    np.testing.assert_allclose(tune(), X @ W.T, atol=1e-3)


def test_mutated_stores_never_change_a_result(store, document):
    text, expected = json.dumps(document).encode(), X[:129] @ W.T
    random = np.random.default_rng(1)
    for _ in range(200):
        at = random.integers(len(text))
        store.write_bytes(text[:at] + random.bytes(random.integers(3)) + text[at + 1 :])
        with warnings.catch_warnings(action="ignore"):
            assert plan().config in plan().candidates
            np.testing.assert_allclose(st.linear(X[:129], W), expected, atol=1e-3)


def test_a_link_and_its_permissions_are_kept(store):
    target = store.with_name("team.json")
    target.touch(0o600)
    store.symlink_to(target)
    tune()
    assert store.is_symlink()
    assert (len(read(target)["entries"]), target.stat().st_mode & 0o777) == (1, 0o600)


def test_a_dangling_link_is_kept_and_its_file_made(store):
    store.symlink_to("team.json")
    tune()
    assert store.is_symlink()
    assert len(read(store.with_name("team.json"))["entries"]) == 1


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_gives_one_warning_and_loses_nothing(store):
    store.parent.chmod(0o500)
    with pytest.warns(RuntimeWarning, match="cannot be saved"):
        tune()
    tune(X[:2])
    store.parent.chmod(0o700)
    tune(X[:4])
    assert len(read(store)["entries"]) == 3


def test_a_full_disk_gives_one_warning_and_loses_nothing(store):
    out, err = start(
        "tune(2); limit_files(100); print(tune(3), tune(4)); limit_files(1 << 20); tune(5)"
    ).communicate()
    assert (out.split(), err.count("cannot be saved")) == (["True", "True"], 1)
    assert len(read(store)["entries"]) == 4


def test_a_kill_in_the_middle_of_a_write_loses_nothing(store):
    tune()
    before = store.read_bytes()
    # The system kills a process at the byte that takes a file past its limit.
    writer = start(
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); limit_files(100)\n"
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); tune(2)"
    )
    writer.communicate()
    assert writer.returncode == -signal.SIGXFSZ
    assert store.read_bytes() == before
    assert list(store.parent.glob("*.partial"))
    tune(X[:2])
    assert len(read(store)["entries"]) == 2
    assert not list(store.parent.glob("*.partial"))


def test_concurrent_writers_keep_each_others_entries(store):
    writers = [start(f"for n in range({2 + i}, 62, 3): tune(n)") for i in range(3)]
    assert [writer.communicate() for writer in writers] == [("", "")] * 3
    sizes = sorted(int(entry["problem"].split()[2][2:]) for entry in read(store)["entries"])
    assert sizes == list(range(2, 62))
