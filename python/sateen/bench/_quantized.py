"""Linear layers with a quantised weight, beside ONNX Runtime's on the same codes."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import torch

import sateen as st
from sateen.bench._contest import Contest, Entries, Expected, Run, Setting
from sateen.bench._onnx import onnx_model, onnx_session
from sateen.bench._problems import Quantized

# MatMulNBits's levels of accuracy.
_FLOAT_TOKENS, _INT8_TOKENS = 1, 4


def quantized_contest(problem: Quantized, setting: Setting) -> Contest:
    x, bias = setting.normal(problem.tokens, problem.k), setting.normal(problem.n)
    weight = st.quantize(
        setting.normal(problem.n, problem.k, scale=problem.k**-0.5),
        problem.format,
        activations=problem.activations,
    )
    dense, parts = weight.to_dense().double(), weight.parts()
    exact = Expected.of_product(x.double() @ dense.T + bias, problem.k, x.dtype)
    ours = of_rivals = exact
    if problem.activations:
        step = x.abs().amax(-1, keepdim=True) / 127
        ours = Expected((x / step).round().double() * step @ dense.T + bias, exact.bound)
        # Each library rounds on scales of its own, and the rows of the weight have norms near 1.
        of_rivals = Expected(exact.value, exact.bound + step)

    peers: Entries = {}
    if problem.format == "int4":
        level = _INT8_TOKENS if problem.activations else _FLOAT_TOKENS
        peers["ONNX Runtime MatMulNBits"] = partial(_n_bits, x, parts, bias, level)
    else:
        peers["ONNX Runtime dynamic int8"] = partial(_dynamic, x, parts, bias)
    return Contest(
        calls=[partial(st.linear, x, weight, bias)],
        peers=peers,
        expected=lambda _: ours,
        expected_of_rivals=lambda _: of_rivals,
    )


def _session(operation: str, x: torch.Tensor, inputs: dict[str, Any], **attributes: int) -> Run:
    """An input that is None is left out."""
    from onnx import helper

    names = ["" if value is None else name for name, value in inputs.items()]
    node = helper.make_node(operation, ["x", *names], ["out"], domain="com.microsoft", **attributes)  # type: ignore[arg-type]
    feeds = {"x": x.numpy()}
    constants = {name: value for name, value in inputs.items() if value is not None}
    session = onnx_session(onnx_model([node], feeds, constants))
    return lambda _: torch.from_numpy(session.run(None, feeds)[0])


def _n_bits(x: torch.Tensor, parts: dict[str, Any], bias: torch.Tensor, level: int) -> Run:
    (n, k), size, groups = parts["shape"], parts["group_size"], parts["scales"].shape[1]
    codes = np.pad(parts["codes"], ((0, 0), (0, (groups * size - k) // 2)))
    # Only packed zero points reach its fast kernels.
    zeros = np.pad(parts["zero_points"] + 8, ((0, 0), (0, groups % 2))).astype(np.uint8)
    inputs = {
        "codes": codes.reshape(n, groups, -1),
        "scales": parts["scales"],
        "zero_points": zeros[:, ::2] | zeros[:, 1::2] << 4,
        "g_idx": None,
        "bias": bias.numpy(),
    }
    return _session(
        "MatMulNBits", x, inputs, K=k, N=n, bits=4, block_size=size, accuracy_level=level
    )


def _dynamic(x: torch.Tensor, parts: dict[str, Any], bias: torch.Tensor) -> Run:
    inputs = {
        "codes": parts["codes"].view(np.int8).T.copy(),
        "scales": parts["scales"][:, 0],
        "zero_points": None,
        "bias": bias.numpy(),
    }
    return _session("DynamicQuantizeMatMul", x, inputs)
