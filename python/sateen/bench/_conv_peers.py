"""Other libraries' convolutions, each with its best settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from sateen.bench._contest import Converted, Entries, Run
from sateen.bench._onnx import onnx_model, optimized_steps
from sateen.bench._problems import Conv


class Layer(NamedTuple):
    problem: Conv
    x: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor | None  # None unless the problem is fused

    @property
    def geometry(self) -> dict[str, Any]:
        """As keywords, which PyTorch and Sateen name alike."""
        names = ["stride", "padding", "dilation", "groups"]
        names += ["output_padding"] * self.problem.transposed
        return {name: getattr(self.problem, name) for name in names}

    def stored(self, layout: torch.memory_format) -> Layer:
        """The same values in another order."""
        # Unlike `contiguous`, this also marks an array with one channel as channels-last.
        x, weight = (each.to(memory_format=layout) for each in (self.x, self.weight))
        return self._replace(x=x, weight=weight)

    def double(self) -> Layer:
        bias = None if self.bias is None else self.bias.double()
        return Layer(self.problem, self.x.double(), self.weight.double(), bias)

    def convolve(self) -> torch.Tensor:
        function = F.conv_transpose2d if self.problem.transposed else F.conv2d
        return function(self.x, self.weight, self.bias, **self.geometry)

    def compute(self) -> torch.Tensor:
        return self.convolve().relu_() if self.problem.fused else self.convolve()


def gpu_peers(sets: list[Layer]) -> Entries:
    peers: Entries = {}
    for name, layout in (("NHWC", torch.channels_last), ("NCHW", torch.contiguous_format)):
        stored = [each.stored(layout) for each in sets]
        if sets[0].problem.fused:
            peers[f"cuDNN fused {name}"] = partial(_cudnn, _fused, stored)
        peers[f"cuDNN {name}"] = partial(_cudnn, Layer.compute, stored)
    return peers


def cpu_peers(layer: Layer) -> Entries:
    return {
        "ONNX Runtime": partial(_onnx_runtime, layer.stored(torch.contiguous_format)),
        "oneDNN packed": partial(_onednn, layer.stored(torch.channels_last)),
    }


def _fused(layer: Layer) -> torch.Tensor:
    return torch.cudnn_convolution_relu(layer.x, layer.weight, layer.bias, **layer.geometry)


def _cudnn(function: Callable[[Layer], torch.Tensor], sets: list[Layer]) -> Run:
    def run(i: int) -> torch.Tensor:
        # The first call searches cuDNN's algorithms. float32 is to mean IEEE, as it does for us.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return function(sets[i])

    return run


def _onednn(layer: Layer) -> Run:
    problem, x, weight, bias = layer
    ops = torch.ops.mkldnn
    geometry = [problem.padding, problem.stride, problem.dilation, problem.groups]
    pack, convolve = ops._reorder_convolution_weight, ops._convolution_pointwise
    if problem.transposed:
        geometry.insert(1, problem.output_padding)
        pack = ops._reorder_convolution_transpose_weight
        convolve = ops._convolution_transpose_pointwise
    packed = pack(weight, *geometry, list(x.shape))
    activation = "relu" if problem.fused else "none"
    call = partial(convolve.default, x, packed, bias, *geometry, activation, [], "")
    return lambda _: call()


def _onnx_runtime(layer: Layer) -> Run:
    from onnx import helper

    problem, x, weight, bias = layer
    constants = {"w": weight.numpy()} | ({} if bias is None else {"b": bias.numpy()})
    nodes = [
        helper.make_node(
            "ConvTranspose" if problem.transposed else "Conv",
            ["x", *constants],
            ["y" if problem.fused else "out"],
            strides=problem.stride,
            pads=problem.padding * 2,
            dilations=problem.dilation,
            group=problem.groups,
            output_padding=problem.output_padding if problem.transposed else None,
        )
    ]
    if problem.fused:
        nodes.append(helper.make_node("Relu", ["y"], ["out"]))
    model = onnx_model(nodes, {"x": x.numpy()}, constants)

    # It reorders x into blocks of channels and the result out of them. A model pays that once.
    steps = optimized_steps(model)
    (at,) = (i for i, step in enumerate(steps) if "Conv" in step.operation)
    blocked = reduce(lambda value, step: step.run(value), steps[:at], x.numpy())
    return Converted(
        lambda _: steps[at].run(blocked),
        lambda _, y: torch.from_numpy(
            reduce(lambda value, step: step.run(value), steps[at + 1 :], y)
        ),
    )
