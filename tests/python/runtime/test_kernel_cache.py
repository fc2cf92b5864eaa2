"""What is compiled, and the cache on disk."""

import os
import subprocess
import sys

import pytest
import torch

import sateen as st

pytestmark = pytest.mark.gpu

# It waits until its input is closed, so that many can be let go at once.
PROGRAM = """
import sys, torch, sateen as st
x = torch.ones(128, 128, dtype=torch.bfloat16, device="cuda")
print("ready", flush=True)
sys.stdin.read()
assert st.linear(x, x, epilogue=st.relu).eq(128).all()
counts = st.kernel_counts()
print(counts.compiled, counts.read_from_disk)
"""


def run_at_once(count, cache):
    """Returns, for each process, the kernels that it compiled and those that it read."""
    environment = os.environ | {"SATEEN_CACHE_DIR": str(cache)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", PROGRAM]
    processes = [subprocess.Popen(command, env=environment, **pipes) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    reports = []
    for process in processes:
        with process:
            reports.append(tuple(map(int, process.stdout.read().split())))
    assert [process.returncode for process in processes] == [0] * count
    return reports


def kernels_loaded():
    counts = st.kernel_counts()
    return counts.compiled + counts.read_from_disk


def test_eight_processes_start_on_an_empty_cache(tmp_path):
    reports = run_at_once(8, tmp_path)
    assert all(compiled + read == 1 for compiled, read in reports)
    assert [path.suffix for path in (tmp_path / "kernels").iterdir()] == [".cubin"]
    assert run_at_once(1, tmp_path) == [(0, 1)]


def test_a_truncated_entry_is_replaced(tmp_path):
    assert run_at_once(1, tmp_path) == [(1, 0)]
    (entry,) = tmp_path.glob("kernels/*.cubin")
    os.truncate(entry, entry.stat().st_size // 2)
    assert run_at_once(1, tmp_path) == [(1, 0)]
    assert run_at_once(1, tmp_path) == [(0, 1)]


def test_a_new_scalar_compiles_nothing():
    x = torch.ones(128, 64, dtype=torch.bfloat16, device="cuda")

    def run(a, b):
        return st.linear(x, x, epilogue=lambda y: y * a + b)

    run(0.5, 3)
    before = kernels_loaded()
    for a, b in [(0, 0), (1, 1), (2, 2), (-1, 0), (0.25, 7)]:
        assert run(a, b).eq(64 * a + b).all()
    assert kernels_loaded() == before


def test_a_thousand_token_counts_share_twelve_kernels():
    x = torch.ones(16384, 768, dtype=torch.bfloat16, device="cuda")
    w = x[:3072]
    before = kernels_loaded()
    for tokens in [*range(1, 501), *range(501, 16384, 31)][:1000]:
        # No other test has this epilogue, so every kernel is counted.
        result = st.linear(x[:tokens], w, epilogue=lambda y: abs(-abs(y)))
    assert result.eq(768).all()
    assert 1 <= kernels_loaded() - before <= 12
