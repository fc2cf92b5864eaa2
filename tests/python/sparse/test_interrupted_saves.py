"""A weight file outlives a save that cannot finish."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import sateen as st

# At the byte that takes a file past its limit, the write fails or the system kills the process.
SAVER = """
import resource, signal, sys, numpy as np, sateen as st
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
st.save(sys.argv[1], {"w": st.sparse.prune(np.ones((64, 64), np.float32), "2:4")})
"""


@pytest.fixture
def interrupt(tmp_path):
    """Starts to save over a file, checks that it is unchanged, and returns the process."""
    path = tmp_path / "w"
    st.save(path, {"w": st.sparse.prune(np.eye(8, dtype=np.float32), "2:4")})

    def run(action):
        command = [sys.executable, "-B", "-c", SAVER, path, action]
        done = subprocess.run(command, capture_output=True, text=True)
        np.testing.assert_array_equal(st.load(path)["w"].to_dense(), np.eye(8))
        return done

    return run


def test_a_full_disk(interrupt, tmp_path):
    assert "OSError: [Errno 27] save: cannot write" in interrupt("SIG_IGN").stderr
    assert [each.name for each in tmp_path.iterdir()] == ["w"]


def test_a_kill_in_the_middle_of_a_write(interrupt):
    assert interrupt("SIG_DFL").returncode == -signal.SIGXFSZ
