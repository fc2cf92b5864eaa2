"""ONNX files and the arrays in them."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

OLDEST_OPSET = 11


def read_model(path: str) -> onnx.ModelProto:
    """External data stays in its files."""
    with open(path, "rb") as file:
        content = file.read()
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except DecodeError:
        model = onnx.ModelProto()
    opset = opsets_of(model).get("")
    if not (model.ir_version and model.graph.output and model.opset_import):
        fault = _why_unreadable(content)
    elif opset is not None and opset < OLDEST_OPSET:
        fault = f"has opset {opset}; convert it to {OLDEST_OPSET} or later (onnx.version_converter)"
    elif opset is not None and opset > onnx.defs.onnx_opset_version():
        fault = f"has opset {opset}, which onnx {onnx.__version__} does not know; upgrade onnx"
    else:
        return model
    raise ValueError(f"Engine.from_onnx: {path} {fault}")


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in owner.opset_import}


def domain_of(proto: onnx.NodeProto | onnx.FunctionProto | onnx.OperatorSetIdProto) -> str:
    return "" if proto.domain == "ai.onnx" else proto.domain


def read_array(tensor: onnx.TensorProto, path: str) -> NDArray[Any]:
    """`path` is the model's. onnx refuses external data from outside its folder."""
    location = next((each.value for each in tensor.external_data if each.key == "location"), "")
    folder = os.path.dirname(os.path.abspath(path))
    # Hugging Face's cache links each file to a blob, and onnx follows no links.
    target = os.path.realpath(os.path.join(folder, location))
    copy = tensor
    if location and os.path.dirname(target) == os.path.dirname(os.path.realpath(path)):
        copy = onnx.TensorProto()
        copy.CopyFrom(tensor)
        folder, name = os.path.split(target)
        next(each for each in copy.external_data if each.key == "location").value = name
    try:
        return np.require(onnx.numpy_helper.to_array(copy, folder), requirements=("A", "C"))
    except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        if not location:
            fault = f"{path} is damaged"
        elif os.path.exists(target):
            fault = f"the external data {location} of {path} is truncated or cannot be used"
        else:
            fault = f"the external data {location} is missing; put it beside {path}"
        raise ValueError(f"Engine.from_onnx: {fault} (reading {tensor.name}: {error})") from None


def _why_unreadable(content: bytes) -> str:
    if not content:
        return "is empty"
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer; fetch the model with `git lfs pull`"
    if content[8:10] == b'{"':
        return "is a safetensors file, not ONNX; open an engine file with Engine.load"
    if content.startswith(b"\x08"):  # the tag of ir_version, which comes first
        return "is truncated or damaged; download or export it again"
    return "is not an ONNX model"
