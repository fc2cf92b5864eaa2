"""Convolutions, pooling, norms and resizing."""

from __future__ import annotations

import functools
from typing import Any

from sateen._engine.description import Value
from sateen._onnx import quantized_weights
from sateen._onnx.node import END, Converter, Node
from sateen._onnx.tensor import UnsupportedError

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def _window(node: Node) -> dict[str, Any]:
    kernel = node.attribute("kernel_shape") or node.shape(1)[2:]
    if len(kernel) > 2:
        raise UnsupportedError("over more than two axes")
    padding, pads = node.choice("auto_pad", *_PADDINGS), node.attribute("pads")
    return {
        "strides": node.attribute("strides"),
        "dilations": node.attribute("dilations"),
        "pads": pads if padding == "NOTSET" else None,
        "same": {"SAME_UPPER": "upper", "SAME_LOWER": "lower"}.get(padding),
    }


def _conv(node: Node) -> Value:
    window, groups = _window(node), node.attribute("group")
    if groups == 1 and not any(window["pads"] or ()):
        taps = len(node.tensor(1).shape or ()) - 2
        if taps > 0 and (weight := quantized_weights.of_operand(node, summed=-1 - taps, taps=taps)):
            return _pointwise(node, weight, window["strides"] or [1] * taps)
    return node.emit("conv", node[0], node[1], node.optional(2), groups=groups, **window)


def _pointwise(node: Node, weight: quantized_weights.Weight, strides: list[int]) -> Value:
    count = len(strides)
    space = [*range(2, 2 + count)]

    def pixels(x: Value) -> Value:
        x = node.emit("slice", x, starts=[0] * count, ends=[END] * count, axes=space, steps=strides)
        return node.emit("permute", x, axes=[0, *space, 1])

    y = quantized_weights.product(node, weight, pixels)
    y = node.emit("add", y, node[2]) if node.has(2) else y
    return node.emit("permute", y, axes=[0, count + 1, *range(1, count + 1)])


def _conv_transpose(node: Node) -> Value:
    window = _window(node) | {"output_pads": node.attribute("output_padding")}
    if window["same"] or node.attribute("output_shape"):
        window |= _pads_for_output(node, window)
    groups = node.attribute("group")
    return node.emit("conv_transpose", node[0], node[1], node.optional(2), groups=groups, **window)


def _pads_for_output(node: Node, window: dict[str, Any]) -> dict[str, Any]:
    kernel = node.fixed_sizes(1, slice(2, None))
    strides, dilations = (window[name] or [1] * len(kernel) for name in ("strides", "dilations"))
    wanted = node.attribute("output_shape")
    before, after, added = [], [], list(window["output_pads"] or [0] * len(kernel))
    for axis, stride in enumerate(strides):
        excess = (kernel[axis] - 1) * dilations[axis] + 1 + added[axis] - stride
        if wanted:
            size = node.fixed_sizes(0, slice(2, None))[axis]
            excess += stride * size - wanted[axis - len(kernel)]
        added[axis] += max(-excess, 0)
        before.append((max(excess, 0) + (window["same"] != "upper")) // 2)
        after.append(max(excess, 0) - before[-1])
    return {"pads": before + after, "same": None, "output_pads": added}


def _pool(node: Node, op: str, **more: Any) -> Value:
    sizes, ceil = node.attribute("kernel_shape"), bool(node.attribute("ceil_mode"))
    return node.emit(op, node[0], sizes=sizes, ceil=ceil, **_window(node), **more)


def _average_pool(node: Node) -> Value:
    return _pool(node, "average_pool", count_pads=bool(node.attribute("count_include_pad")))


def _max_pool(node: Node) -> Value:
    node.ignore("storage_order")  # of the indices, which are refused
    return _pool(node, "max_pool")


def _batch_norm(node: Node) -> Value:
    node.ignore("momentum")
    return node.emit("batch_norm", *node, eps=node.attribute("epsilon"))


def _row_norm(op: str) -> Converter:
    def convert(node: Node) -> Value:
        node.ignore("stash_type")  # the engine computes in float32
        eps, axis = node.attribute("epsilon"), node.attribute("axis")
        return node.emit(op, node[0], node[1], node.optional(2), eps=eps, axis=axis)

    return convert


def _group_norm(node: Node) -> Value:
    if node.schema.since_version < 21:
        raise UnsupportedError("with a scale for each group")
    node.ignore("stash_type")
    eps, groups = node.attribute("epsilon"), node.attribute("num_groups")
    return node.emit("group_norm", *node, eps=eps, groups=groups)


def _lp_norm(node: Node) -> Value:
    x, is_l1 = node.emit("cast", node[0], dtype="float32"), node.choice("p", 2, 1) == 1
    terms = node.emit("abs", x) if is_l1 else node.emit("multiply", x, x)
    norm = node.emit("sum", terms, axes=[node.attribute("axis")], keep=True)
    norm = norm if is_l1 else node.emit("sqrt", norm)
    divisor = node.emit("where", node.emit("equal", norm, 0.0), 1.0, norm)
    return node.emit("divide", node[0], divisor)


def _local_response_norm(node: Node) -> Value:
    size, squares = node.attribute("size"), node.emit("multiply", node[0], node[0], dtype="float32")
    padded = node.emit("pad", squares, pads=[(size - 1) // 2, size // 2], axes=[1], mode="constant")
    shifted = (
        node.emit("slice", padded, starts=[i], ends=[i + 1 - size or END], axes=[1])
        for i in range(size)
    )
    total = functools.reduce(lambda a, b: node.emit("add", a, b), shifted)
    scaled = node.emit("multiply", total, node.attribute("alpha") / size)
    base = node.emit("add", scaled, node.attribute("bias"))
    return node.emit("divide", node[0], node.emit("power", base, node.attribute("beta")))


def _resize(node: Node) -> Value:
    node.ignore(1, "extrapolation_value")  # only tf_crop_and_resize reads them
    mode, antialias = node.choice("mode", "nearest", "linear", "cubic"), node.attribute("antialias")
    # The engine leaves out what lies outside exactly when it antialiases, as PyTorch does.
    # Only a cubic or a widened filter reaches there.
    if mode == "nearest" or (mode == "linear" and not antialias):
        node.ignore("exclude_outside")
    elif bool(node.attribute("exclude_outside")) != bool(antialias):
        raise UnsupportedError("with exclude_outside unlike antialias")
    coordinates = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    return node.emit(
        "resize",
        node[0],
        axes=node.attribute("axes"),
        scales=node.parameter(2) or None,
        sizes=node.parameter(3) or None,
        mode=mode,
        coordinates=node.choice("coordinate_transformation_mode", *coordinates),
        rounding=node.attribute("nearest_mode"),
        cubic_a=node.attribute("cubic_coeff_a"),
        antialias=bool(antialias),
    )


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda node: node.emit(
        "group_norm", *node, eps=node.attribute("epsilon")
    ),
    "LayerNormalization": _row_norm("layer_norm"),
    "LpNormalization": _lp_norm,
    "LRN": _local_response_norm,
    "MaxPool": _max_pool,
    "Resize": _resize,
    "RMSNormalization": _row_norm("rms_norm"),
}
