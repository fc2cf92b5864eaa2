"""The path from Python's arguments to the C++ core, which every operation shares."""

from collections.abc import Callable
from typing import Any, TypeAlias

from sateen import _core
from sateen._arrays import Array, adapter_for, dtype_name
from sateen._expr import Epilogue, trace
from sateen._weight import PackedWeight

DTypeLike: TypeAlias = Any

_NO_EPILOGUE = trace(lambda y: y, "")


class Call:
    """One call's arguments. The first array decides the framework, the device and the stream.

    An operation describes its own inputs, then calls `bind`; `run` or `explain` follows.
    """

    __slots__ = (
        "_adapter",
        "_arguments",
        "_epilogue",
        "_gpu",
        "_like",
        "_operation",
        "_out",
        "_result",
        "_stream",
        "first",
    )

    def __init__(self, operation: str, name: str, array: Array) -> None:
        self._operation = operation
        self._like = array
        self._adapter = adapter = adapter_for(array, operation, name)
        self.first = adapter.view(array, operation, name)
        self._gpu = gpu = self.first.gpu
        self._stream = 0 if gpu is None else adapter.stream(gpu)

    def view(self, name: str, array: Array) -> _core.View:
        """Describes another array."""
        return adapter_for(array, self._operation, name).view(array, self._operation, name)

    def weight(self, name: str, weight: Array | PackedWeight) -> _core.View | _core.Packed:
        """Describes a weight in any of its forms."""
        if isinstance(weight, PackedWeight):
            return weight._borrow(self._operation, self._adapter, self._gpu, self._stream)
        return self.view(name, weight)

    def bind(
        self,
        inputs: tuple[object, ...],
        shape: tuple[int, ...],
        epilogue: Epilogue | None,
        out: Array | None,
        out_dtype: DTypeLike | None,
        config: str | None,
    ) -> None:
        """Takes the operation's inputs, the shape of its result and the common keywords."""
        operation = self._operation
        if config is not None and not isinstance(config, str):
            raise TypeError(
                f"{operation}: config is {config!r}; pass a string from explain's candidates"
            )
        dtype = None if out_dtype is None else dtype_name(out_dtype, operation, "out_dtype")
        # The expression is kept because it keeps its operands alive.
        self._epilogue = expr = _NO_EPILOGUE if epilogue is None else trace(epilogue, operation)

        self._out = out
        if out is None:
            self._result = self._adapter.empty(self._like, shape, dtype)
            view = self._adapter.view(self._result, operation, "the result")
        else:
            self._result = out
            view = self.view("out", out)
            if dtype is not None and dtype != view.dtype.name:
                raise TypeError(
                    f"{operation}: out has type {view.dtype.name} and out_dtype is {dtype}; "
                    "leave out_dtype out when out is given"
                )
        self._arguments = (inputs, view, expr._node, config or "", self._adapter, self._stream)

    def run(self, function: Callable[..., None]) -> Array:
        """Runs the operation and returns its result."""
        function(*self._arguments)
        if self._out is not None:
            adapter_for(self._out, self._operation, "out").mark_written(self._out)
        return self._result

    def explain(self, function: Callable[..., _core.Explanation]) -> _core.Explanation:
        """Plans the operation, and runs nothing."""
        return function(*self._arguments)
