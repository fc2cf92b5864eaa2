"""Sparse work follows the caller's stream, allocator and graph capture."""

import gc

import pytest
import torch

import sateen as st
from reference import assert_equal, exact_linear, small_integers
from sparse_cases import reference_mask, with_random_mask
from streams import STALL_CYCLES, capture, operands

pytestmark = pytest.mark.gpu


def pruned(dense, pattern):
    return dense * reference_mask(dense.cpu().abs(), pattern).to(dense.device)


@pytest.mark.parametrize("pattern", ["2:4", "64:2:8"])
def test_prune_and_linear_in_a_graph(pattern):
    x, w = operands(200, 192, 192)

    def run():
        return st.linear(x, st.sparse.prune(w, pattern)), st.linear(st.sparse.prune(x, pattern), w)

    run()
    graph, results = capture(None, run)
    for _ in range(3):
        x.copy_(small_integers(200, 192))
        w.copy_(small_integers(192, 192))
        graph.replay()
        assert_equal(results[0], exact_linear(x, pruned(w, pattern)))
        assert_equal(results[1], exact_linear(pruned(x, pattern), w))


def test_sparse_activations_in_a_graph():
    x, w = operands(200, 192, 192)

    def run():
        return st.linear(st.linear(x, w, epilogue=st.sparsify), w)

    run()
    graph, result = capture(None, run)
    for _ in range(3):
        x.copy_(small_integers(200, 192))
        graph.replay()
        assert_equal(result, exact_linear(pruned(exact_linear(x, w), "2:4"), w))


def test_a_tensor_that_is_dropped_outlives_the_work_on_another_stream():
    x, w = operands(200, 192, 192)
    gc.collect()
    before = torch.cuda.memory_allocated()
    sparse, dense = with_random_mask(w, "64:2:8", "cuda")
    nbytes, stream = sparse.nbytes, torch.cuda.Stream()
    assert torch.cuda.memory_allocated() - before >= nbytes
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        st.linear(x, sparse)
        torch.cuda._sleep(STALL_CYCLES)
        result = st.linear(x, sparse)
    del sparse
    reused = [torch.zeros(nbytes, dtype=torch.uint8, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    assert_equal(result, exact_linear(x, dense))
    del reused
