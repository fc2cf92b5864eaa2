"""For each ONNX operator, a function that adds the engine's nodes for it."""

from sateen._onnx.converters import elementwise, indexing, layers, layout, products, reductions
from sateen._onnx.node import Converter

CONVERTERS: dict[str, Converter] = (
    elementwise.CONVERTERS
    | indexing.CONVERTERS
    | layers.CONVERTERS
    | layout.CONVERTERS
    | products.CONVERTERS
    | reductions.CONVERTERS
)
