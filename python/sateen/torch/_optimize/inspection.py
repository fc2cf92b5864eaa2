"""Tunes or times the graphs that a call runs."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from sateen import _core
from sateen.torch._optimize.binding import Binding
from sateen.torch._optimize.log import GraphUse
from sateen.torch._optimize.segment import Segment
from sateen.torch._progress import advancing

current: ContextVar[Inspector | None] = ContextVar("inspector", default=None)


class Inspector:
    def run(self, use: GraphUse, module: GraphModule, inputs: Sequence[Any]) -> Any:
        return module.forward(use, *inputs)

    def visit(
        self, use: GraphUse, segment: Segment, binding: Binding, inputs: list[_core.View]
    ) -> None:
        """Is called before each run of the engine."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)


class Tuner(Inspector):
    def __init__(self, bar: Any) -> None:
        self._bar = bar

    def visit(
        self, use: GraphUse, segment: Segment, binding: Binding, inputs: list[_core.View]
    ) -> None:
        binding.runtime.tune(inputs, binding.stream(), advancing(self._bar))


class Timer(Inspector):
    def run(self, use: GraphUse, module: GraphModule, inputs: Sequence[Any]) -> Any:
        return _TimingInterpreter(module, use).run(use, *inputs)

    def visit(
        self, use: GraphUse, segment: Segment, binding: Binding, inputs: list[_core.View]
    ) -> None:
        times = binding.runtime.times(inputs, binding.stream())
        use.microseconds.update({(segment, step): each for step, each in enumerate(times)})


class _TimingInterpreter(Interpreter):
    """Times each of PyTorch's operators once, by the wall clock."""

    def __init__(self, module: GraphModule, use: GraphUse) -> None:
        super().__init__(module)
        self.extra_traceback, self._use = False, use

    def run_node(self, n: Node) -> Any:
        if "origin" not in n.meta:
            return super().run_node(n)
        began, result = _now(), super().run_node(n)
        self._use.microseconds.update({n.meta["origin"]: (_now() - began) * 1e6})
        return result


def _now() -> float:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream().synchronize()
    return time.perf_counter()
