"""Attention and the norms refuse bad input with its cause, before anything is written."""

import math

import numpy as np
import pytest
import torch

import sateen as st
from layouts import ones

SPARSE = st.sparse.prune(ones(16, 8), "2:4")


def both(*shape):
    return {"k": ones(*shape), "v": ones(*shape)}


# Each row replaces arguments of a good call with q and out [2, 4, 3, 8], and k and v [2, 2, 5, 8].
ATTENTION = {
    "heads": (both(2, 3, 5, 8), ValueError, "the 3 heads of k and v must divide the 4 of q"),
    "no key heads": (both(2, 0, 5, 8), ValueError, "the 0 heads of k and v must divide"),
    "features": ({"k": ones(2, 2, 5, 7)}, ValueError, "q has 8 features and k 7"),
    "wide": ({"v": ones(2, 2, 5, 257)}, ValueError, "1 to 256 features"),
    "tokens": ({"v": ones(2, 2, 6, 8)}, ValueError, "same number of heads and of tokens"),
    "batch": (both(3, 2, 5, 8), ValueError, r"\[3, 2, 5, 8\].*must broadcast"),
    "axes": ({"q": ones(3, 8)}, ValueError, "at least three axes"),
    "mixed types": ({"v": ones(2, 2, 5, 8, dtype="f2")}, TypeError, "q is float32 and v float16"),
    "integers": ({"k": ones(2, 2, 5, 8, dtype="i4")}, TypeError, "k has type int32; convert it"),
    "sparse": ({"q": SPARSE}, TypeError, "q has type SparseTensor"),
    "mask shape": ({"mask": ones(3, 4)}, ValueError, r"\[3, 4\], which does not broadcast"),
    "mask axes": ({"mask": ones(1, 2, 4, 3, 5)}, ValueError, "does not broadcast"),
    "mask type": ({"mask": ones(5, dtype="i4")}, TypeError, "mask has type int32"),
    "int64": ({"key_lengths": ones(2, dtype="i8")}, TypeError, "type int64; convert it to int32"),
    "long": ({"key_lengths": torch.ones(2).long()}, TypeError, "type int64; convert it to int32"),
    "float": ({"key_lengths": ones(2)}, TypeError, "key_lengths has type float32; .* to int32"),
    "list": ({"key_lengths": [5, 5]}, TypeError, "key_lengths has type list"),
    "lengths": ({"key_lengths": ones(3, dtype="i4")}, ValueError, r"must broadcast to \[2\]"),
    "causal": ({"causal": "yes"}, TypeError, "causal is 'yes'; pass True or False"),
    "scale type": ({"scale": "1"}, TypeError, "scale is '1'; pass a number"),
    "scale nan": ({"scale": math.nan}, ValueError, "must be finite"),
    "scale large": ({"scale": 1e39}, ValueError, "must be finite in float32"),
    "gradient": ({"mask": torch.ones(5, requires_grad=True)}, ValueError, "mask requires"),
    "out shape": ({"out": ones(2, 3, 4, 8)}, ValueError, r"the result's, \[2, 4, 3, 8\]"),
    "config": ({"config": "fastest"}, ValueError, '"fastest" is not valid'),
}
# The good call has x and out [4, 8].
NORM = {
    "weight shape": ({"weight": ones(4, 8)}, ValueError, r"weight must have shape \[8\]"),
    "no axes": ({"x": ones(), "out": None}, ValueError, "at least one axis"),
    "integers": ({"x": torch.ones(4, 8).int()}, TypeError, "x has type int32; convert it"),
    "bool": ({"weight": ones(8, dtype=bool)}, TypeError, "weight is bool"),
    "sparse": ({"x": SPARSE}, TypeError, "x has type SparseTensor"),
    "negative eps": ({"eps": -1e-5}, ValueError, "not negative"),
    "eps nan": ({"eps": math.nan}, ValueError, "must be finite"),
    "eps type": ({"eps": None}, TypeError, "eps is None; pass a number"),
    "out shape": ({"out": ones(8, 4)}, ValueError, r"the result's, \[4, 8\]"),
}


def assert_refused(operation, good, replaced, error, message):
    good["out"].fill(7)
    for function in (operation, lambda **given: st.explain(operation, **given)):
        with pytest.raises(error, match=f"^{operation.__name__}: .*{message}"):
            function(**good | replaced)
    assert np.all(good["out"] == 7)


@pytest.mark.parametrize("name", ATTENTION)
def test_bad_argument_of_attention(name):
    good = {"q": ones(2, 4, 3, 8), **both(2, 2, 5, 8), "out": ones(2, 4, 3, 8)}
    assert_refused(st.attention, good, *ATTENTION[name])


@pytest.mark.parametrize("operation", [st.layer_norm, st.rms_norm])
@pytest.mark.parametrize("name", NORM)
def test_bad_argument_of_a_norm(name, operation):
    assert_refused(operation, {"x": ones(4, 8), "out": ones(4, 8)}, *NORM[name])


@pytest.mark.parametrize("name", ["q", "k", "v", "mask"])
def test_out_may_not_overlap_an_input_of_attention(device, name):
    arrays = {each: torch.rand(1, 8, 8, device=device) for each in ("q", "k", "v", "mask")}
    before = arrays[name].clone()
    with pytest.raises(ValueError, match=f"attention: out overlaps {name}; "):
        st.attention(**arrays, out=arrays[name])
    assert torch.equal(arrays[name], before)


def test_out_may_not_overlap_part_of_a_norm(device):
    x = torch.ones(2, 8, 8, device=device)
    with pytest.raises(ValueError, match="out overlaps x; pass the very same view"):
        st.layer_norm(x[0], out=x[0].T)
    with pytest.raises(ValueError, match="out overlaps weight"):
        st.rms_norm(x[0], x[1, 3], out=x[1])
    assert x.eq(1).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["k", "v", "mask", "key_lengths", "out"])
def test_mixed_devices(name):
    arrays = {each: torch.ones(1, 1, 8, 8).cuda() for each in ("q", "k", "v", "mask", "out")}
    arrays["key_lengths"] = torch.ones(1, dtype=torch.int32).cuda()
    with pytest.raises(ValueError, match=f"attention: q is on .* and {name} on .*one device"):
        st.attention(**arrays | {name: arrays[name].cpu()})
