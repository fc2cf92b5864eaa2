"""Other libraries' linear layers, each with its best settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F

from sateen.bench._contest import Entries, Run
from sateen.bench._onnx import onnx_model, onnx_session


class Inputs(NamedTuple):
    x: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None
    gate: torch.Tensor | None  # the c of gelu(y) * c; None for a plain layer

    def with_transposed_storage(self) -> Inputs:
        """The same values with the weight stored as [K, N]."""
        return self._replace(weight=self.weight.T.contiguous().T)


def compile_afresh(
    function: Callable[..., torch.Tensor], *, autotune: bool
) -> Callable[..., torch.Tensor]:
    # The shapes of a suite would together pass the recompile limit. With fullgraph, passing it is
    # an error instead of a silent return to eager mode.
    torch.compiler.reset()
    mode = "max-autotune-no-cudagraphs" if autotune else "default"
    return torch.compile(function, dynamic=False, fullgraph=True, mode=mode)


def gpu_peers(sets: list[Inputs], *, autotune: bool) -> Entries:
    layouts = {"W[N,K]": sets, "W[K,N]": [each.with_transposed_storage() for each in sets]}
    if sets[0].gate is None:
        return {f"cuBLAS {name}": partial(_eager, each) for name, each in layouts.items()}

    compiled = compile_afresh(_layer, autotune=autotune)
    peers: Entries = {}
    for name, each in layouts.items():
        peers[f"eager {name}"] = partial(_eager, each)
        peers[f"torch.compile {name}"] = partial(_apply, compiled, each)
    return peers


def cpu_peers(inputs: Inputs) -> Entries:
    transposed = inputs.with_transposed_storage()
    return {
        "ONNX Runtime": partial(_onnx_runtime, inputs),
        "PyTorch W[N,K]": partial(_eager, [inputs]),
        "PyTorch W[K,N]": partial(_eager, [transposed]),
        "PyTorch oneDNN packed": partial(_onednn, inputs),
        "PyTorch MKL packed": partial(_mkl, inputs),
        "NumPy W[N,K]": partial(_numpy, inputs),
        "NumPy W[K,N]": partial(_numpy, transposed),
    }


def _layer(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, gate: torch.Tensor | None
) -> torch.Tensor:
    return _finish(F.linear(x, weight, bias), gate)


def _finish(y: torch.Tensor, gate: torch.Tensor | None) -> torch.Tensor:
    return y if gate is None else F.gelu(y).mul_(gate)


def _apply(layer: Callable[..., torch.Tensor], sets: list[Inputs]) -> Run:
    return lambda i: layer(*sets[i])


def _eager(sets: list[Inputs]) -> Run:
    return _apply(_layer, sets)


def _onednn(inputs: Inputs) -> Run:
    x, weight, bias, gate = inputs
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
    linear = partial(torch.ops.mkldnn._linear_pointwise.default, x, packed, bias)
    if gate is None:
        return lambda _: linear("none", [], "")
    return lambda _: linear("gelu", [], "none").mul_(gate)


def _mkl(inputs: Inputs) -> Run:
    x, weight, bias, gate = inputs
    packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
    linear = partial(torch.ops.mkl._mkl_linear.default, x, packed, weight, bias, len(x))
    return lambda _: _finish(linear(), gate)


def _numpy(inputs: Inputs) -> Run:
    x, weight = inputs.x.numpy(), inputs.weight.numpy()
    bias, gate = (None if each is None else each.numpy() for each in (inputs.bias, inputs.gate))
    if gate is not None:
        from scipy.special import ndtr  # NumPy has no erf

    def run(_: int) -> torch.Tensor:
        y = x @ weight.T
        if bias is not None:
            y += bias
        if gate is not None:
            y *= ndtr(y)
            y *= gate
        return torch.from_numpy(y)

    return run


def _onnx_runtime(inputs: Inputs) -> Run:
    from onnx import helper

    feeds = {"x": inputs.x.numpy()}
    bias = {} if inputs.bias is None else {"b": inputs.bias.numpy()}
    if inputs.gate is None:
        nodes = [helper.make_node("Gemm", ["x", "w", *bias], ["out"], transB=1)]
        weight = inputs.weight
    else:
        # Written this way, the bias is fused with the activation and costs no pass of its own.
        feeds["c"] = inputs.gate.numpy()
        nodes = [
            helper.make_node("MatMul", ["x", "w"], ["y"]),
            helper.make_node("BiasGelu", ["y", "b"], ["h"], domain="com.microsoft"),
            helper.make_node("Mul", ["h", "c"], ["out"]),
        ]
        weight = inputs.weight.T
    constants = {"w": weight.numpy(), **bias}
    session = onnx_session(onnx_model(nodes, feeds, constants))
    return lambda _: torch.from_numpy(session.run(None, feeds)[0])
