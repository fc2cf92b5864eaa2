"""A convolution refuses bad input with its cause and remedy, before anything is written."""

import numpy as np
import pytest
import torch

import sateen as st
from layouts import ones

SPARSE = st.sparse.prune(ones(8, 8), "2:4")

# Each row replaces arguments of a good call: x [2, 4, 6, 6], w [8, 4, 3, 3], out [2, 8, 4, 4].
CASES = {
    "x rank": ({"x": ones(4, 6)}, ValueError, r"\[4, 6\]; it must be \[N, C, H, W\] or \[C, H"),
    "weight rank": ({"w": ones(8, 4, 3)}, ValueError, r"must be \[K, C / groups, R, S\]"),
    "packed matrix": ({"w": st.pack(ones(8, 36))}, ValueError, r"weight has shape \[8, 36\]"),
    "channels": ({"w": ones(8, 3, 3, 3)}, ValueError, "x's 4 channels must be"),
    "no taps": ({"w": ones(8, 4, 0, 3)}, ValueError, "at least one tap"),
    "filter too large": ({"dilation": 3}, ValueError, "spans 7, more than the padded height"),
    "bias shape": ({"bias": ones(8, 1, 1)}, ValueError, r"bias must have shape \[8\]"),
    "mixed types": ({"w": ones(8, 4, 3, 3, dtype="f2")}, TypeError, "x is float32 and weight"),
    "gradient": ({"w": torch.nn.Conv2d(4, 8, 3).weight}, ValueError, "w requires a gradient"),
    "sparse x": ({"x": SPARSE}, TypeError, "x has type SparseTensor; pass its .to_dense"),
    "sparse w": ({"w": SPARSE}, TypeError, "w has type SparseTensor; pass its .to_dense"),
    "stride 0": ({"stride": (1, 0)}, ValueError, "stride is 0; it must be from 1"),
    "stride float": ({"stride": 1.0}, TypeError, "stride is 1.0; pass an integer, or two"),
    "stride bool": ({"stride": True}, TypeError, "stride is True; pass an integer"),
    "three strides": ({"stride": (1, 1, 1)}, TypeError, r"stride is \(1, 1, 1\); pass"),
    "huge stride": ({"stride": 2**64}, ValueError, "fit in 64 bits"),
    "dilation": ({"dilation": -1}, ValueError, "dilation is -1"),
    "input_dilation": ({"input_dilation": None}, TypeError, "input_dilation is None; pass"),
    "negative padding": ({"padding": ((0, 0), (0, -1))}, ValueError, "padding is -1"),
    "huge padding": ({"padding": 2**40}, ValueError, "padding is 1099511627776"),
    "four paddings": ({"padding": (1, 1, 1, 1)}, TypeError, r"\(\(top, bottom\), \(left, right"),
    "padding word": ({"padding": "full"}, ValueError, "padding is 'full'; pass .*\"same\""),
    "groups 0": ({"groups": 0}, ValueError, "groups is 0; it must be at least 1"),
    "groups 3": ({"groups": 3}, ValueError, "must be a multiple of groups"),
    "groups pair": ({"groups": (1, 1)}, TypeError, r"groups is \(1, 1\); pass an integer"),
    "flip": ({"flip": "no"}, TypeError, "flip is 'no'; pass True or False"),
    "algorithm": ({"algorithm": "fft"}, ValueError, 'pass "auto", "gemm" or "winograd"'),
    "algorithm type": ({"algorithm": None}, TypeError, "algorithm is None"),
    "winograd": ({"algorithm": "winograd", "stride": 2}, ValueError, r"3x3 with stride \[2, 2\]"),
    "chunk": ({"epilogue": lambda y: y.chunk(2)[0], "out": None}, ValueError, "uses chunk"),
    "operand": ({"epilogue": lambda y: y + ones(8)}, ValueError, r"\[8\]"),
    "out shape": ({"out": ones(2, 4, 4, 8)}, ValueError, r"out has shape \[2, 4, 4, 8\]"),
    "config": ({"config": "fastest"}, ValueError, '"fastest" is not valid'),
}


@pytest.mark.parametrize("explain", [False, True])
@pytest.mark.parametrize(("changes", "error", "message"), CASES.values(), ids=CASES)
def test_bad_arguments(changes, error, message, explain):
    out = np.full((2, 8, 4, 4), 7, np.float32)
    arguments = {"x": ones(2, 4, 6, 6), "w": ones(8, 4, 3, 3), "out": out} | changes
    with pytest.raises(error, match=f"^conv2d: .*{message}"):
        st.explain(st.conv2d, **arguments) if explain else st.conv2d(**arguments)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"padding": "same"}, "padding is 'same'; pass"),
        ({"padding": 3}, "the padding leaves the result a height of -1"),
        ({"stride": 2, "output_padding": 2}, "output_padding is 2 with stride 2"),
        ({"stride": 2, "algorithm": "winograd"}, r"Winograd needs .* stride \[2, 2\]"),
    ],
)
def test_bad_transposed_parameters(keywords, message):
    with pytest.raises(ValueError, match=f"^conv_transpose2d: .*{message}"):
        st.conv_transpose2d(ones(1, 4, 3, 3), ones(4, 8, 3, 3), **keywords)


def test_bad_parameters_of_one_axis():
    x, w = ones(1, 4, 9), ones(8, 4, 3)
    with pytest.raises(TypeError, match=r"conv1d: stride is \(1, 1\); pass an integer"):
        st.conv1d(x, w, stride=(1, 1))
    with pytest.raises(ValueError, match="conv1d: Winograd needs a 3x3 filter"):
        st.conv1d(x, w, algorithm="winograd")


def test_the_result_may_not_overwrite_x(device):
    x, w = torch.ones(1, 4, 6, 6, device=device), torch.ones(4, 4, 3, 3, device=device)
    with pytest.raises(ValueError, match=r"conv2d: .*overlaps"):
        st.conv2d(x, w, padding=1, out=x)
    assert x.eq(1).all()


def test_linear_refuses_a_packed_filter():
    with pytest.raises(ValueError, match=r"linear: weight has shape \[8, 4, 1, 1\]"):
        st.linear(ones(2, 4), st.pack(ones(8, 4, 1, 1)))
