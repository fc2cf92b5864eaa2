"""Decides which calls are replayed as CUDA graphs."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.utils import get_static_address_type

from sateen._tuning import is_tuning
from sateen.torch._capture import Capture, Recorder, UncapturableError
from sateen.torch._changes import layout_check, storage_address
from sateen.torch._packing import WeightCache

# A capture costs a few plain calls, so it is made for a call that has come this often.
_SIGHTINGS = 3
_MAX_GRAPHS = 64
_MAX_BYTES = 1 << 30
# A call that needs more memory takes milliseconds on the GPU, which hide its launches.
_MAX_GRAPH_BYTES = 256 << 20
# Only a graph that has been idle for this many calls makes room, so a long cycle cannot thrash.
_IDLE_CALLS = 1024

_capturing = threading.Lock()  # PyTorch allows a process one capture at a time


@dataclass
class _Kept:
    capture: Capture
    same_layouts: Callable[..., bool]  # takes the weights
    used: int
    on_free: object  # weak references that drop this entry with any of its weights


class CaptureStore:
    """The CUDA graphs of one model, bounded in number and memory."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}
        self._sightings: Counter[Hashable] = Counter()
        self._refused: set[Hashable] = set()
        self._clock = 0

    def replay(
        self, key: Hashable, inputs: Sequence[Any], weights: Sequence[Any]
    ) -> list[Any] | None:
        self._clock += 1
        kept = self._kept.get(key)
        if kept is None:
            return None
        kept.used = self._clock
        results = kept.capture.replay(inputs) if kept.same_layouts(*weights) else None
        if results is None:
            self._kept.pop(key, None)
        return results

    def offer(self, key: Hashable, capture: Callable[[], Capture], weights: Sequence[Any]) -> None:
        """Counts a call that ran plainly, and captures it if it is due."""
        if key in self._refused or not _capturing.acquire(blocking=False):
            return
        try:
            if self._is_due(key) and self._make_room():
                self._add(key, capture, weights)
        finally:
            _capturing.release()

    def clear(self) -> None:
        self._kept.clear()
        self._sightings.clear()
        self._refused.clear()

    def _is_due(self, key: Hashable) -> bool:
        if len(self._sightings) + len(self._refused) > _IDLE_CALLS:
            self._sightings.clear()
            self._refused.clear()
        self._sightings[key] += 1
        return self._sightings[key] % _SIGHTINGS == 0

    def _make_room(self) -> bool:
        for key, kept in self._kept.copy().items():
            if self._is_full() and self._clock - kept.used > _IDLE_CALLS:
                self._kept.pop(key, None)
        return not self._is_full()

    def _is_full(self) -> bool:
        sizes = [kept.capture.nbytes for kept in self._kept.copy().values()]
        return len(sizes) >= _MAX_GRAPHS or sum(sizes) + _MAX_GRAPH_BYTES > _MAX_BYTES

    def _add(self, key: Hashable, capture: Callable[[], Capture], weights: Sequence[Any]) -> None:
        made = None
        try:
            made = capture()
        except UncapturableError:
            pass
        except RuntimeError as error:  # the call has just run plainly, and can go on doing so
            warnings.warn(f"Sateen runs this call without a CUDA graph: {error}", stacklevel=2)
        if made is None or made.nbytes > _MAX_GRAPH_BYTES:
            self._refused.add(key)
            return
        on_free = [weakref.ref(each, lambda _: self._kept.pop(key, None)) for each in weights]
        self._kept[key] = _Kept(made, layout_check(weights), self._clock, on_free)


class Replayer:
    """Runs one graph, which must not write to its inputs, from a capture if there is one."""

    def __init__(
        self,
        run: Callable[..., Sequence[Any]],
        recorder: Recorder,
        store: CaptureStore,
        weights: WeightCache,
    ) -> None:
        self._run, self._recorder, self._store, self._weights = run, recorder, store, weights
        self._roles: tuple[list[int], list[int], list[int]] | None = None

    def __call__(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], bool]:
        """The results, and whether they come from a replay."""
        stream = self._recorder.stream()
        if stream is None or is_tuning():
            return self._run(*inputs), False

        held, fed, numbers = self._roles = self._roles or _roles(inputs)
        weights = list(map(inputs.__getitem__, held))
        key = (
            self,
            stream,
            *[(inputs[position].shape, inputs[position].stride()) for position in fed],
            *map(inputs.__getitem__, numbers),
            *map(id, weights),
            *map(storage_address, weights),
            *map(torch.Tensor.storage_offset, weights),
        )
        replayed = self._store.replay(key, inputs, weights)
        if replayed is not None:
            return replayed, True

        results = self._run(*inputs)  # which also compiles kernels and renews packed weights
        self._store.offer(
            key, lambda: Capture(self._recorder, self._run, inputs, fed, self._weights), weights
        )
        return results, False


def is_weight(given: object) -> bool:
    """Whether a graph's input is a parameter or a buffer, which torch.compile has marked."""
    return isinstance(given, torch.nn.Parameter) or bool(get_static_address_type(given))


def _roles(inputs: Sequence[Any]) -> tuple[list[int], list[int], list[int]]:
    """The positions of weights, of other tensors, and of numbers."""
    held, fed, numbers = [], [], []
    for position, each in enumerate(inputs):
        if not isinstance(each, torch.Tensor):
            numbers.append(position)
        elif is_weight(each):
            held.append(position)
        else:
            fed.append(position)
    return held, fed, numbers
