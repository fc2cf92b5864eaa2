"""Attention against float64, on every candidate.

A GPU compiles a kernel for each type, head size and kind of mask, so the tests of special values
share a few of those.
"""

import itertools
import math

import numpy as np
import pytest
import torch

import sateen as st
from attention_cases import AttentionCase
from attention_reference import attention
from candidates import share
from layouts import Placed
from properties import check, seeds
from reference import assert_equal, assert_within, type_name
from streams import STALL_CYCLES, capture

SHARDS = 3
INT32 = torch.iinfo(torch.int32)

each_shard = pytest.mark.parametrize("shard", range(SHARDS))
both_widths = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)


@seeds(10_010, cpu=300, gpu=14)
def test_random_attention(device, seed):
    check(AttentionCase(seed, device, rich=False), seed, kernels=2)


@seeds(11_000, cpu=60, gpu=2)
def test_random_attention_with_chunks_and_reductions(device, seed):
    check(AttentionCase(seed, device, rich=True), seed, kernels=1)


def factors(batch, queries, keys, dtype, device, heads=(2, 2), features=64):
    q = 2 * torch.randn(batch, heads[0], queries, features)
    k, v = torch.randn(2, batch, heads[1], keys, features)
    return [each.to(device, dtype) for each in (q, k, v)]


def check_candidates(shard, q, k, v, expected=None, **keywords):
    """Each is within its bounds, writes nothing beside `out`, and gives the same bits again."""
    expected = expected or attention(q, k, v, **keywords)
    out = Placed(expected.value.shape, q.dtype, q.device)
    keywords["out"] = out.tensor()
    for config in share(st.explain(st.attention, q, k, v, **keywords).candidates, shard, SHARDS):
        note = f"{config}; q {list(q.shape)}, k {list(k.shape)}"
        out.clear()
        first = st.attention(q, k, v, **keywords, config=config).clone()
        assert_within(first, expected, note)
        assert_equal(st.attention(q, k, v, **keywords, config=config), first, note)
        out.assert_guards_intact(note)


def with_everything(q, k, lengths=None):
    """The keywords of a causal call with key lengths and an additive mask of zeros."""
    batch, _, queries, _ = q.shape
    lengths = torch.tensor(lengths or [k.shape[2]] * batch, dtype=torch.int32, device=q.device)
    mask = q.new_zeros(batch, 1, queries, k.shape[2])
    return {"mask": mask, "causal": True, "key_lengths": lengths}


@each_shard
def test_every_number_of_tokens_from_zero(device, shard):
    edges = [(n, n) for n in (*range(10), 16, 17, 49, 63, 64, 65, 128, 129, 197, 256, 257)]
    for queries, keys in [*edges, (5, 0), (0, 5), (1, 1500), (3, 700), (300, 1), (130, 520)]:
        check_candidates(shard, *factors(3, queries, keys, torch.float16, device, heads=(4, 2)))


@each_shard
@both_widths
@pytest.mark.parametrize("queries", [2, 150])
def test_nothing_beyond_a_key_length_counts_and_lengths_are_clamped(device, dtype, queries, shard):
    lengths = [INT32.min, -1, 0, 1, 2, 7, 63, 64, 65, 128, 149, 151, 256, 327, 328, 329, INT32.max]
    q, k, v = factors(len(lengths), queries, 328, dtype, device)
    keywords = with_everything(q, k, lengths)
    for entry, length in enumerate(lengths):
        unused = slice(min(max(length, 0), 328), None)
        k[entry, :, unused] = v[entry, :, unused] = keywords["mask"][entry, ..., unused] = math.nan
    check_candidates(shard, q, k, v, **keywords)


@each_shard
@both_widths
def test_minus_infinity_hides_keys_and_a_row_that_sees_none_is_zero(device, dtype, shard):
    q, k, v = factors(4, 150, 328, dtype, device)
    keywords = with_everything(q, k)
    mask = keywords["mask"].normal_()
    mask[0, :, ::3] = -math.inf
    mask[1, ..., :300] = -math.inf  # whole tiles, before the first key that counts
    mask[2, ..., 1:] = -math.inf
    mask[3] = -math.inf
    expected = attention(q, k, v, **keywords)
    assert not expected.error[0, :, ::3].any()
    check_candidates(shard, q, k, v, expected, **keywords)


@each_shard
@both_widths
def test_the_lowest_finite_mask_is_not_minus_infinity(device, dtype, shard):
    # Hugging Face pads with it. It swallows the scores, so a row of it averages the values.
    q, k, v = factors(2, 150, 328, dtype, device)
    keywords = with_everything(q, k)
    flat = q.clone()
    flat[0] = 0
    keywords["mask"][1, ..., 100:] = -math.inf
    expected = attention(flat, k, v, **keywords)
    keywords["mask"][0] = keywords["mask"][1, ..., 100:] = torch.finfo(dtype).min
    check_candidates(shard, q, k, v, expected, **keywords)


