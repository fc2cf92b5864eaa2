"""The ONNX importer. It only translates: the engine folds and fuses."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from sateen._arrays import dtype_name
from sateen._engine.description import Description

__all__ = ["describe"]


def describe(path: str | os.PathLike[str], dtype: Any = None) -> Description:
    """The model in a file. With `dtype`, all that is float32 in it has that type."""
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError(
            "Engine.from_onnx: reading ONNX needs the onnx package; run `pip install onnx`",
            name="onnx",
        )
    from sateen._onnx.reading import read_model
    from sateen._onnx.translation import translate

    floats = "float32" if dtype is None else dtype_name(dtype, "Engine.from_onnx", "dtype")
    path = os.fspath(path)
    return translate(read_model(path), path, floats)
