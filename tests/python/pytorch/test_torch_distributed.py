"""Tensor-parallel layers. Each `check_` function runs in both ranks of a gloo group on loopback."""

import datetime
import multiprocessing
import os
import subprocess
import sys
import weakref
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

import sateen as st
from sateen.torch import sparsify
from sateen.torch.distributed import ColumnParallelLinear, RowParallelLinear, shared_cuts

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def join(store, rank):
    os.environ.update(LOOPBACK)
    torch.set_num_threads(1)
    st.set_num_threads(1)
    timeout = datetime.timedelta(seconds=60)
    dist.init_process_group("gloo", store.as_uri(), timeout, world_size=2, rank=rank)


def seeded(check, *arguments):
    torch.manual_seed(0)
    with torch.no_grad():
        check(*arguments)


@pytest.fixture(scope="module")
def on_both_ranks(tmp_path_factory):
    store, spawn = tmp_path_factory.mktemp("group") / "store", multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, join, (store, 0)) as first,
        ProcessPoolExecutor(1, spawn, join, (store, 1)) as second,
    ):

        def run(*check):
            calls = [rank.submit(seeded, *check) for rank in (first, second)]
            for call in calls:
                call.result()

        yield run


def layer(inputs, outputs, pattern=None):
    linear = nn.Linear(inputs, outputs)
    if pattern:
        sparsify(nn.Sequential(linear), {"0": pattern})
    return linear


def check_single_layers(pattern, column_cuts, row_cuts):
    whole = layer(43, 75, pattern)
    column = ColumnParallelLinear(whole, epilogue=st.relu)
    gathered = ColumnParallelLinear(whole, epilogue=st.relu, gather_output=True)
    row = RowParallelLinear(whole, epilogue=st.relu)
    scattered = RowParallelLinear(whole, epilogue=st.relu, scatter_input=True)
    assert (column.cuts, row.cuts) == (column_cuts, row_cuts)
    assert {getattr(each.weight, "pattern", None) for each in (column, row)} == {pattern}
    for tokens in [(2, 5), (), (0,)]:
        x = torch.randn(*tokens, 43)
        expected = whole(x).relu()
        torch.testing.assert_close(column(x), expected[..., column.features])
        torch.testing.assert_close(gathered(x), expected)
        torch.testing.assert_close(row(x[..., row.features]), expected)
        torch.testing.assert_close(scattered(x), expected)


@pytest.mark.parametrize(
    ("pattern", "column_cuts", "row_cuts"),
    [
        (None, (0, 37, 75), (0, 21, 43)),
        ("2:4", (0, 37, 75), (0, 20, 43)),
        ("16:2:8", (0, 32, 75), (0, 24, 43)),
    ],
)
def test_uneven_shards_give_the_whole_layers_result(on_both_ranks, pattern, column_cuts, row_cuts):
    on_both_ranks(check_single_layers, pattern, column_cuts, row_cuts)


def check_gated_block(device):
    gate, up, down = layer(24, 150), layer(24, 150, "16:2:8"), layer(150, 24, "32:2:12")
    x = torch.randn(7, 24)
    expected = down(F.silu(gate(x)) * up(x)) + x
    shared = {"cuts": shared_cuts(gate, up, down), "device": device}
    assert shared["cuts"] == (0, 96, 150)
    assert shared_cuts(gate, gate.weight.T, multiple_of=50) == (0, 50, 150)
    gate = ColumnParallelLinear(gate, epilogue=st.silu, **shared)
    up = ColumnParallelLinear(up, epilogue=lambda y, gate: y * gate, **shared)
    down = RowParallelLinear(down, epilogue=lambda y, skip: y + skip, **shared)
    x = x.to(device)
    torch.testing.assert_close(down(up(x, gate(x)), x).cpu(), expected)


def test_layers_of_different_patterns_agree_on_their_cuts(on_both_ranks, device):
    on_both_ranks(check_gated_block, device)


def check_weights():
    x, bias = torch.randn(3, 40), torch.randn(48)
    sparse = st.sparse.prune(torch.randn(48, 40).numpy(), "16:2:8")
    dense = torch.from_numpy(sparse.to_dense())
    for weight in (dense, sparse):
        column = ColumnParallelLinear(weight, bias, gather_output=True)
        row = RowParallelLinear(weight, scatter_input=True)
        assert isinstance(row.weight, st.SparseTensor) == (weight is sparse)
        torch.testing.assert_close(column(x), F.linear(x, dense, bias))
        torch.testing.assert_close(row(x), F.linear(x, dense))


