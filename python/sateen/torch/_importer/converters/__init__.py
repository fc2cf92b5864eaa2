"""A converter for each operator of ATen that the engine has. PyTorch decomposes the others.

The tables are by the operator's name, or by `name.overload` where the overloads differ.
"""

from __future__ import annotations

from typing import Any

from sateen.torch._importer.call import Converter
from sateen.torch._importer.converters import (
    creation,
    elementwise,
    indexing,
    layers,
    layout,
    quantized,
    reductions,
    windows,
)

_CONVERTERS: dict[str, Converter] = {
    name: converter
    for module in (creation, elementwise, indexing, layers, layout, quantized, reductions, windows)
    for name, converter in module.CONVERTERS.items()
}


def converter_for(schema: Any) -> Converter | None:
    """An operator that works in place has the converter of the one that returns a new tensor."""
    if schema is None or any(argument.is_out for argument in schema.arguments):
        return None
    name = schema.name.removeprefix("aten::")
    if schema.is_mutable:
        name = name.removesuffix("_")
    return _CONVERTERS.get(f"{name}.{schema.overload_name or 'default'}") or _CONVERTERS.get(name)
