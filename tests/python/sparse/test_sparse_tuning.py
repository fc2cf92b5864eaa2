"""The tuner with sparse factors and outputs. A candidate that it drops is an error here."""

import json

import pytest
import torch

import sateen as st
from reference import assert_equal, exact_linear, small_integers
from sparse_cases import with_random_mask

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(path))
    return path


def test_a_sparse_weight_is_tuned_apart_from_other_patterns(device, store):
    x = small_integers(197, 192, dtype=torch.bfloat16, device=device)
    w = small_integers(192, 192, dtype=torch.bfloat16, device=device)
    sparse, dense = with_random_mask(w, "64:2:8", device)
    with st.tuning():
        assert_equal(st.linear(x, sparse), exact_linear(x, dense))
    (entry,) = json.loads(store.read_text())["entries"]
    assert "b=sparse-64:2:8" in entry["problem"]
    assert st.explain(st.linear, x, sparse).tuned
    for other in (w, *(with_random_mask(w, each, device)[0] for each in ("64:2:6", "32:2:8"))):
        assert not st.explain(st.linear, x, other).tuned


def test_sparse_activations_are_tuned_on_both_sides(device):
    x, w = (torch.randn(rows, 192).to(device, torch.bfloat16) for rows in (200, 192))
    with st.tuning():
        hidden = st.linear(x, w, epilogue=st.sparsify)
        result = st.linear(hidden, w)
    assert st.explain(st.linear, x, w, epilogue=st.sparsify).tuned
    assert st.explain(st.linear, hidden, w).tuned
    assert not st.explain(st.linear, x, w).tuned
    assert_equal(result, st.linear(st.linear(x, w, epilogue=st.sparsify), w))
