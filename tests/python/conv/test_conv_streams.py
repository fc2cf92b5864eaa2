"""A packed filter is transformed on first use, by whichever thread, stream or graph comes first."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import sateen as st
from conv_cases import layer_of
from reference import assert_within
from streams import STALL_CYCLES, capture

pytestmark = pytest.mark.parametrize(
    ("kind", "dtype"),
    [("gemm", torch.bfloat16), ("winograd", torch.float32), ("transposed", torch.bfloat16)],
    ids=["gemm", "winograd", "transposed"],
)


def unused_layer(kind, dtype, device="cuda"):
    """Its packed weight is new, but its kernels are loaded, which would wait for the device."""
    layer = layer_of(kind, dtype, device)
    w = layer.w
    layer.pack()().fill_(torch.nan)
    # With new values, memory that the first copy left behind does not hold the right ones.
    layer.x.neg_()
    layer.w = st.pack(-w)
    if device == "cuda":
        torch.cuda.synchronize()
    return layer


def test_threads_may_all_be_first(device, kind, dtype):
    layer = unused_layer(kind, dtype, device)
    start = threading.Barrier(4)

    def run(_):
        start.wait()
        return layer(), layer.w.nbytes

    with ThreadPoolExecutor(start.parties) as pool:
        for result, _ in pool.map(run, range(start.parties)):
            assert_within(result, layer.expected)


@pytest.mark.gpu
def test_a_second_stream_does_not_read_what_the_first_has_yet_to_write(kind, dtype):
    layer = unused_layer(kind, dtype)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        first = layer()
    with torch.cuda.stream(torch.cuda.Stream()):
        second = layer()
    torch.cuda.synchronize()
    assert_within(first, layer.expected)
    assert_within(second, layer.expected)


@pytest.mark.gpu
def test_a_capture_may_begin_before_the_first_use_has_run(kind, dtype):
    layer, graph = unused_layer(kind, dtype), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        layer()
        graph.capture_begin()  # unlike torch.cuda.graph, it does not wait for the device
        result = layer()
        graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()
    assert_within(result, layer.expected)


@pytest.mark.gpu
def test_a_packed_weight_may_be_dropped_while_another_stream_uses_it(kind, dtype):
    layer = unused_layer(kind, dtype)
    layer()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        result = layer()
    del layer.w
    reused = [torch.full((1 << size,), torch.nan, device="cuda") for size in [*range(12, 18)] * 4]
    torch.cuda.synchronize()
    assert_within(result, layer.expected)
    assert all(tensor.isnan().all() for tensor in reused)


@pytest.mark.gpu
def test_the_first_use_may_be_captured_in_a_graph(kind, dtype):
    layer = unused_layer(kind, dtype)
    graph, result = capture(None, layer)
    # Nothing of the graph has run yet, so this call cannot rely on it.
    assert_within(layer(), layer.expected)
    for _ in range(2):
        result.fill_(torch.nan)
        graph.replay()
        assert_within(result, layer.expected)
    del graph, result
    torch.cuda.empty_cache()
    assert_within(layer(), layer.expected)


@pytest.mark.gpu
def test_a_graph_reads_a_raw_weight_anew(kind, dtype):
    layer = layer_of(kind, dtype, "cuda")
    w = layer.w.clone()
    layer.w.zero_()
    graph, result = capture(None, layer)
    graph.replay()
    layer.w.copy_(w)
    graph.replay()
    assert_within(result, layer.expected)