@each_shard
@pytest.mark.parametrize("scale", [1e3, -1e3, 1e30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=type_name)
def test_very_large_scores_pick_one_key(device, dtype, scale, shard):
    # A query's product with its own key is 64 * 900, beyond float16 once scaled, and far above
    # its products with the others.
    _, k, v = factors(2, 1, 328, dtype, device)
    k = 30 * k.sign()
    chosen = torch.randint(328, (150,), device=device)
    q = k[:, :, chosen] * math.copysign(1, scale)
    for config in share(st.explain(st.attention, q, k, v).candidates, shard, SHARDS):
        result = st.attention(q, k, v, scale=scale, config=config)
        torch.testing.assert_close(result, v[:, :, chosen], msg=lambda text, c=config: c + text)


@each_shard
def test_nan_spoils_only_the_rows_that_see_it(device, shard):
    q, k, v = factors(3, 150, 328, torch.float16, device)
    q[0, 1, 70, 3] = k[1, 0, 200, 5] = v[2, 1, 9, 7] = math.nan
    expected = torch.zeros(q.shape, dtype=torch.bool)
    expected[0, 1, 70] = expected[1, 0] = expected[2, 1, :, 7] = True
    for config in share(st.explain(st.attention, q, k, v).candidates, shard, SHARDS):
        assert_equal(st.attention(q, k, v, config=config).isnan().cpu(), expected, config)


def test_a_merged_projection_is_read_in_place_and_the_result_written_token_major(device):
    q, k, v = torch.randn(2, 197, 3, 6, 64).to(device, torch.float16).permute(2, 0, 3, 1, 4)
    tokens = q.new_empty(2, 197, 6 * 64)
    out = tokens.view(2, 197, 6, 64).transpose(1, 2)
    assert st.attention(q, k, v, out=out) is out
    assert_within(out, attention(q, k, v))
    assert st.explain(st.attention, q, k, v, out=out).launches == 1


def test_numpy_arrays_and_other_types_of_result():
    q, k, v = factors(2, 5, 9, torch.float16, "cpu")
    lengths = np.array([4, 0, 9], np.int32)[::-2]
    arrays = (each.numpy() for each in (q, k, v))
    result = st.attention(*arrays, key_lengths=lengths, scale=np.float32(0.5), out_dtype="float32")
    assert (result.dtype, result.flags.c_contiguous) == (np.float32, True)
    assert_within(result, attention(q, k, v, key_lengths=torch.tensor([9, 4]), scale=0.5))


@pytest.mark.parametrize("shape", [(0, 2, 3, 8), (2, 0, 3, 8), (2, 2, 0, 8)])
def test_an_empty_result(device, shape):
    q = torch.ones(shape, device=device)
    assert st.attention(q, q, q, causal=True).shape == shape


def test_tuning_stores_a_choice(device, tmp_path, monkeypatch):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    q, k, v = factors(3, 197, 197, torch.float16, device, heads=(4, 2))
    assert not st.explain(st.attention, q, k, v).tuned
    with st.tuning():
        result = st.attention(q, k, v)
    assert_within(result, attention(q, k, v))
    assert st.explain(st.attention, q, k, v).tuned


@pytest.mark.gpu
@each_shard
@pytest.mark.parametrize("queries", [1, 150])
def test_one_graph_serves_every_key_length(queries, shard):
    q, keys, values = factors(2, queries, 328, torch.bfloat16, "cuda")
    k, v = torch.zeros_like(keys), torch.zeros_like(values)
    keywords = with_everything(q, k)
    for config in share(st.explain(st.attention, q, k, v, **keywords).candidates, shard, SHARDS):

        def call(config=config):
            return st.attention(q, k, v, **keywords, config=config)

        call()
        graph, result = capture(None, call)
        for lengths in itertools.pairwise([0, 1, 64, 328, 65, 200, 0]):
            keywords["key_lengths"].copy_(torch.tensor(lengths))
            for entry, length in enumerate(lengths):
                k[entry], v[entry] = keys[entry], values[entry]
                k[entry, :, length:] = v[entry, :, length:] = math.nan
            graph.replay()
            assert_within(result, attention(q, k, v, **keywords), f"{config}, lengths {lengths}")


@pytest.mark.gpu
def test_work_is_queued_on_the_current_stream_and_not_waited_for():
    queries, k, v = factors(2, 150, 328, torch.bfloat16, "cuda")
    q, keywords = torch.zeros_like(queries), with_everything(queries, k, [328, 200])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # Loading a kernel and growing the allocator's pool may both wait for the device.
        st.attention(q, k, v, **keywords)
        torch.cuda._sleep(STALL_CYCLES)
        q.copy_(queries)
        result = st.attention(q, k, v, **keywords)
        assert not torch.cuda.current_stream().query()
    torch.cuda.synchronize()
    assert_within(result, attention(queries, k, v, **keywords))
