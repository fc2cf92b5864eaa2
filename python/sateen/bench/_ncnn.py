"""ncnn's convolution in float32, which chooses among Winograd's F(2,3), F(4,3) and F(6,3)."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch

import sateen as st
from sateen.bench._contest import Converted, Run
from sateen.bench._conv_peers import Layer

# Before a weight, this says that it is stored as plain float32.
_FLOAT32_TAG = bytes(4)


def ncnn_convolution(layer: Layer) -> Run:
    """For `Conv.square`. Images go in one by one, and stay in its packed layout at both ends."""
    import ncnn

    layer = layer.stored(torch.contiguous_format)
    net = ncnn.Net()
    options = net.opt
    options.num_threads = st.get_num_threads()
    options.use_vulkan_compute = False
    options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
    options.use_bf16_storage = False
    options.blob_allocator = _pool()
    _load(net, layer)

    def extract(image: Any) -> Any:
        with net.create_extractor() as extractor:
            extractor.input("x", image)
            status, result = extractor.extract("y", type=1)  # leaves it packed
        if status != 0:
            raise RuntimeError(f"ncnn failed with status {status}")
        return result

    def unpack(_: int, results: list[Any]) -> torch.Tensor:
        return torch.stack([torch.tensor(ncnn.convert_packing(y, 1).numpy()) for y in results])

    images = [ncnn.Mat(image.numpy()).clone() for image in layer.x]
    lanes = extract(images[0]).elempack
    images = [ncnn.convert_packing(image, lanes) for image in images]
    return Converted(lambda _: [extract(image) for image in images], unpack)


@functools.cache
def _pool() -> Any:
    """It must outlive every result. From its default pool, ncnn would copy each one out."""
    import ncnn

    return ncnn.PoolAllocator()


def _load(net: Any, layer: Layer) -> None:
    problem, x, weight, bias = layer
    assert bias is not None
    stride, padding = problem.stride[0], problem.padding[0]
    channels, height, width = x.shape[1:]
    # The format numbers its parameters. With the shapes as hints (-23330), ncnn picks Winograd's
    # tile for the map.
    description = (
        "7767517\n2 2\n"
        f"Input x 0 1 x -23330=4,3,{width},{height},{channels}\n"
        f"Convolution y 1 1 x y 0={len(weight)} 1={weight.shape[-1]} 3={stride} 4={padding} "
        f"5=1 6={weight.numel()} 9=1\n"  # with bias and ReLU
    )
    with tempfile.TemporaryDirectory(prefix="sateen-bench-") as folder:
        path = Path(folder, "weights.bin")
        path.write_bytes(_FLOAT32_TAG + weight.numpy().tobytes() + bias.numpy().tobytes())
        if net.load_param_mem(description) != 0 or net.load_model(str(path)) != 0:
            raise RuntimeError("ncnn refused the layer")
