"""Weights that something else has pruned are recognised, and no others."""

import numpy as np
import pytest

import sateen as st
from sateen._found_pattern import found_pattern


@pytest.mark.parametrize("pattern", ["2:4", "16:2:5", "64:2:8", "128:2:7", "256:2:32"])
@pytest.mark.parametrize("shape", [(512, 256), (300, 333)])
def test_each_pattern_either_way_round(pattern, shape):
    dense = np.random.default_rng(0).standard_normal(shape, np.float32)
    weight = st.sparse.prune(dense, pattern).to_dense()
    assert found_pattern(weight) == found_pattern(weight[..., None, None]) == (pattern, False)
    assert found_pattern(weight.T) == (pattern, True)
    weight[-1, :4] = weight[-4:, 0] = 1
    assert found_pattern(weight) is None


def test_other_zeros_are_no_pattern():
    random = np.random.default_rng(0).random((64, 64), np.float32)
    stripes = np.tile(np.array([1, 1, 0, 0]), (64, 16))
    for weight in (
        random,
        0 * random,
        np.eye(64, dtype=np.float32),
        random * (random < 0.5),
        stripes,
    ):
        assert found_pattern(weight) is None
