"""A broadcast factor is never expanded: peak memory grows by no more than the result does."""

from pathlib import Path

import pytest
import torch

import sateen as st

SHORT, LONG = 2, 64

# The factors' shapes for a broadcast axis of the given length. The shared one is 4 Mi elements, and
# no axis folds into its rows or columns, since it has a batch axis of its own.
SHAPES = {
    "left": lambda length: ((1, 4, 1024, 1024), (length, 4, 1024, 16)),
    "right": lambda length: ((length, 4, 16, 1024), (1, 4, 1024, 1024)),
}
RESULT_ELEMENTS = LONG * 4 * 1024 * 16

either_side = pytest.mark.parametrize("side", SHAPES)


@pytest.mark.gpu
@either_side
def test_peak_gpu_memory(side):
    def peak_beyond_result(length):
        a, b = (
            torch.ones(each, dtype=torch.bfloat16, device="cuda") for each in SHAPES[side](length)
        )
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = st.matmul(a, b)
        peak = torch.cuda.max_memory_allocated() - before
        assert result.eq(1024).all()
        return peak - result.nbytes

    # The allowance is for partial sums, whose size follows the result's.
    assert peak_beyond_result(LONG) - peak_beyond_result(SHORT) <= 4 * RESULT_ELEMENTS


@pytest.mark.skipif("VmHWM" not in Path("/proc/self/status").read_text(), reason="no peak is kept")
@either_side
def test_peak_cpu_memory(side, run_python):
    # A new process, since the peak of this one is that of its hungriest test.
    code = f"""
import numpy as np, sateen as st

def peak():
    return 1024 * int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])

short, long = [
    [np.ones(shape, np.float32) for shape in shapes]
    for shapes in {SHAPES[side](SHORT), SHAPES[side](LONG)}
]
st.matmul(*short)
before = peak()
result = st.matmul(*long)
print(peak() - before - result.nbytes)
assert (result == 1024).all()
"""
    # Half of one copy of the shared factor.
    assert int(run_python(code, OMP_NUM_THREADS="2")) <= 8 << 20
