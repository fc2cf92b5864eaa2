"""A user's epilogue function, traced into the expressions of its results."""

from collections.abc import Callable
from typing import TypeAlias

from sateen import _core
from sateen._expr import Expr, Sparsified

OneResult: TypeAlias = Callable[[Expr], Expr]
SparseResult: TypeAlias = Callable[[Expr], Sparsified]
SeveralResults: TypeAlias = Callable[[Expr], tuple[Expr, ...]]
Epilogue: TypeAlias = OneResult | SeveralResults

_PRODUCT = _core.product()
_EXAMPLE = "such as `lambda y: st.relu(y)`"


class Trace:
    """What an epilogue computes. It keeps the epilogue's operands alive."""

    __slots__ = ("_operation", "graph", "is_tuple", "results")

    def __init__(self, epilogue: Epilogue, operation: str) -> None:
        if not callable(epilogue):
            raise TypeError(
                f"{operation}: epilogue has type {type(epilogue).__name__}; "
                f"pass a function {_EXAMPLE}"
            )
        try:
            returned = epilogue(Expr(_PRODUCT))
        except (TypeError, ValueError) as error:
            # An expression does not know which operation it will be part of.
            if str(error).startswith("epilogue: "):
                error.args = (f"{operation}: {error}",)
            raise

        self._operation = operation
        self.is_tuple = isinstance(returned, tuple)
        self.results = returned if isinstance(returned, tuple) else (returned,)
        for result in self.results:
            if not isinstance(result, Expr):
                raise TypeError(
                    f"{operation}: the epilogue returned a value of type {type(result).__name__}; "
                    f"it must return an expression of its argument, {_EXAMPLE}, or a tuple of them"
                )
        self.graph = _core.Epilogue([result._node for result in self.results])

    def shapes(self, product: tuple[int, ...]) -> list[tuple[int, ...]]:
        """Returns the shape of each result, for a product of the given shape."""
        try:
            return self.graph.result_shapes(product)
        except ValueError as error:
            cause = str(error).removeprefix("result_shapes: ")
            raise ValueError(f"{self._operation}: {cause}") from None