def check_rounding():
    # In bfloat16 the first rank's sum, 257, would round to 256.
    weight = torch.tensor([[256, 1, -256, 0]], dtype=torch.bfloat16)
    x, bias = weight.new_ones(4), weight.new_full((1,), 0.5)
    result = RowParallelLinear(weight, bias, scatter_input=True)(x)
    torch.testing.assert_close(result, weight.new_tensor([1.5]), rtol=0, atol=0)
    gathered = ColumnParallelLinear(weight.T, gather_output=True)(x[:1])
    torch.testing.assert_close(gathered, weight[0], rtol=0, atol=0)


def check_only_the_shard_is_kept():
    for pattern, prepare in [(None, st.pack), ("2:4", lambda w: st.sparse.prune(w, "2:4"))]:
        whole = layer(512, 512, pattern)
        shards = ColumnParallelLinear(whole), RowParallelLinear(whole)
        limit = 0.55 * prepare(whole.weight).nbytes
        storages = [weakref.ref(each.untyped_storage()) for each in whole.parameters()]
        del whole
        assert [storage() for storage in storages] == [None, None]
        assert all(shard.weight.nbytes < limit for shard in shards)


def check_compiled():
    up, down, x = layer(8, 16), layer(16, 8), torch.randn(3, 8)
    model = nn.Sequential(ColumnParallelLinear(up), nn.Tanh(), RowParallelLinear(down))
    torch.testing.assert_close(torch.compile(model, backend="eager")(x), down(up(x).tanh()))


def check_subgroup():
    group, whole, x = dist.new_group([1]), layer(8, 8), torch.randn(8)
    if dist.get_rank() == 1:
        torch.testing.assert_close(RowParallelLinear(whole, group=group)(x), whole(x))
        return
    with pytest.raises(ValueError, match="not in the group"):
        RowParallelLinear(whole, group=group)


def check_bad_layers():
    sparse, spoiled = layer(8, 32, "16:2:8"), layer(8, 32, "16:2:8")
    spoiled.weight.fill_(1)
    for make, message in [
        (lambda: RowParallelLinear(sparse), r"more ranks \(2\) than blocks \(1\)"),
        (lambda: ColumnParallelLinear(sparse, cuts=(0, 8, 32)), "multiples of 16"),
        (lambda: ColumnParallelLinear(sparse, cuts=(0, 32)), "must be 3 numbers"),
        (lambda: ColumnParallelLinear(sparse, torch.ones(32)), "its own bias"),
        (lambda: ColumnParallelLinear(torch.ones(4, 4), torch.ones(5)), r"must be \[4\]"),
        (lambda: ColumnParallelLinear(torch.ones(4)), r"must be \[N, K\]"),
        (lambda: ColumnParallelLinear(spoiled), "lost its pattern"),
        (lambda: shared_cuts(sparse, sparse), "gives 32 features and the last takes 8"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    with pytest.raises(TypeError, match="has type ReLU"):
        ColumnParallelLinear(nn.ReLU())


def check_bad_calls():
    up, down, x = layer(8, 48, "16:2:8"), layer(48, 8), torch.randn(2, 8)
    with pytest.raises(ValueError, match="the same shared_cuts"):
        RowParallelLinear(down)(ColumnParallelLinear(up)(x))
    with pytest.raises(ValueError, match="without chunk"):
        ColumnParallelLinear(up, epilogue=lambda y: y.chunk(2)[0])(x)
    with pytest.raises(TypeError, match="no epilogue"):
        ColumnParallelLinear(up)(x, x)
    with torch.enable_grad(), pytest.raises(ValueError, match="requires a gradient"):
        RowParallelLinear(down, scatter_input=True)(up(x))


@pytest.mark.parametrize(
    "check",
    [
        check_weights,
        check_rounding,
        check_only_the_shard_is_kept,
        check_compiled,
        check_subgroup,
        check_bad_layers,
        check_bad_calls,
    ],
)
def test_on_two_ranks(on_both_ranks, check):
    on_both_ranks(check)


def test_a_process_group_is_needed():
    with pytest.raises(RuntimeError, match="init_process_group"):
        ColumnParallelLinear(nn.Linear(4, 4))


def test_the_example_runs_under_torchrun():
    path = Path(__file__).parents[3] / "examples" / "python" / "tensor_parallel.py"
    options = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, path]
    done = subprocess.run(command, env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "cut at (0, 512, 1088)" in done.stdout
