"""Making sparse tensors, and reading them back."""

import copy
import math
import pickle
import random

import numpy as np
import pytest
import torch

import sateen as st
from layouts import Placed, random_strides
from properties import seeds
from reference import FLOATS, assert_equal, small_integers, type_name
from sparse_cases import block_of, random_pattern, reference_mask, with_random_mask

SIZES = [1, 2, 3, 5, 17, 64, 65, 129, 300]


def strided(rng, values, dtype, device):
    strides = random_strides(rng, values.shape, negative=False, broadcast=True)
    return Placed(values.shape, dtype, device, strides, rng.randrange(3)).write(values).tensor()


def random_shape(rng):
    leading = rng.choice([[], [], [2], [3, 2]])
    return (*leading, rng.choice(SIZES), rng.choice([*SIZES, 1032]))[rng.random() < 0.15 :]


def bits(tensor):
    return tensor.cpu().view(torch.int32 if tensor.dtype == torch.float32 else torch.int16)


@seeds(0, cpu=120, gpu=12)
def test_prune_keeps_what_its_definition_says(device, seed, tmp_path):
    rng = random.Random(seed)
    shape, pattern = random_shape(rng), random_pattern(rng)
    # Integers tie often.
    values = small_integers(*shape) if seed % 2 else torch.randn(shape)
    values[torch.rand(shape) < 0.002] = torch.nan
    dense = strided(rng, values, rng.choice(FLOATS), device)
    scores = strided(rng, torch.randn(shape), rng.choice(FLOATS), device) if seed % 3 == 0 else None

    sparse = st.sparse.prune(dense, pattern, scores)
    assert (sparse.shape, sparse.pattern) == (shape, pattern)
    assert (sparse.dtype, sparse.device) == (dense.dtype, dense.device)
    mask = reference_mask(dense.cpu().abs() if scores is None else scores.cpu(), pattern)
    assert_equal(sparse.mask().cpu(), mask, pattern)
    assert_equal(bits(sparse.to_dense()), bits(dense).where(mask, 0), pattern)

    # A file holds every value and index, those past the edge too.
    on_cpu = st.sparse.prune(dense.cpu(), pattern, None if scores is None else scores.cpu())
    st.save(tmp_path / "here", {"w": sparse})
    st.save(tmp_path / "cpu", {"w": on_cpu})
    assert (tmp_path / "here").read_bytes() == (tmp_path / "cpu").read_bytes()


@seeds(200, cpu=60, gpu=4)
def test_from_dense_is_exact(device, seed):
    rng = random.Random(seed)
    shape, pattern, dtype = random_shape(rng), random_pattern(rng), rng.choice(FLOATS)
    _, values = with_random_mask(small_integers(*shape, dtype=dtype), pattern, "cpu")
    strides = random_strides(rng, shape, negative=False, broadcast=False)
    dense = Placed(shape, dtype, device, strides, 1).write(values).tensor()
    sparse = st.sparse.from_dense(dense, pattern)
    assert sparse.device == dense.device
    assert_equal(sparse.to_dense(), dense, pattern)


@pytest.mark.parametrize("make", [st.sparse.prune, st.sparse.from_dense])
def test_negative_strides(device, make):
    _, values = with_random_mask(torch.randn(20, 30), "16:2:7", "cpu")
    dense = Placed((20, 30), torch.float32, device, (-31, -1)).write(values).ndarray()
    assert bool((make(dense, "16:2:7").to_dense() == dense).all())


@pytest.mark.parametrize(
    ("pattern", "places", "message"),
    [
        ("2:4", [(19, 4), (19, 5), (19, 7)], "row 19 has 3 non-zeros in .* columns 4 to 7"),
        ("16:2:5", [(3, 5), (3, 6), (3, 9)], "row 3 has 3 non-zeros in .* columns 5 to 9"),
        (
            "16:2:6",
            [(16, 6), (16, 7), (17, 8), (18, 9), (19, 10)],
            "rows 16 to 19 and columns 6 to 10 has non-zeros in 5 columns",
        ),
    ],
)
def test_from_dense_names_the_block_that_is_too_full(device, pattern, places, message):
    dense = torch.zeros(20, 11, device=device)
    for place in places:
        dense[place] = torch.nan
    with pytest.raises(ValueError, match=f"from_dense: .*{message}.*use prune"):
        st.sparse.from_dense(dense, pattern)


@pytest.mark.parametrize("pattern", ["2:4", "64:2:5"])
@pytest.mark.parametrize("shape", [(0,), (0, 8), (8, 0), (2, 0, 5)])
def test_empty_tensors(device, shape, pattern, tmp_path):
    dense = torch.ones(shape, device=device)
    st.save(tmp_path / "w", {"w": st.sparse.prune(dense, pattern)})
    for sparse in (st.load(tmp_path / "w")["w"], st.sparse.from_dense(dense, pattern)):
        assert sparse.shape == sparse.to_dense().shape == sparse.mask().shape == shape


@pytest.mark.parametrize("pattern", ["2:4", "16:2:5", "64:2:8", "128:2:32", "256:2:7"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)
def test_storage_is_little_more_than_values_and_indices(device, dtype, pattern):
    rows, columns = 768, 3072
    v, m = block_of(pattern)
    groups = math.ceil(columns / m)
    least = rows * groups * (2 * dtype.itemsize + 0.5) + (m > 4) * rows / v * groups * 4
    sparse = st.sparse.from_dense(torch.zeros(rows, columns, dtype=dtype), pattern).to(device)
    assert 0.9 * least <= sparse.nbytes <= 1.1 * least


def test_a_tensor_keeps_to_its_framework():
    dense = np.arange(8, dtype=np.float16).reshape(2, 4)
    sparse = st.sparse.prune(dense, "2:4")
    np.testing.assert_array_equal(sparse.to_dense(), [[0, 0, 2, 3], [0, 0, 6, 7]])
    assert (sparse.dtype, sparse.mask().dtype, sparse.device) == (np.float16, np.bool_, "cpu")
    assert repr(sparse) == "SparseTensor(shape=(2, 4), pattern='2:4', dtype=float16, device=cpu)"
    assert isinstance(st.linear(sparse, dense), np.ndarray)
    assert sparse.to("cpu") is copy.deepcopy(sparse) is sparse

    moved = sparse.to(torch.device("cpu"), framework="torch")
    assert_equal(moved.to_dense(), torch.from_numpy(sparse.to_dense()))
    with pytest.raises(TypeError, match=r"sateen\.save"):
        pickle.dumps(sparse)


@pytest.mark.gpu
def test_moving_between_devices_and_frameworks():
    cupy = pytest.importorskip("cupy")
    sparse = st.sparse.prune(torch.randn(70, 50).numpy(), "32:2:6")
    dense = torch.from_numpy(sparse.to_dense())
    assert_equal(sparse.to("cuda").to_dense(), dense.cuda())
    assert_equal(sparse.to("cuda:0").to("cpu").to_dense(), dense)

    in_cupy = sparse.to("cuda", framework="cupy")
    assert isinstance(in_cupy.to_dense(), cupy.ndarray)
    assert in_cupy.to(in_cupy.device) is in_cupy
    np.testing.assert_array_equal(in_cupy.to("cpu").to_dense(), sparse.to_dense())
    with pytest.raises(TypeError, match=r"belongs to CuPy.*move it to PyTorch"):
        st.linear(dense.cuda(), in_cupy)
    with pytest.raises(ValueError, match="x is on cuda:0 and weight on cpu"):
        st.linear(dense.cuda(), sparse)
