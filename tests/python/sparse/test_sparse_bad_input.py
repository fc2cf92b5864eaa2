"""What the sparse interface refuses, and how it says so."""

import pytest
import torch

import sateen as st

DENSE = torch.ones(8, 8)


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        *((text, 'must be "2:4" or "V:2:M"') for text in ("", "2:8", "64:2:", "64:2:8 ", "a:2:8")),
        *(
            (text, 'must be "2:4" or "V:2:M"')
            for text in ("-64:2:8", "64:2:8:1", "64:2:" + "9" * 30)
        ),
        *((text, "V in V:2:M must be 16, ") for text in ("1:2:4", "8:2:8", "48:2:8", "512:2:8")),
        ("64:1:8", "N in V:N:M must be 2"),
        *((text, "M in V:2:M must be from 4 to 256") for text in ("64:2:3", "64:2:257")),
    ],
)
def test_patterns(pattern, rule):
    with pytest.raises(ValueError, match=f'prune: the pattern is "{pattern}"; .*{rule}'):
        st.sparse.prune(DENSE, pattern)


def fused(epilogue, x=DENSE, **keywords):
    return st.linear(x, DENSE, epilogue=epilogue, **keywords)


def twice(y):
    return st.sparsify(y), st.sparsify(-y)


# Each takes a constant tensor and one that an epilogue has written.
WRONG_VALUES = {
    r"prune: dense has shape \[\]": lambda s, h: st.sparse.prune(DENSE[0, 0], "2:4"),
    r"\[8, 8\] and scores \[8\]": lambda s, h: st.sparse.prune(DENSE, "2:4", DENSE[0]),
    r"x has shape \[8, 7\] and weight \[8, 8\]": lambda s, h: st.linear(DENSE[:, :7], s),
    "must have two axes": lambda s, h: st.linear(DENSE, st.sparse.prune(DENSE[0], "2:4")),
    'linear: .*only "2:4".*prune': lambda s, h: fused(lambda y: st.sparsify(y, "64:2:8")),
    "sparsify can only be returned": lambda s, h: fused(lambda y: st.sparsify(y) + 1),
    "apply sparsify last": lambda s, h: fused(lambda y: st.sparsify(y).sum()),
    "a reduction can only be returned": lambda s, h: fused(lambda y: st.sparsify(y.sum(-1))),
    "at least one axis": lambda s, h: st.matmul(DENSE[0], DENSE[0], epilogue=st.sparsify),
    "out is a constant SparseTensor": lambda s, h: fused(st.sparsify, out=s),
    "out overlaps x": lambda s, h: fused(st.sparsify, h, out=h),
    "out overlaps weight": lambda s, h: st.linear(DENSE, h, epilogue=st.sparsify, out=h),
    r"out\[0\] overlaps out\[1\]": lambda s, h: fused(twice, out=(h, h)),
    r"out\[1\] has shape \[8, 8\]": lambda s, h: fused(twice, DENSE[:3], out=(None, h)),
    "to: device is 'gpu'": lambda s, h: s.to("gpu"),
    "to: framework is 'jax'": lambda s, h: s.to("cpu", framework="jax"),
    "NumPy has no arrays on cuda": lambda s, h: s.to("cuda", framework="numpy"),
}
WRONG_TYPES = {
    r"the pattern is \(2, 4\)": lambda s, h: st.sparse.prune(DENSE, (2, 4)),
    "from_dense: dense is bool": lambda s, h: st.sparse.from_dense(DENSE.bool(), "2:4"),
    "prune: scores is bool": lambda s, h: st.sparse.prune(DENSE, "2:4", DENSE.bool()),
    "both sparse.*to_dense": lambda s, h: st.linear(h, s),
    "x is float16 and weight float32": lambda s, h: st.linear(DENSE.half(), s),
    "matmul: a has type SparseTensor.*to_dense": lambda s, h: st.matmul(s, DENSE),
    "matmul: b has type SparseTensor.*to_dense": lambda s, h: st.matmul(DENSE, s),
    "an operand has type SparseTensor": lambda s, h: fused(lambda y: y + s),
    "out is an array, and its result is sp": lambda s, h: fused(st.sparsify, out=DENSE.clone()),
    "out is a SparseTensor, and its result is dense": lambda s, h: fused(None, out=h),
    "make one with": lambda s, h: st.SparseTensor(),
}


@pytest.mark.parametrize("message", WRONG_VALUES | WRONG_TYPES)
def test_refused_before_anything_is_written(message):
    constant, written = st.sparse.prune(DENSE, "2:4"), fused(st.sparsify)
    before = written.to_dense()
    with pytest.raises(ValueError if message in WRONG_VALUES else TypeError, match=message):
        (WRONG_VALUES | WRONG_TYPES)[message](constant, written)
    assert torch.equal(written.to_dense(), before)


def test_a_missing_gpu():
    with pytest.raises(st.DeviceError, match="to: there is no cuda:99"):
        st.sparse.prune(DENSE, "2:4").to("cuda:99")
