"""PyTorch's own samples and error inputs, against its float64 results."""

import operator
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import sateen as st
from attention_reference import attention, normalized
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
ATTENTION = "nn.functional.scaled_dot_product_attention"
# With PyTorch's default eps.
NORMS = {
    "nn.functional.layer_norm": (st.layer_norm, 1e-5),
    "nn.functional.rms_norm": (st.rms_norm, 2.0**-23),
}
NAMES = {*OURS, *NORMS, ATTENTION}


@pytest.fixture(scope="session")
def opinfo(tmp_path_factory):
    path = tmp_path_factory.mktemp("opinfo") / "inputs.pt"
    command = [sys.executable, Path(__file__).with_name("opinfo_samples.py"), path, *NAMES]
    subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    return torch.load(path, weights_only=True)


def each_tensor(function, arguments):
    return [None if each is None else function(each) for each in arguments]


def check(name, arguments, keywords, device, dtype):
    rounded = each_tensor(lambda tensor: tensor.to(dtype), arguments)
    if OURS[name] is st.linear and rounded[1].ndim == 1:
        with pytest.raises(ValueError, match=r"weight .* must have two axes"):
            st.linear(*each_tensor(lambda tensor: tensor.to(device), rounded))
        name, rounded = "matmul", rounded[:2]
    wide = each_tensor(torch.Tensor.double, rounded)
    theirs = operator.attrgetter(name)(torch)
    magnitudes = theirs(*each_tensor(torch.abs, wide), **keywords).numpy()
    expected = Bounded(theirs(*wide, **keywords), TOLERANCE * magnitudes.max(initial=0))
    result = OURS[name](*each_tensor(lambda tensor: tensor.to(device), rounded), **keywords)
    assert result.dtype == dtype
    assert_within(result, expected, f"{name} {each_tensor(torch.Tensor.size, wide)} {keywords}")


def samples_of(opinfo, names, kind="samples"):
    return [sample for sample in opinfo[kind] if sample[0] in names]


def types_on(device):
    # A GPU compiles kernels for each type, and ONNX's cases are in float32.
    return FLOATS if device == "cpu" else [torch.bfloat16]


def test_each_operator_has_samples(opinfo):
    assert {name for name, _, _ in opinfo["samples"]} == NAMES


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("share", range(SHARES))
def test_samples(share, device, opinfo):
    for dtype in types_on(device):
        for sample in samples_of(opinfo, OURS)[share::SHARES]:
            check(*sample, device, dtype)


def check_attention(q, k, v, attn_mask=None, is_causal=False):
    wide = each_tensor(lambda tensor: tensor.cpu().double(), (q, k, v, attn_mask))
    expected = F.scaled_dot_product_attention(*wide, is_causal=is_causal)
    if is_causal:  # PyTorch's first query sees the first key, so none sees the last ones.
        k, v = k[..., : q.shape[-2], :], v[..., : q.shape[-2], :]
    keywords = {"mask": attn_mask, "causal": is_causal}
    error = attention(q, k, v, **keywords).error
    assert_within(st.attention(q, k, v, **keywords), Bounded(expected, error), str(q.shape))


def test_attention_samples(device, opinfo):
    for dtype in types_on(device):
        for _, arguments, keywords in samples_of(opinfo, {ATTENTION}):
            if not keywords["dropout_p"]:
                tensors = (*arguments, keywords.get("attn_mask"))
                moved = (each if each is None else each.to(device, dtype) for each in tensors)
                check_attention(*moved, keywords["is_causal"])


def check_norm(name, x, shape, vectors, eps):
    ours, rows, flat = NORMS[name][0], x.flatten(-len(shape)), [each.flatten() for each in vectors]
    if eps < 0:
        with pytest.raises(ValueError, match="not negative"):
            ours(rows, *flat, eps=eps)
        return
    wide, *wide_vectors = (each.cpu().double() for each in (x, *vectors))
    expected = operator.attrgetter(name)(torch)(wide, shape, *wide_vectors, eps=eps)
    error = normalized(rows, *flat, eps=eps, centred=ours is st.layer_norm).error
    assert_within(ours(rows, *flat, eps=eps), Bounded(expected.view(rows.shape), error), name)


def test_norm_samples(device, opinfo):
    for dtype in types_on(device):
        for name, (x, shape, *vectors), keywords in samples_of(opinfo, NORMS):
            moved = [each.to(device, dtype) for each in vectors]
            check_norm(name, x.to(device, dtype), shape, moved, keywords.get("eps", NORMS[name][1]))


def test_error_inputs(device, opinfo):
    def narrow(tensor):
        # Most are in float64, which would be refused before their own fault is seen.
        return tensor.to(device, torch.float32 if tensor.is_floating_point() else None)

    errors = samples_of(opinfo, OURS, "errors")
    assert errors
    for name, arguments, keywords in errors:
        operation = "matmul" if name in ("addmm", "bmm") else name.split(".")[-1]
        with pytest.raises((TypeError, ValueError), match=f"^{operation}: "):
            OURS[name](*each_tensor(narrow, arguments), **keywords)
