"""The quantised operators of ONNX Runtime's own domain, of which the onnx package knows nothing."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx.defs import OpSchema

from sateen._onnx.tensor import FLOATS, Tensor, UnsupportedError

DOMAIN = "com.microsoft"

_OPTIONAL = OpSchema.FormalParameterOption.Optional
MATMUL_NBITS = OpSchema(
    "MatMulNBits",
    DOMAIN,
    1,
    # Its converter checks the types.
    inputs=[OpSchema.FormalParameter(name, "tensor(float)") for name in ("A", "B", "scales")]
    + [
        OpSchema.FormalParameter(name, "tensor(float)", param_option=_OPTIONAL)
        for name in ("zero_points", "g_idx", "bias")
    ],
    outputs=[OpSchema.FormalParameter("Y", "tensor(float)")],
)

_PARAMETERS = {
    "DequantizeLinear": ("x", "scale", "zero"),
    "DynamicQuantizeMatMul": ("x", "b", "b_scale", "b_zero", "bias"),
    "MatMulIntegerToFloat": ("a", "b", "a_scale", "b_scale", "a_zero", "b_zero", "bias"),
    "QuantizeLinear": ("x", "scale", "zero"),
}


def infer_matmul_nbits(
    call: onnx.NodeProto, inputs: Sequence[Tensor | None]
) -> dict[str, onnx.TypeProto]:
    numbers = {each.name: each.i for each in call.attribute if each.type == each.INT}
    x = inputs[0] if inputs else None
    if not x or x.dtype not in FLOATS or not numbers.keys() >= {"K", "N", "block_size"}:
        raise onnx.checker.ValidationError("it needs an A of floats, and K, N and block_size")
    if x.shape is not None and x.shape[-1:] not in ([None], [numbers["K"]]):
        raise onnx.checker.ValidationError(f"{x.name} has shape {x.shape}, and K is {numbers['K']}")
    shape = x.shape and [*x.shape[:-1], numbers["N"]]
    return {call.output[0]: onnx.helper.make_tensor_type_proto(x.type.tensor_type.elem_type, shape)}


def function_for(call: onnx.NodeProto, inputs: Sequence[Tensor | None]) -> onnx.FunctionProto:
    """One of the others, written in ONNX's operators."""
    op = call.op_type
    if op not in _PARAMETERS:
        raise UnsupportedError
    names, is_product = _PARAMETERS[op], "MatMul" in op
    if len(inputs) > len(names) or len(call.output) > 1:
        raise UnsupportedError("with further inputs or outputs")
    for each in call.attribute:
        if is_product or each.name != "axis":
            raise UnsupportedError(f"with the attribute {each.name}")
    given = {name: each for name, each in zip(names, inputs, strict=False) if each}
    body = _product(given) if is_product else f"y = {op}<axis: int = @axis>(x, scale, zero)"
    header = f'<domain: "{DOMAIN}", opset_import: ["": 21]>'
    return onnx.parser.parse_function(f"{header} {op} ({', '.join(names)}) => (y) {{ {body} }}")


def _product(given: dict[str, Tensor]) -> str:
    lines = ["a, a_scale, a_zero = DynamicQuantizeLinear(x)"] if "x" in given else []
    lines += ["whole = MatMulInteger(a, b, a_zero, b_zero)", "sums = Cast<to = 1>(whole)"]
    scale = given.get("b_scale")
    if scale and scale.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16:
        lines += ["of_a = Cast<to = 1>(a_scale)", "of_b = Cast<to = 1>(b_scale)"]
        lines += ["part = Mul(sums, of_a)", "wide = Mul(part, of_b)", "plain = Cast<to = 10>(wide)"]
    else:
        lines += ["part = Mul(sums, a_scale)", "plain = Mul(part, b_scale)"]
    return "\n".join([*lines, "y = Add(plain, bias)" if "bias" in given else "y = Identity(plain)"])
