"""Settings, imports, and machines that lack something."""

import threading
from pathlib import Path

import numpy as np
import pytest
import torch

import sateen as st
from sateen import _core


def test_thread_count(set_threads):
    set_threads(3)
    assert st.get_num_threads() == st.system_info().threads == 3
    with pytest.raises(ValueError, match="set_num_threads: got -1"):
        set_threads(-1)
    assert st.get_num_threads() == 3


def test_a_new_thread_keeps_to_pytorchs_limit(run_python):
    code = """
import os, threading, numpy as np, torch, sateen as st
torch.set_num_threads(1)
x = np.ones((512, 512), np.float32)
def call():
    before = len(os.listdir("/proc/self/task"))
    st.linear(x, x)
    print(len(os.listdir("/proc/self/task")) - before, st.get_num_threads())
threading.Thread(target=call).start()
"""
    assert run_python(code, OMP_NUM_THREADS="3") == "0 1"


def test_system_info():
    info = st.system_info()
    assert info.version == st.__version__
    assert info.instruction_set
    assert info.gpu_usable == torch.cuda.is_available()
    assert len(info.gpus) == torch.cuda.device_count()


def test_no_framework_is_imported(run_python):
    code = """
import sys, numpy as np, sateen as st
x = np.ones((2, 2), np.float32)
st.linear(x, st.pack(x), epilogue=lambda y: st.gelu(y) * x)
print([name for name in ("torch", "cupy", "ml_dtypes") if name in sys.modules])
"""
    assert run_python(code) == "[]"


def test_other_threads_run_during_a_call():
    x = np.ones((1024, 1024), np.float32)
    out = np.zeros_like(x)
    seen_unfinished = threading.Event()

    def work():
        for value in range(200):
            if not seen_unfinished.is_set():
                st.linear(x, x, epilogue=lambda y, value=value: y + value, out=out)

    worker = threading.Thread(target=work)
    worker.start()
    while worker.is_alive():
        # tolist holds the GIL throughout, so it sees two values only if linear does not.
        if len(set(out.diagonal().tolist())) > 1:
            seen_unfinished.set()
    assert seen_unfinished.is_set()


def test_nvrtc_from_pip_is_found(run_python):
    pytest.importorskip("nvidia.cu13")
    code = """
import os
os.environ.pop("SATEEN_NVRTC", None)
import sateen
print(sateen.system_info().compiler)
"""
    assert "nvidia/cu13/lib" in run_python(code)


def test_nvrtc_in_a_conda_environment_is_found(run_python, tmp_path):
    (tmp_path / "lib").symlink_to(Path(pytest.importorskip("nvidia.cu13").__path__[0], "lib"))
    code = f"""
import os, sys, numpy
os.environ.pop("SATEEN_NVRTC", None)
sys.prefix = {str(tmp_path)!r}
is_folder = os.path.isdir
os.path.isdir = lambda path: "nvidia" not in str(path) and is_folder(path)
import sateen
print(sateen.system_info().compiler)
"""
    assert f"{tmp_path}/lib/libnvrtc.so.13" in run_python(code)


def test_missing_nvrtc_is_reported(run_python, tmp_path):
    code = "import sateen; info = sateen.system_info(); print(info.gpu_usable, info.compiler)"
    report = run_python(code, SATEEN_NVRTC=str(tmp_path / "absent.so"))
    assert report.startswith("False NVRTC cannot be loaded")
    assert "set it to the path of libnvrtc.so" in report


@pytest.mark.gpu
def test_missing_nvrtc_raises_and_the_cpu_still_works(run_python, tmp_path):
    code = """
import torch, sateen as st
x = torch.ones(8, 8)
try:
    st.linear(x.cuda(), x.cuda())
except st.DeviceError as error:
    print(error)
assert st.linear(x, x).eq(8).all()
"""
    report = run_python(code, SATEEN_NVRTC=str(tmp_path / "absent"), SATEEN_CACHE_DIR=str(tmp_path))
    assert "NVRTC cannot be loaded" in report


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a driver")
def test_missing_driver_raises():
    # No framework makes a GPU array without a driver, so a host array is described as one.
    w = np.ones((2, 2), np.float32)
    view = _core.from_address(w, w.ctypes.data, _core.DType.float32, w.shape, w.strides, 0, False)
    with pytest.raises(st.DeviceError, match=r"driver.*use arrays on the CPU"):
        _core.pack(object(), 0, view)
