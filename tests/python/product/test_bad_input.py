"""Bad input is refused with its cause and remedy, before anything is written."""

import warnings

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import sateen as st
from layouts import ones


def read_only(array):
    array.flags.writeable = False
    return array


def nested():
    with warnings.catch_warnings(action="ignore"):
        return torch.nested.nested_tensor([torch.ones(1, 8), torch.ones(3, 8)])


def freed():
    tensor = torch.ones(4, 8)
    tensor.untyped_storage().resize_(0)
    return tensor


MISALIGNED = np.frombuffer(bytes(129), np.float32, offset=1).reshape(4, 8)
RECORD_FIELD = np.ones((4, 8), [("value", np.float32), ("flag", np.int8)])["value"]

# Each row replaces arguments of a good call with x [4, 8], w [3, 8] and out [4, 3].
CASES = {
    "k": ({"w": ones(3, 7)}, ValueError, r"\[4, 8\] and weight \[3, 7\]; their last axes"),
    "packed k": ({"w": st.pack(ones(3, 7))}, ValueError, "their last axes must match"),
    "weight rank": ({"w": ones(2, 3, 8)}, ValueError, "must have two axes"),
    "no axes": ({"x": ones()}, ValueError, "at least one axis"),
    "too many axes": ({"x": ones(*[1] * 16, 8)}, ValueError, "x cannot be used.*16"),
    "bias shape": ({"bias": ones(4)}, ValueError, r"bias must have shape \[3\]"),
    "float64": ({"x": ones(4, 8, dtype=float)}, TypeError, "x has type float64; convert it"),
    "integers": ({"w": torch.ones(3, 8).int()}, TypeError, "w has type int32; convert it"),
    "complex": ({"bias": torch.ones(3).cfloat()}, TypeError, "bias has type complex64"),
    "bool": ({"x": ones(4, 8, dtype=bool)}, TypeError, "x is bool.*convert it"),
    "mixed types": ({"w": ones(3, 8, dtype="f2")}, TypeError, "x is float32 and weight float16"),
    "list": ({"x": [[1.0] * 8] * 4}, TypeError, "x has type list; pass a NumPy, PyTorch or CuPy"),
    "byte order": ({"x": ones(4, 8, dtype=">f4")}, TypeError, "byte order.*astype"),
    "misaligned": ({"x": MISALIGNED}, ValueError, "not aligned to 4 bytes; pass a copy"),
    "record field": ({"x": RECORD_FIELD}, ValueError, "not aligned to 4 bytes; pass a copy"),
    "masked": ({"x": np.ma.ones((4, 8), "f4")}, TypeError, "MaskedArray.*plain numpy.ndarray"),
    "gradient": ({"w": torch.ones(3, 8, requires_grad=True)}, ValueError, "w requires.*no_grad"),
    "negated": ({"x": torch.ones(4, 8).cfloat().conj().imag}, ValueError, "resolve_neg"),
    "sparse": ({"w": torch.ones(3, 8).to_sparse()}, TypeError, "to_dense"),
    "nested": ({"x": nested()}, TypeError, "nested tensor"),
    "meta": ({"x": torch.ones(4, 8, device="meta")}, ValueError, "x is on meta; move it"),
    "fake": ({"x": FakeTensorMode().from_tensor(torch.ones(4, 8))}, TypeError, "FakeTensor"),
    "freed": ({"x": freed()}, ValueError, "no storage"),
    "out shape": ({"out": ones(3, 4)}, ValueError, r"out has shape \[3, 4\].*\[4, 3\]"),
    "out read-only": ({"out": read_only(ones(4, 3))}, ValueError, "read-only; pass a writable"),
    "out broadcast": ({"out": torch.ones(3).expand(4, 3)}, ValueError, "overlap each other"),
    "out_dtype": ({"out_dtype": np.float64}, TypeError, "out_dtype is float64; it must be"),
    "out_dtype and out": ({"out_dtype": "float16"}, TypeError, "leave out_dtype out"),
    "config": ({"config": "fastest"}, ValueError, '"fastest" is not valid.*valid ones are'),
    "config type": ({"config": 3}, TypeError, "explain's candidates"),
}


@pytest.mark.parametrize("explained", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_bad_argument(name, explained):
    replaced, error, message = CASES[name]
    out = ones(4, 3)
    arguments = {"x": ones(4, 8), "w": ones(3, 8), "out": out} | replaced
    with pytest.raises(error, match=f"^linear: .*{message}"):
        st.explain(st.linear, **arguments) if explained else st.linear(**arguments)
    assert (out == 1).all()


def test_out_may_not_overlap_an_input(device):
    a, b, c = torch.ones(3, 8, 8, device=device)
    for arguments, name in [
        ({"x": c, "w": b}, "x"),
        ({"x": a, "w": c}, "weight"),
        ({"x": a, "w": b, "bias": c[2]}, "bias"),
        ({"x": a, "w": b, "epilogue": lambda y: y + c.T}, "an epilogue operand"),
    ]:
        with pytest.raises(ValueError, match=f"linear: out overlaps {name}; "):
            st.linear(**arguments, out=c)
    assert c.eq(1).all()


@pytest.mark.parametrize("shape", [(), (3,)])
def test_an_operand_that_needs_a_gradient(shape):
    c = torch.ones(shape, requires_grad=True)
    with pytest.raises(ValueError, match="an operand requires a gradient"):
        st.linear(ones(4, 8), ones(3, 8), epilogue=lambda y: c * y)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["x", "w", "packed", "bias", "out", "operand"])
def test_mixed_devices(name):
    def array(key, *shape):
        return torch.ones(shape, device="cpu" if key == name else "cuda")

    w = st.pack(array("packed", 3, 8)) if name == "packed" else array("w", 3, 8)
    with pytest.raises(ValueError, match=r"linear: x is on .*; move all arrays to one device"):
        st.linear(
            array("x", 4, 8),
            w,
            array("bias", 3),
            epilogue=lambda y: y * array("operand", 3),
            out=array("out", 4, 3),
        )


def test_bad_weight_to_pack():
    with pytest.raises(ValueError, match=r"pack: weight has shape \[8\]; it must have two axes"):
        st.pack(ones(8))
    with pytest.raises(TypeError, match="pack: w has type float64"):
        st.pack(ones(3, 8, dtype=float))
    with pytest.raises(ValueError, match="pack: w requires a gradient"):
        st.pack(torch.nn.Linear(8, 3).weight)


def test_explain_needs_an_operation():
    with pytest.raises(TypeError, match=r"st.explain\(st.linear, x, w\)"):
        st.explain(ones(4, 8), ones(3, 8))
