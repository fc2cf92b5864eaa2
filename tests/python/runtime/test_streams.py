"""GPU work follows the caller's stream, allocator and graph capture."""

import pytest
import torch

import sateen as st
from reference import exact_linear, small_integers
from streams import STALL_CYCLES, capture, operands

pytestmark = pytest.mark.gpu

# An odd K leaves rows unaligned, which is where a plan may take workspace.
both_alignments = pytest.mark.parametrize("k", [256, 251])


def test_a_fused_layer_is_one_launch():
    x, w = operands(197, 3072, 768)
    bias, c = x.new_ones(3072), x.new_ones(197, 3072)
    assert st.explain(st.linear, x, w, bias, epilogue=lambda y: st.gelu(y) * c).launches == 1


@both_alignments
def test_work_is_queued_on_the_current_stream_and_not_waited_for(k):
    values, w = operands(200, 136, k)
    x = torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Loading a kernel and growing the allocator's pool may both wait for the device.
        st.linear(x, st.pack(w))
        torch.cuda._sleep(STALL_CYCLES)
        x.copy_(values)
        result = st.linear(x, st.pack(w))
        assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert torch.equal(result, exact_linear(values, w))


@pytest.mark.parametrize("tokens", [1, 200, 4000])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_launch_sees_what_the_kernel_before_it_wrote(dtype, tokens):
    x = small_integers(tokens, 256, dtype=dtype, device="cuda")
    shift, bias = torch.eye(256).roll(1, 0).to(x), x.new_ones(256)
    expected = x.roll(60, 1) + 90
    for _ in range(30):
        x = st.linear(st.linear(x.add_(1), shift, bias), shift, bias)
    assert torch.equal(x, expected)


def test_a_launch_sees_a_weight_that_the_launch_before_it_wrote():
    x, w = operands(256, 256, 256)
    identity, written = torch.eye(256).to(x), torch.empty_like(w)
    st.linear(w, identity, out=written)
    graph, result = capture(None, lambda: st.linear(x, st.linear(w, identity, out=written)))
    for _ in range(10):
        w.copy_(small_integers(256, 256))
        graph.replay()
        assert torch.equal(result, exact_linear(x, w))


@both_alignments
def test_a_graph_replays_with_new_inputs(k):
    x, w = operands(200, 136, k)
    c = x.new_zeros(200, 1)
    # No call comes first, so the kernel is compiled and loaded during the capture.
    graph, result = capture(None, lambda: st.linear(x, w, epilogue=lambda y: -(c - y)))
    for value in range(3):
        x.copy_(small_integers(200, k))
        c.fill_(value)
        graph.replay()
        assert torch.equal(result, exact_linear(x, w, -c))


@both_alignments
def test_a_graph_outlives_another_from_its_stream(k):
    x, w = operands(200, 136, k)
    st.linear(x, w)
    stream = torch.cuda.Stream()
    first = capture(stream, lambda: st.linear(x, w))
    graph, result = capture(stream, lambda: st.linear(x, w))
    del first
    torch.cuda.empty_cache()
    bystanders = [torch.full((1 << size,), 7.0, device="cuda") for size in range(8, 22)]
    graph.replay()
    assert torch.equal(result, exact_linear(x, w))
    assert all(tensor.eq(7).all() for tensor in bystanders)


def test_memory_comes_from_the_frameworks_allocator_and_goes_back():
    x, w = operands(1000, 1003, 1001)
    out = x.new_empty(1000, 1003)

    def total(kind):
        return torch.cuda.memory_stats()[f"allocated_bytes.all.{kind}"]

    allocated, freed = total("allocated"), total("freed")
    st.linear(x, w, out=out)
    assert total("allocated") - allocated >= st.explain(st.linear, x, w, out=out).workspace_bytes
    assert total("freed") - freed >= total("allocated") - allocated

    allocated = total("allocated")
    packed = st.pack(w)
    nbytes, freed = packed.nbytes, total("freed")
    assert total("allocated") - allocated >= nbytes
    del packed
    assert total("freed") - freed >= nbytes


def test_a_packed_weight_may_be_dropped_while_another_stream_uses_it():
    x, w = operands(200, 512, 512)
    packed = st.pack(w)
    # Both kernels are loaded first, since loading would wait out the stall.
    st.linear(x, packed).fill_(torch.nan)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(STALL_CYCLES)
        result = st.linear(x, packed)
    nbytes = packed.nbytes
    del packed
    reused = [torch.full((nbytes // 2,), torch.nan, dtype=x.dtype, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    assert torch.equal(result, exact_linear(x, w))
    assert all(tensor.isnan().all() for tensor in reused)
