"""A whole model as one native call."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

from sateen import _core
from sateen._arrays import Array, adapter_for
from sateen._engine.description import Description
from sateen._engine.report import EngineReport, EngineStep
from sateen._placement import gpu_named

ConvAlgorithm: TypeAlias = Literal["auto", "gemm"]
_Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class EngineInput:
    """An axis of `shape` is a number or, if it may vary, a name."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    example: tuple[int, ...] | None
    """The shape that the model was traced with, if any."""


class Engine:
    """A model that runs without Python. It owns its weights, and threads may share it.

    It comes from `sateen.torch.build`, `Engine.from_onnx` or `Engine.load`.
    """

    __slots__ = ("__weakref__", "_engine", "_names")

    def __init__(self) -> None:
        raise TypeError("an Engine comes from sateen.torch.build, Engine.from_onnx or Engine.load")

    @classmethod
    def _wrap(cls, engine: _core.Engine) -> Self:
        self = cls.__new__(cls)
        self._hold(engine)
        return self

    def _hold(self, engine: _core.Engine) -> None:
        self._engine: _core.Engine = engine
        self._names: tuple[str, ...] = tuple(each.name for each in self.inputs)

    @classmethod
    def load(
        cls, path: _Path, *, device: object = "cpu", conv_algorithm: ConvAlgorithm = "auto"
    ) -> Self:
        """Opens a file that `save` wrote, on any device."""
        settings = _settings("Engine.load", device, conv_algorithm)
        return cls._wrap(_core.Engine.load(_encoded(path), *settings))

    @classmethod
    def from_onnx(
        cls,
        path: _Path,
        *,
        device: object = "cpu",
        dtype: Any = None,
        conv_algorithm: ConvAlgorithm = "auto",
    ) -> Engine:
        """Takes an ONNX model whole, or lists the operators that Sateen lacks.

        With `dtype`, all that is float32 in the model has that type, inputs and outputs too.
        """
        from sateen._onnx import describe

        return engine_from(describe(path, dtype), "Engine.from_onnx", device, conv_algorithm)

    def save(self, path: _Path) -> None:
        """Writes one file, the same for every device. Readers see the old file or the whole new."""
        self._engine.save(_encoded(path))

    @property
    def device(self) -> str:
        gpu = self._engine.gpu
        return "cpu" if gpu is None else f"cuda:{gpu}"

    @property
    def inputs(self) -> tuple[EngineInput, ...]:
        return tuple(EngineInput(*each) for each in self._engine.inputs)

    @property
    def outputs(self) -> tuple[str, ...]:
        """Their names, in the model's order."""
        return tuple(self._engine.outputs)

    @property
    def sizes(self) -> dict[str, tuple[int, int | None]]:
        """The least and the most that each named size may be."""
        return {name: (least, most) for name, least, most in self._engine.sizes}

    def __call__(self, /, *arrays: Array, **named: Array) -> Any:
        """Returns an array, or a tuple of them, like the first input and on its device."""
        if named or len(arrays) != len(self._names):
            arrays = self._in_order(arrays, named)
        views, first = self._views(arrays), arrays[0]
        adapter, gpu = adapter_for(first, "engine", self._names[0]), views[0].gpu
        results = [adapter.empty(first, *each) for each in self._engine.describe_outputs(views)]
        outputs = [adapter.any_view(each, "engine", "a result") for each in results]
        self._engine.run(views, outputs, adapter.stream_on(gpu))
        return results[0] if len(results) == 1 else tuple(results)

    def update_weights(self, weights: Mapping[str, Array]) -> None:
        """Replaces weights or state by the model's own names: all of them or, on an error, none."""
        self._engine.update_weights(*_named_views("update_weights", dict(weights)))

    def report(self, /, *arrays: Array, **named: Array) -> EngineReport:
        """Runs and times every step for these inputs. The state stays as it was."""
        views, stream = self._views_and_stream(arrays, named)
        steps, *sizes = self._engine.report(views, stream)
        return EngineReport(tuple(EngineStep(*step) for step in steps), *sizes)

    def tune(
        self,
        /,
        *arrays: Array,
        progress: Callable[[int, int], object] | None = None,
        **named: Array,
    ) -> None:
        """Measures the kernels for inputs of these shapes, and stores the winners.

        `progress` hears how many steps are done, and of how many. The state stays as it was.
        """
        self._engine.tune(*self._views_and_stream(arrays, named), progress or (lambda *_: None))

    def __repr__(self) -> str:
        inputs = (f"{x.name}: {x.dtype}[{', '.join(map(str, x.shape))}]" for x in self.inputs)
        return f"<Engine ({', '.join(inputs)}) -> {', '.join(self.outputs)} on {self.device}>"

    def __reduce__(self) -> Any:
        raise TypeError("an Engine cannot be pickled or copied; use its save and Engine.load")

    def _in_order(self, arrays: Sequence[Array], named: Mapping[str, Array]) -> tuple[Array, ...]:
        names, rest = self._names, self._names[len(arrays) :]
        if len(arrays) > len(names):
            fault = f"{len(arrays)} inputs were given"
        elif extra := [name for name in named if name not in rest]:
            fault = f"{extra[0]} is {'given twice' if extra[0] in names else 'not an input'}"
        elif missing := [name for name in rest if name not in named]:
            fault = f"{missing[0]} is missing"
        else:
            return (*arrays, *(named[name] for name in rest))
        raise TypeError(f"engine: {fault}; the model takes {', '.join(names)}")

    def _views(self, arrays: Sequence[Array]) -> list[_core.View]:
        pairs = zip(arrays, self._names, strict=True)
        try:
            return [adapter_for(x, "engine", name).any_view(x, "engine", name) for x, name in pairs]
        except TypeError:
            # The adapters do not know which type the model takes.
            for x, wanted in zip(arrays, self.inputs, strict=True):
                given = str(getattr(x, "dtype", wanted.dtype)).removeprefix("torch.")
                if given != wanted.dtype:
                    message = f"engine: {wanted.name} is {given}, and must be {wanted.dtype}"
                    raise TypeError(message) from None
            raise

    def _views_and_stream(
        self, arrays: Sequence[Array], named: Mapping[str, Array]
    ) -> tuple[list[_core.View], int]:
        arrays = self._in_order(arrays, named)
        views = self._views(arrays)
        return views, adapter_for(arrays[0], "engine", self._names[0]).stream_on(views[0].gpu)


