"""For each ONNX operator, a function that adds the engine's nodes for it."""

from sateen._onnx.converters import (
    elementwise,
    indexing,
    layers,
    layout,
    products,
    quantization,
    quantized_products,
    reductions,
)
from sateen._onnx.node import Converter

CONVERTERS: dict[str, Converter] = (
    elementwise.CONVERTERS
    | indexing.CONVERTERS
    | layers.CONVERTERS
    | layout.CONVERTERS
    | products.CONVERTERS
    | quantization.CONVERTERS
    | quantized_products.CONVERTERS
    | reductions.CONVERTERS
)
TAKE_CODES = {
    *quantization.CONVERTERS,
    *quantized_products.CONVERTERS,
    *("Cast", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements"),
    *("GatherND", "Identity", "Pad", "Reshape", "Shape", "Size", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
"""The operators that know quantised types, or only move their bytes."""
