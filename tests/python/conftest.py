import os
import subprocess
import sys

import pytest
import torch

import sateen as st


def pytest_configure(config):
    os.environ.setdefault("SATEEN_CACHE_DIR", str(config.rootpath / "build" / "test-cache"))
    if "PYTEST_XDIST_WORKER" in os.environ:
        # The workers already fill the cores, and two threads still divide the work.
        torch.set_num_threads(2)
        st.set_num_threads(2)


def pytest_collection_modifyitems(items):
    # PyTorch decides, so that a GPU which Sateen cannot use is a failure and not a skip.
    if torch.cuda.is_available():
        return
    for item in items:
        if item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.skip(reason="no CUDA GPU"))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    """`set_num_threads`, for the length of one test."""
    before = st.get_num_threads()
    yield st.set_num_threads
    st.set_num_threads(before)


@pytest.fixture
def inference():
    # Otherwise `optimize` and its reference would both round float32 convolutions to tf32.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.fixture
def lent(monkeypatch):
    """The shape of each weight that `optimize` hands to the engine, which packs it just once."""
    shapes, make = [], st._core.BorrowedWeight

    class Noted(make):
        def __init__(self, view, *rest):
            shapes.append(view.shape)
            make.__init__(self, view, *rest)

    monkeypatch.setattr(st._core, "BorrowedWeight", Noted)
    return shapes


@pytest.fixture
def run_python():
    """Runs code in a new process, with more environment variables, and returns what it prints."""

    def run(code, **variables):
        command = [sys.executable, "-c", code]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