def engine_from(
    description: Description, operation: str, device: object, conv_algorithm: ConvAlgorithm
) -> Engine:
    """Copies the weights, which may be on any device."""
    settings = _settings(operation, device, conv_algorithm)
    weights, stream = _named_views(operation, description.weights)
    graph = description.to_json()
    try:
        engine = _core.Engine.make(graph, weights, stream, description.patterns, *settings)
    except (TypeError, ValueError) as error:
        raise type(error)(f"{operation}: {error}") from None
    return Engine._wrap(engine)


def _encoded(path: _Path) -> bytes:
    if b"\0" in (encoded := os.fsencode(path)):
        raise ValueError(f"the path {path!r} has a null byte")
    return encoded


def is_gemm(operation: str, conv_algorithm: str) -> bool:
    if conv_algorithm not in ("auto", "gemm"):
        raise ValueError(
            f'{operation}: conv_algorithm is {conv_algorithm!r}; pass "auto" or "gemm"'
        )
    return conv_algorithm == "gemm"


def _settings(operation: str, device: object, conv_algorithm: str) -> tuple[int | None, bool]:
    return gpu_named(operation, device), is_gemm(operation, conv_algorithm)


def _named_views(operation: str, arrays: Mapping[str, Array]) -> tuple[dict[str, _core.View], int]:
    """Also returns the stream on which those on a GPU are ready."""
    views, stream = {}, 0
    for name, array in arrays.items():
        adapter = adapter_for(array, operation, name)
        plain = _plain_tensor(array) if hasattr(array, "detach") else array
        views[name] = adapter.any_view(plain, operation, name)
        stream = stream or adapter.stream_on(views[name].gpu)
    return views, stream


def _plain_tensor(tensor: Any) -> Any:
    """A weight that is mapped from a checkpoint may lie at any address."""
    plain = tensor.detach()
    return plain.clone() if plain.data_ptr() % plain.element_size() else plain
