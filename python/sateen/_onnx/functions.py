"""Operators that are defined by other operators: a model's own functions, and ONNX's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import onnx

from sateen._onnx.tensor import Tensor


def standard_function(
    schema: onnx.defs.OpSchema, opset: int, call: onnx.NodeProto, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto | None:
    """ONNX's definition of the operator, if it has one."""
    fixed = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = fixed or schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not versions:
        return None
    # A body may be written in a later opset than its operator.
    version = max((each for each in versions if each <= opset), default=min(versions))
    if fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [(each.type if each else onnx.TypeProto()).SerializeToString() for each in inputs]
        try:
            body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, call.SerializeToString(), types
            )
        except (RuntimeError, ValueError):
            return None
    function = onnx.FunctionProto.FromString(body)
    if not function.opset_import:
        function.opset_import.add(domain="", version=version)
    defaults = (each.default_value for each in schema.attributes.values())
    function.attribute_proto.extend(each for each in defaults if each.type)
    return function if function.node else None


def body_of(function: onnx.FunctionProto, call: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The function's nodes, with the call's attributes in place of references to them."""
    given = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
    for original in function.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        del node.attribute[:]
        for each in original.attribute:
            source = given.get(each.ref_attr_name) if each.ref_attr_name else each
            if source is not None:
                node.attribute.append(source)
                node.attribute[-1].name = each.name
        yield node
