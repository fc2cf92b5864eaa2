"""One call of a graph, recorded as a CUDA graph."""

from __future__ import annotations

import contextlib
import functools
import gc
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from sateen import _core
from sateen.torch._changes import Watch, storage_address
from sateen.torch._masks import Sparsity
from sateen.torch._packing import WeightCache


class UncapturableError(Exception):
    """A call is of a kind that is not replayed."""


class Recorder:
    """All that replaying asks of CUDA."""

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def stream(self) -> int | None:
        """The caller's stream; None if the caller is capturing it."""
        if torch.cuda.is_current_stream_capturing():
            return None
        return torch._C._cuda_getCurrentRawStream(self._device.index)

    def record(self, run: Callable[[], Any]) -> tuple[Callable[[], None], Any, int]:
        """What replays `run`, the results that each replay writes, and the bytes that it holds."""
        caller = torch.cuda.current_stream(self._device)
        side, graph = _side_stream(caller), torch.cuda.CUDAGraph()
        side.wait_stream(caller)
        with torch.cuda.stream(side):
            run()  # libraries set themselves up for each stream, which cannot be captured
            side.synchronize()  # a packed filter's layout is used only once it is written
            before = torch.cuda.memory_reserved(self._device)
            with _without_collection():
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    results = run()
                finally:
                    graph.capture_end()
        return graph.replay, results, max(torch.cuda.memory_reserved(self._device) - before, 0)


def recorder_for(device: torch.device) -> Recorder | None:
    return Recorder(device) if device.type == "cuda" else None


@functools.cache
def _side_stream(caller: torch.cuda.Stream) -> torch.cuda.Stream:
    """Graphs that were captured on one stream share cuBLAS's workspace, so must not overlap.

    PyTorch deals streams from a pool for each priority. The caller's are seldom from this one.
    """
    return torch.cuda.Stream(caller.device, priority=-1)  # type: ignore[no-untyped-call]


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing another CUDA graph would spoil the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Capture:
    """Serves one stream. It reads weights where they lie, and copies the `fed` inputs in."""

    def __init__(
        self,
        recorder: Recorder,
        run: Callable[..., Sequence[Any]],
        inputs: Sequence[Any],
        fed: Sequence[int],
        weights: WeightCache,
    ) -> None:
        self._revisions = _revisions()
        self._lock = threading.Lock()
        # Tensors made in inference mode could not be written outside it.
        with torch.inference_mode(False), torch.no_grad(), weights.lending() as loans:
            self._buffers = {position: _copy(inputs[position]) for position in fed}
            own = [self._buffers.get(position, each) for position, each in enumerate(inputs)]
            self._replay, results, self.nbytes = recorder.record(lambda: run(*own))
            self._results = _Results(results, own)
        self.nbytes += sum(each.nbytes for each in self._buffers.values())

        self._copies = [loan.made for loan in loans]  # the CUDA graph reads them
        snapshots = {
            id(source): snapshot
            for loan in loans
            for source, snapshot in zip(loan.sources, loan.snapshots, strict=True)
        }
        self._watched = [position for position, each in enumerate(own) if id(each) in snapshots]
        if len(self._watched) < len(snapshots) or set(self._watched) & set(fed):
            raise UncapturableError("a copy is kept of a tensor that is not one of the weights")
        self._watch = Watch([snapshots[id(own[position])] for position in self._watched])

    def replay(self, inputs: Sequence[Any]) -> list[Any] | None:
        """New results, or None if the capture is out of date. The weights must not have moved."""
        with self._lock:
            for position, buffer in self._buffers.items():
                buffer.copy_(inputs[position])
            self._replay()
            results = self._results.copy()
        # Reading old copies does no harm, so they are checked while the GPU is at work.
        sources = list(map(inputs.__getitem__, self._watched))
        current = self._revisions == _revisions() and self._watch.is_current(sources)
        return results if current else None


class _Results:
    """Copies results by storage, so that they keep their strides and alias as the originals do."""

    def __init__(self, results: Sequence[Any], inputs: Sequence[Any]) -> None:
        borrowed = {storage_address(each) for each in inputs if isinstance(each, torch.Tensor)}
        self._results = list(results)
        self._storages: dict[object, torch.Tensor] = {}
        self._views: list[tuple[int, object, tuple[Any, ...]]] = []
        for position, each in enumerate(results):
            if not isinstance(each, torch.Tensor):
                continue
            if each.numel() and storage_address(each) in borrowed:
                raise UncapturableError("a result is a view of an input")
            key = storage_address(each), each.dtype
            length = each.untyped_storage().nbytes() // each.element_size()
            self._storages[key] = each.as_strided((length,), (1,), 0)
            self._views.append((position, key, (each.shape, each.stride(), each.storage_offset())))

    def copy(self) -> list[Any]:
        storages = {key: each.clone() for key, each in self._storages.items()}
        results = self._results.copy()
        for position, key, layout in self._views:
            results[position] = storages[key].as_strided(*layout)
        return results


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _revisions() -> tuple[int, int]:
    """They advance when a layer may have got a faster kernel."""
    return _core.tuning_revision(), Sparsity.revision
