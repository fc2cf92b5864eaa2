"""One call of an operator, as its converter sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from sateen._engine.description import Description, Value
from sateen.torch import _private as private
from sateen.torch._importer.nodes import SYMBOLIC
from sateen.torch._importer.operands import Operand, UnsupportedError, has_type, type_name
from sateen.torch._importer.sizes import Sizes

# Takes the call and then all of the operator's arguments by position, tensors as Operands. Of
# several results it gives all, or the first alone if the engine lacks the others.
Converter: TypeAlias = Callable[..., Value | Sequence[Value]]


@dataclass(frozen=True)
class Call:
    description: Description
    sizes: Sizes
    results: Sequence[torch.Tensor]
    """As traced."""

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    @property
    def shape(self) -> list[Any]:
        return list(self.results[0].shape)

    def node(self, op: str, /, *inputs: Operand | Value | None, **parameters: Any) -> Value:
        """Parameters may hold symbolic sizes, and `dtype` is one of PyTorch's."""
        if (dtype := parameters.get("dtype")) is not None:
            if not has_type(dtype):
                raise UnsupportedError(f"in {type_name(dtype)}")
            parameters["dtype"] = type_name(dtype)
        values = (each.value if isinstance(each, Operand) else each for each in inputs)
        plain = {name: self.sizes.parameter(each) for name, each in parameters.items()}
        return self.description.node(op, *values, **plain)

    def cast(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """A tensor or a number, rounded to `dtype` or else to the result's type."""
        dtype = dtype or self.dtype
        value, own = (x.value, x.dtype) if isinstance(x, Operand) else self._number(x, dtype)
        return value if own == dtype else self.node("cast", value, dtype=dtype)

    def operand(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        """The same for arithmetic, which is in float32 and does not round numbers any further."""
        dtype = dtype or self.dtype
        if dtype.is_floating_point and not isinstance(x, Operand):
            return self.cast(x, torch.float32)
        if dtype == torch.float32 and x.dtype.is_floating_point:
            return x.value  # type: ignore[no-any-return]
        return self.cast(x, dtype)

    def wide(self, op: str, /, *inputs: Any) -> Value:
        """A step within an operator, whose result PyTorch does not round."""
        values = (x if isinstance(x, Value) else self.operand(x, torch.float32) for x in inputs)
        return self.node(op, *values, dtype=torch.float32)

    def reshape(self, x: Operand | Value, shape: Sequence[Any] | None = None) -> Value:
        return self.node("reshape", x, shape=self.shape if shape is None else shape)

    def _number(self, x: Any, wanted: torch.dtype) -> tuple[Value, torch.dtype]:
        if isinstance(x, SYMBOLIC):
            types = {torch.SymInt: torch.int64, torch.SymFloat: torch.float32}
            return self.sizes.value(x), types.get(type(x), torch.bool)
        if isinstance(x, complex):
            raise UnsupportedError("with a complex number")
        if wanted == torch.bool:
            return self.description.scalar(int(bool(x)), "bool"), wanted
        if wanted.is_floating_point or isinstance(x, float):
            return self.description.scalar(float(x), "float32"), torch.float32
        return self.description.scalar(int(x), "int64"), torch.int64


def common_type(a: Any, b: Any) -> torch.dtype:
    """The type to which PyTorch promotes two tensors or numbers."""

    def sample(x: Any) -> Any:
        if isinstance(x, Operand):
            return torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="cpu")
        return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(x), x)

    with private.real_tensors():  # fake ones take far longer to make
        return torch.result_type(sample(a), sample(b))
