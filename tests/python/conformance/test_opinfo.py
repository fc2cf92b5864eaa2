"""PyTorch's own samples and error inputs, against its float64 results."""

import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sateen as st
from reference import FLOATS, Bounded, assert_within

# Each test takes one share of the samples, so that none compiles many kernels.
SHARES = 16
# Relative to the largest sum of magnitudes, which is what Winograd's error follows.
TOLERANCE = 2.0**-18


def addmm(c, a, b, *, alpha=1, beta=1):
    return st.matmul(a, b, epilogue=lambda y: alpha * y + beta * c)


OURS = {
    "addmm": addmm,
    "bmm": st.matmul,
    "matmul": st.matmul,
    "nn.functional.conv1d": st.conv1d,
    "nn.functional.conv2d": st.conv2d,
    "nn.functional.conv_transpose2d": st.conv_transpose2d,
    "nn.functional.linear": st.linear,
}


@pytest.fixture(scope="session")
def opinfo(tmp_path_factory):
    path = tmp_path_factory.mktemp("opinfo") / "inputs.pt"
    command = [sys.executable, Path(__file__).with_name("opinfo_samples.py"), path, *OURS]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    return torch.load(path, weights_only=True)


def each_tensor(function, arguments):
    return [None if each is None else function(each) for each in arguments]


def check(name, arguments, keywords, device, dtype):
    rounded = each_tensor(lambda tensor: tensor.to(dtype), arguments)
    wide = each_tensor(torch.Tensor.double, rounded)
    theirs = operator.attrgetter(name)(torch)
    magnitudes = theirs(*each_tensor(torch.abs, wide), **keywords).numpy()
    expected = Bounded(theirs(*wide, **keywords), TOLERANCE * magnitudes.max(initial=0))
    result = OURS[name](*each_tensor(lambda tensor: tensor.to(device), rounded), **keywords)
    assert result.dtype == dtype
    assert_within(result, expected, f"{name} {each_tensor(torch.Tensor.size, wide)} {keywords}")


def test_each_operator_has_samples(opinfo):
    assert {name for name, _, _ in opinfo["samples"]} == OURS.keys()


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("share", range(SHARES))
def test_samples(share, device, opinfo):
    # A GPU compiles kernels for each type, and ONNX's cases are in float32.
    for dtype in FLOATS if device == "cpu" else [torch.bfloat16]:
        for sample in opinfo["samples"][share::SHARES]:
            check(*sample, device, dtype)


def test_error_inputs(device, opinfo):
    def narrow(tensor):
        # Most are in float64, which would be refused before their own fault is seen.
        return tensor.to(device, torch.float32 if tensor.is_floating_point() else None)

    assert opinfo["errors"]
    for name, arguments, keywords in opinfo["errors"]:
        with pytest.raises((TypeError, ValueError), match=f"^{name.split('.')[-1]}: "):
            OURS[name](*each_tensor(narrow, arguments), **keywords)
