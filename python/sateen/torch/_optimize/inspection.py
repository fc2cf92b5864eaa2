"""Runs graphs one layer at a time, to tune the layers or to time them."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

import sateen as st
from sateen.torch._match import Layer, layer_of
from sateen.torch._queue import run_queued

# Runs a graph on its inputs. The key tells apart the uses of a graph that serves several blocks.
Inspector = Callable[[GraphModule, Sequence[Any], Hashable], Any]
inspector: ContextVar[Inspector | None] = ContextVar("inspector", default=None)
# Makes one call of a layer on a device.
_Around = Callable[[Layer, torch.device, Callable[[], Any]], Any]

_PASSES = 5
_QUEUEING_CYCLES = 2_000_000  # a millisecond, in which the host queues a layer behind this wait


@contextlib.contextmanager
def tuning_with_progress() -> Iterator[None]:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError("optimize: tune=True needs tqdm; install sateen[models]") from None

    def tune(_layer: Layer, _device: torch.device, run: Callable[[], Any]) -> Any:
        result = run()
        bar.update()
        return result

    def run_graph(module: GraphModule, inputs: Sequence[Any], _: Hashable) -> Any:
        bar.total += sum(layer_of(node) is not None for node in module.graph.nodes)
        return _Stepper(module, tune).run(*inputs)

    with tqdm(total=0, desc="tuning", unit="layer") as bar, st.tuning(), _using(run_graph):
        yield


@contextlib.contextmanager
def timing() -> Iterator[dict[Hashable, float]]:
    """Yields microseconds by graph's key and layer: for each run, the least of a few passes."""
    totals: dict[Hashable, float] = defaultdict(float)

    def run_graph(module: GraphModule, inputs: Sequence[Any], key: Hashable) -> Any:
        samples: dict[Layer, list[float]] = defaultdict(list)

        def measure(layer: Layer, device: torch.device, run: Callable[[], Any]) -> Any:
            result, microseconds = _timed(run, device)
            samples[layer].append(microseconds)
            return result

        for _ in range(_PASSES):
            results = _Stepper(module, measure).run(*inputs)
        for layer, each in samples.items():
            totals[key, layer] += min(each)
        return results

    with _using(run_graph):
        yield totals


def _timed(run: Callable[[], Any], device: torch.device) -> tuple[Any, float]:
    if device.type != "cuda":
        began = time.perf_counter()
        return run(), (time.perf_counter() - began) * 1e6
    with torch.cuda.device(device):
        start, end = (torch.Event(device, enable_timing=True) for _ in range(2))
        torch.cuda._sleep(_QUEUEING_CYCLES)  # type: ignore[no-untyped-call]
        start.record()
        result = run()
        end.record()
        end.synchronize()
        return result, start.elapsed_time(end) * 1e3


@contextlib.contextmanager
def _using(run_graph: Inspector) -> Iterator[None]:
    token = inspector.set(run_graph)
    try:
        yield
    finally:
        inspector.reset(token)


class _Stepper(Interpreter):
    """Hands the call of each layer to `around`."""

    def __init__(self, module: GraphModule, around: _Around) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._around = around

    def run_node(self, n: Node) -> Any:
        layer = layer_of(n)
        if layer is None:
            return super().run_node(n)
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        x: Any = args[0]

        def run() -> Any:
            result = layer.run(*args, **kwargs)
            run_queued()
            return result

        run_queued()
        return self._around(layer, x.device, run)
