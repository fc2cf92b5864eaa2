"""Other libraries' convolutions with bias and ReLU, each with its best settings."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F

from sateen.bench._contest import Converted, Entries, Run
from sateen.bench._onnx import onnx_model, optimized_steps


class Layer(NamedTuple):
    x: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    stride: int
    padding: int

    def stored(self, layout: torch.memory_format) -> Layer:
        """The same values in another order."""
        x, weight = (each.contiguous(memory_format=layout) for each in (self.x, self.weight))
        return self._replace(x=x, weight=weight)

    def double(self) -> Layer:
        return self._replace(
            x=self.x.double(), weight=self.weight.double(), bias=self.bias.double()
        )

    def convolve(self) -> torch.Tensor:
        return F.conv2d(*self)


def gpu_peers(sets: list[Layer]) -> Entries:
    peers: Entries = {}
    for name, layout in (("NHWC", torch.channels_last), ("NCHW", torch.contiguous_format)):
        stored = [each.stored(layout) for each in sets]
        peers[f"cuDNN fused {name}"] = partial(_cudnn, _fused, stored)
        peers[f"cuDNN {name}"] = partial(_cudnn, _unfused, stored)
    return peers


def cpu_peers(layer: Layer) -> Entries:
    return {
        "ONNX Runtime": partial(_onnx_runtime, layer.stored(torch.contiguous_format)),
        "oneDNN packed": partial(_onednn, layer.stored(torch.channels_last)),
    }


def _fused(layer: Layer) -> torch.Tensor:
    x, weight, bias, stride, padding = layer
    return torch.cudnn_convolution_relu(x, weight, bias, [stride] * 2, [padding] * 2, [1, 1], 1)


def _unfused(layer: Layer) -> torch.Tensor:
    return layer.convolve().relu_()


def _cudnn(function: Callable[[Layer], torch.Tensor], sets: list[Layer]) -> Run:
    def run(i: int) -> torch.Tensor:
        # The first call searches cuDNN's algorithms. float32 is to mean IEEE, as it does for us.
        with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
            return function(sets[i])

    return run


def _onednn(layer: Layer) -> Run:
    x, weight, bias, stride, padding = layer
    geometry = [padding] * 2, [stride] * 2, [1, 1], 1
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))
    convolve = partial(torch.ops.mkldnn._convolution_pointwise.default, x, packed, bias, *geometry)
    return lambda _: convolve("relu", [], "")


def _onnx_runtime(layer: Layer) -> Run:
    from onnx import helper

    x, weight, bias, stride, padding = layer
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["y"], strides=[stride] * 2, pads=[padding] * 4),
        helper.make_node("Relu", ["y"], ["out"]),
    ]
    model = onnx_model(nodes, {"x": x.numpy()}, {"w": weight.numpy(), "b": bias.numpy()})

    # It reorders x into blocks of channels and the result out of them. A model pays that once.
    steps = optimized_steps(model)
    (at,) = (i for i, step in enumerate(steps) if "Conv" in step.operation)
    blocked = reduce(lambda value, step: step.run(value), steps[:at], x.numpy())
    return Converted(
        lambda _: steps[at].run(blocked),
        lambda y: torch.from_numpy(reduce(lambda value, step: step.run(value), steps[at + 1 :], y)),
    )
