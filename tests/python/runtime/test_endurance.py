"""A process that lives long: threads, forks, ever new shapes and allocations that fail."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sateen as st
from conv_reference import convolution
from reference import assert_equal, exact_linear, small_integers

# A square of it is more than any address space holds.
HUGE = 2**24


def test_eight_threads_share_weights_on_streams_of_their_own(device):
    def integers(*shape):
        return small_integers(*shape, dtype=torch.bfloat16, device=device)

    w, filters = integers(72, 251), integers(16, 16, 3, 3)
    packed, packed_filters, sparse = st.pack(w), st.pack(filters), st.sparse.prune(w, "2:4")
    inputs = [(integers(100 + i, 251), integers(2, 16, 9, 9)) for i in range(8)]
    start = threading.Barrier(len(inputs))
    wait_for_device = getattr(torch, device).synchronize

    def work(x, image):
        start.wait()
        own_stream = torch.cuda.stream(torch.cuda.Stream()) if x.is_cuda else None
        with own_stream or contextlib.nullcontext():
            return [
                (
                    st.linear(x, packed),
                    st.linear(x, sparse),
                    st.conv2d(image, packed_filters, algorithm="gemm"),
                )
                for _ in range(20)
            ]

    wait_for_device()
    with ThreadPoolExecutor(len(inputs)) as pool:
        results = list(pool.map(work, *zip(*inputs, strict=True)))
    wait_for_device()
    for (x, image), rounds in zip(inputs, results, strict=True):
        convolved = convolution(st.conv2d, image, filters).value.to(image)
        expected = exact_linear(x, w), exact_linear(x, sparse.to_dense()), convolved
        assert_equal(rounds, [expected] * len(rounds))


def test_parent_and_child_work_after_a_fork(run_python):
    code = """
import os, signal, numpy as np, sateen as st
x = np.ones((512, 512), np.float32)
packed = st.pack(x)
assert (st.linear(x, packed) == 512).all()
child = os.fork()
signal.alarm(60)
assert (st.linear(x, packed) == 512).all() and (st.linear(x[:300], x) == 512).all()
if child == 0:
    os._exit(0)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert run_python(code, OMP_NUM_THREADS="2") == "0"


def test_new_shapes_take_bounded_memory(run_python):
    code = """
import itertools, os, numpy as np, sateen as st

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

x, image = np.ones((32, 32, 32), np.float32), np.ones((1, 4, 34, 1026), np.float32)
filters, sparse = st.pack(image[0, :, None, :3, :3].repeat(4, 1)), st.sparse.prune(x[0], "2:4")
rows = np.ones((2**16, 32), np.float32)
for i, (a, b, c) in enumerate(itertools.islice(itertools.product(range(1, 33), repeat=3), 25_000)):
    if i == 5_000:
        before = resident()
    # Strides are part of a problem, so even small arrays make ever new ones.
    st.linear(x[0, :a, :b], x[1, :c, :b], epilogue=lambda y: y + i)
    st.matmul(x[:2, :a, :c], x[:2, :c, :b])
    st.linear(rows[:: i + 1][:2], sparse)
    st.conv2d(image[:, :, : b + 2, :: a][..., : c + 2], filters)
print(resident() - before)
"""
    # A plan takes about 1 KB, and 80,000 calls have followed.
    assert int(run_python(code, OMP_NUM_THREADS="1")) <= 8 << 20


@pytest.mark.gpu
def test_new_shapes_keep_no_gpu_memory():
    # The odd K gives plans a reason to take workspace.
    x = torch.ones(100_000, 61, dtype=torch.bfloat16, device="cuda")
    packed, out = st.pack(x[:64]), x.new_empty(len(x), 64)
    before = torch.cuda.memory_allocated()
    for tokens in range(1, len(x) + 1):
        st.linear(x[:tokens], packed, out=out[:tokens])
    assert torch.cuda.memory_allocated() <= before
    assert out.eq(61).all()


TOO_LARGE = {
    "pack": lambda ones: st.pack(ones(HUGE, HUGE, 3, 3)),
    "prune": lambda ones: st.sparse.prune(ones(HUGE, HUGE), "2:4"),
    "sparse result": lambda ones: st.linear(
        ones(HUGE, 8), ones(HUGE, 8), epilogue=lambda y: st.sparsify(y, "2:4")
    ),
}


@pytest.mark.parametrize("name", TOO_LARGE)
def test_the_library_works_after_running_out_of_memory(name, device):
    one = torch.ones((), dtype=torch.bfloat16, device=device)
    error = MemoryError if device == "cpu" else torch.OutOfMemoryError
    with pytest.raises(error, match="out of memory"):
        TOO_LARGE[name](one.expand)
    x, w = small_integers(100, 251).to(one), small_integers(72, 251).to(one)
    assert_equal(st.linear(x, st.pack(w)), exact_linear(x, w))
