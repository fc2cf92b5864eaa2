"""Sparse and quantised tensors in safetensors files."""

import os
from collections.abc import Mapping
from typing import Any

from sateen import _core
from sateen._placement import Framework, place
from sateen._quantized_tensor import QuantizedTensor
from sateen._sparse_tensor import SparseTensor


def save(
    path: str | os.PathLike[str], tensors: Mapping[str, SparseTensor | QuantizedTensor]
) -> None:
    """Writes a safetensors file that any device can load. It is replaced whole or not at all."""
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"save: tensors has type {type(tensors).__name__}; pass a dict of named SparseTensors"
        )
    for name, tensor in tensors.items():
        if not isinstance(name, str) or not isinstance(tensor, SparseTensor | QuantizedTensor):
            raise TypeError(
                f"save: {name!r} names a {type(tensor).__name__}; each name must be a string and "
                "each value a SparseTensor or a QuantizedTensor, so keep dense arrays in a file of "
                "their own"
            )
    _core.write_tensors(
        os.fspath(path), {name: each._read_back() for name, each in tensors.items()}
    )


def load(
    path: str | os.PathLike[str], device: object = "cpu", *, framework: Framework | None = None
) -> dict[str, Any]:
    """Reads a file that `save` wrote: a `SparseTensor` or a `QuantizedTensor` for each name.

    Args:
        path: The file.
        device: "cpu", "cuda", "cuda:1", or a PyTorch or CuPy device.
        framework: "numpy", "torch" or "cupy". By default NumPy on the CPU. On a GPU it is PyTorch
            or else CuPy: one that has been imported, or else one that is installed.

    Raises:
        OSError: The file cannot be read.
        ValueError: A size, offset or index in it is wrong.
    """
    adapter, gpu = place("load", device, framework)
    stored = _core.read_tensors(os.fspath(path))
    tensors = {}
    for name in list(stored):
        kind = QuantizedTensor if isinstance(stored[name], _core.Codes) else SparseTensor
        tensors[name] = kind._lay_out(stored.pop(name), adapter, gpu)
    return tensors
