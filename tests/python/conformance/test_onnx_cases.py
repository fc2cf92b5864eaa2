"""ONNX's own backend cases for its products and convolutions."""

import dataclasses
import importlib
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx.backend.test import loader
from onnx.backend.test.case import node as node_cases
from onnx.numpy_helper import to_array

import sateen as st


def gemm(a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0, broadcast=1):
    return st.linear(
        a.mT if transA else a,
        b if transB else b.T,
        epilogue=lambda y: alpha * y if c is None else alpha * y + beta * c,
    )


def sides(pads):
    """ONNX lists what comes before each axis, and then what comes after."""
    return tuple(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


def split(total, auto_pad):
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == b"SAME_UPPER" else (more, less)


def conv(x, w, bias=None, *, kernel_shape, auto_pad=None, group=1, **attributes):
    axes = len(kernel_shape)
    strides = tuple(attributes.pop("strides", [1] * axes))
    dilations = tuple(attributes.pop("dilations", [1] * axes))
    padding = sides(attributes.pop("pads", [0, 0] * axes))
    assert not attributes
    if auto_pad:
        padding = tuple(
            split(taps - 1 - (size - 1) % stride, auto_pad)
            for size, taps, stride in zip(x.shape[2:], kernel_shape, strides, strict=True)
        )
    operation, padding = (st.conv1d, *padding) if axes == 1 else (st.conv2d, padding)
    return operation(x, w, bias, stride=strides, padding=padding, dilation=dilations, groups=group)


def conv_transpose(
    x,
    w,
    bias=None,
    *,
    kernel_shape=None,
    strides=(1, 1),
    dilations=(1, 1),
    pads=(0, 0, 0, 0),
    output_padding=(0, 0),
    output_shape=None,
    auto_pad=None,
    group=1,
):
    if x.ndim == 3:  # There is no conv_transpose1d, so the signal is a map of one row.
        return conv_transpose(x[:, :, None], w[:, :, None], bias)[:, :, 0]
    sizes, taps = np.array(x.shape[2:]), np.array(kernel_shape or w.shape[2:])
    whole = (sizes - 1) * strides + (taps - 1) * dilations + 1
    padding = sides(pads)
    if output_shape:
        output_padding = (output_shape - whole).tolist()
    if auto_pad:
        padding = tuple(split(total, auto_pad) for total in (whole - sizes * strides).tolist())
    return st.conv_transpose2d(
        x,
        w,
        bias,
        stride=tuple(strides),
        padding=padding,
        output_padding=tuple(output_padding),
        dilation=tuple(dilations),
        groups=group,
    )


OURS = {"MatMul": st.matmul, "Gemm": gemm, "Conv": conv, "ConvTranspose": conv_transpose}
OPERATORS = OURS | {
    "Transpose": lambda x, perm: x.permute(perm),
    "Constant": lambda value: to_array(value).item(),
}


def concerns_us(name, model):
    types = {node.op_type for node in model.graph.node}
    # There is no 3-D convolution.
    return (
        types & OURS.keys() and types <= OPERATORS.keys() and not re.search("conv.*3d", name, re.I)
    )


def load_node_cases():
    """Importing an operator's module makes its cases.

    The loader returns the same list after importing every operator, which takes ten seconds.
    """
    for operator in OURS:
        importlib.import_module(f"{node_cases.__name__}.{operator.lower()}")
    return [case for case in node_cases._NodeTestCases if concerns_us(case.name, case.model)]


def load_exported_cases():
    """Models that PyTorch exported. ONNX's package has them up to version 1.23."""
    for kind in sorted(Path(loader.DATA_DIR).glob("pytorch-*")):
        for case in sorted(loader.load_model_tests(kind=kind.name), key=lambda case: case.name):
            model = onnx.load(Path(case.model_dir, "model.onnx"))
            if concerns_us(case.name, model):
                files = sorted(Path(case.model_dir).glob("test_data_set_0/*.pb"))
                *inputs, output = (to_array(onnx.load_tensor(each)) for each in files)
                yield dataclasses.replace(case, model=model, data_sets=[(inputs, [output])])


CASES = [*load_node_cases(), *load_exported_cases()]


def test_each_operator_has_cases():
    assert {case.model.graph.node[0].op_type for case in CASES} >= OURS.keys()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, device):
    graph, ((inputs, (expected,)),) = case.model.graph, case.data_sets
    arrays = {each.name: to_array(each) for each in graph.initializer}
    free = [each.name for each in graph.input if each.name not in arrays]
    arrays |= zip(free, inputs, strict=True)
    values = {name: torch.tensor(each, device=device) for name, each in arrays.items()}
    for node in graph.node:
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        arguments = [values[name] for name in node.input]
        values[node.output[0]] = OPERATORS[node.op_type](*arguments, **attributes)
    result = values[graph.output[0].name].cpu().numpy()
    np.testing.assert_allclose(result, expected, case.rtol, case.atol, strict=True)
