"""New tensors, copies and casts."""

from __future__ import annotations

from typing import Any

import torch

from sateen._engine.description import Value
from sateen.torch._importer.call import Call, Converter
from sateen.torch._importer.operands import Operand, UnsupportedError


def _cast(call: Call, x: Operand, *_: Any) -> Value:
    return call.cast(x)


def _filled(call: Call, content: Any, *_: Any) -> Value:
    return call.node("expand", call.cast(content), shape=call.shape)


def _filled_with(content: int) -> Converter:
    return lambda call, *_: _filled(call, content)


def _filled_with_argument(place: int) -> Converter:
    return lambda call, *arguments: _filled(call, arguments[place])


def _whole_if_possible(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _range(call: Call, start: Any, end: Any, step: Any, *_: Any) -> Value:
    start, end, step = map(_whole_if_possible, (start, end, step))
    if all(isinstance(each, int | torch.SymInt) for each in (start, end, step)):
        whole = call.node("range", start=start, end=end, step=step, dtype=torch.int64)
        return whole if call.dtype == torch.int64 else call.node("cast", whole, dtype=call.dtype)
    if not call.dtype.is_floating_point:
        raise UnsupportedError("of integers between fractions")
    # PyTorch has counted the elements, in float64.
    steps = call.node("range", start=0, end=call.shape[0], dtype=torch.float32)
    return call.node(
        "cast", call.wide("add", call.wide("multiply", steps, step), start), dtype=call.dtype
    )


CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("to", "_to_copy", "type_as", "clone", "contiguous", "alias"), _cast),
    **dict.fromkeys(("detach", "lift_fresh", "lift_fresh_copy", "positive"), _cast),
    # Tracing has refused those that are in training mode.
    **dict.fromkeys(
        ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"), _cast
    ),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "zero"), _filled_with(0)),
    **dict.fromkeys(("empty", "empty_like", "new_empty"), _filled_with(0)),
    **dict.fromkeys(("empty_strided", "new_empty_strided", "empty_permuted"), _filled_with(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filled_with(1)),
    **dict.fromkeys(("full", "full_like", "fill", "copy"), _filled_with_argument(1)),
    "new_full": _filled_with_argument(2),
    "scalar_tensor": _cast,
    "arange.default": lambda call, end, *_: _range(call, 0, end, 1),
    "arange.start": lambda call, start, end, *_: _range(call, start, end, 1),
    "arange.start_step": _range,
}
