"""The path from Python's arguments to the C++ core, which every operation shares."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias, TypeVar

from sateen import _core
from sateen._arrays import Array, adapter_for, dtype_name
from sateen._epilogue import Epilogue, Trace
from sateen._expr import Expr, Reduced, Sparsified
from sateen._quantized_tensor import QuantizedTensor
from sateen._sparse_tensor import SparseTensor
from sateen._weight import PackedWeight

ArrayT = TypeVar("ArrayT")
DTypeLike: TypeAlias = Any
_Target: TypeAlias = _core.View | _core.Sparse

_LAID_OUT = (PackedWeight, SparseTensor, QuantizedTensor)
_NO_EPILOGUE = Trace(lambda y: y, "")


class Call:
    """One call's arguments. The first array decides the framework, the device and the stream.

    An operation describes its own inputs, then calls `bind`; `run` or `explain` follows.
    """

    __slots__ = (
        "_adapter",
        "_arguments",
        "_gpu",
        "_like",
        "_operation",
        "_result",
        "_stream",
        "_trace",
        "_written",
        "first",
    )

    def __init__(self, operation: str, name: str, array: Array) -> None:
        self._operation = operation
        self.first: _core.View | _core.Sparse
        if type(array) is SparseTensor:
            self._like, self._adapter, self._gpu = array._like, array._adapter, array._gpu
            self.first, self._stream = array._on_current_stream()
            return
        self._like = array
        self._adapter = adapter = adapter_for(array, operation, name)
        self.first = adapter.view(array, operation, name)
        self._gpu = gpu = self.first.gpu
        self._stream = adapter.stream_on(gpu)

    def dense_first(self, name: str) -> _core.View:
        """Returns the first array's view, for an operation that takes no `SparseTensor`."""
        if not isinstance(self.first, _core.View):
            raise TypeError(
                f"{self._operation}: {name} has type SparseTensor; pass its .to_dense()"
            )
        return self.first

    def view(self, name: str, array: Array, int32: bool = False) -> _core.View:
        """Describes another array."""
        return adapter_for(array, self._operation, name).view(array, self._operation, name, int32)

    def number(self, name: str, value: object) -> float:
        """Checks that a keyword is a real number. The core checks its range."""
        if type(value) is float:
            return value
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{self._operation}: {name} is {value!r}; pass a number")
        return float(value)

    def weight(self, name: str, weight: Array) -> _core.Weight:
        """Describes a weight in any of its forms."""
        if isinstance(weight, _LAID_OUT):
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
        innermost: int = -1,
    ) -> None:
        """Takes the operation's inputs, the shape of its product and the common keywords.

        In new results of that shape, the axis `innermost`, which is negative, varies fastest.
        """
        operation = self._operation
        if config is not None and not isinstance(config, str):
            raise TypeError(
                f"{operation}: config is {config!r}; pass a string from explain's candidates"
            )
        self._trace = trace = _NO_EPILOGUE if epilogue is None else Trace(epilogue, operation)
        self._written: tuple[Array, ...] = ()

        views: _core.View | tuple[_Target, ...]
        # A plain call takes microseconds, so it is spared the work of the general case.
        plain = epilogue is None and out_dtype is None
        if plain and out is None:
            self._result, views = self._empty(shape, None, innermost)
        elif plain and not isinstance(out, (tuple, SparseTensor)):
            self._result, self._written = out, (out,)
            views = self.view("out", out)
        else:
            results, views = zip(*self._outputs(shape, out, out_dtype, innermost), strict=True)
            self._result = results if trace.is_tuple else results[0]
        self._arguments = (inputs, views, trace.graph, config or "", self._adapter, self._stream)

    def run(self, function: Callable[..., None]) -> Any:
        """Runs the operation and returns its result, or the tuple of its results."""
        function(*self._arguments)
        for out in self._written:
            adapter_for(out, self._operation, "out").mark_written(out)
        return self._result

    def explain(self, function: Callable[..., _core.Explanation]) -> _core.Explanation:
        """Plans the operation, and runs nothing."""
        return function(*self._arguments)

    def _empty(
        self, shape: tuple[int, ...], dtype: str | None, innermost: int
    ) -> tuple[Array, _core.View]:
        adapter = self._adapter
        if innermost == -1:
            array = adapter.empty(self._like, shape, dtype)
        else:
            array = adapter.empty_permuted(self._like, shape, dtype, len(shape) + innermost)
        view = adapter.view(array, self._operation, "the result")
        if self._gpu is None:
            _core.prefer_huge_pages(view)
        return array, view

    def _outputs(
        self,
        product: tuple[int, ...],
        out: Array | None,
        out_dtype: DTypeLike | None,
        innermost: int,
    ) -> list[tuple[Array, _Target]]:
        trace = self._trace
        shapes = trace.shapes(product)
        count = len(shapes)
        if not isinstance(out, tuple):
            out = (None,) * count if out is None else (out,)
        if not isinstance(out_dtype, tuple):
            out_dtype = (out_dtype,) * count
        for name, given in (("out", out), ("out_dtype", out_dtype)):
            if len(given) != count:
                raise ValueError(
                    f"{self._operation}: the number of results is {count} and {name} has "
                    f"{len(given)}; pass a tuple with an entry, which may be None, for each result"
                )
        outputs = []
        for i, result in enumerate(trace.results):
            place = f"[{i}]" if trace.is_tuple else ""
            axis = innermost if shapes[i] == product else -1
            outputs.append(self._output(result, shapes[i], axis, out[i], out_dtype[i], place))
        return outputs

    def _output(
        self,
        result: Expr,
        shape: tuple[int, ...],
        innermost: int,
        out: Array | None,
        out_dtype: DTypeLike | None,
        place: str,
    ) -> tuple[Array, _Target]:
        """Returns the array for one result, and its view. `place` is its subscript in messages."""
        operation = self._operation
        dtype = None if out_dtype is None else dtype_name(out_dtype, operation, "out_dtype")
        adapter, gpu = self._adapter, self._gpu
        if out is None and isinstance(result, Sparsified):
            element = self.first.dtype if dtype is None else _core.DType[dtype]
            tensor = SparseTensor._make(_core.empty_sparse, adapter, gpu, shape, element, gpu)
            return tensor, tensor._handle
        if out is None:
            default = "float32" if isinstance(result, Reduced) else None
            return self._empty(shape, dtype or default, innermost)
        view: _Target
        if isinstance(out, SparseTensor):
            view = out._borrow(operation, adapter, gpu, self._stream)
        else:
            view = self.view("out" + place, out)
            self._written += (out,)
        if dtype is not None and dtype != view.dtype.name:
            raise TypeError(
                f"{operation}: out{place} has type {view.dtype.name} and out_dtype is {dtype}; "
                "leave out_dtype out when out is given"
            )
        return out, view
