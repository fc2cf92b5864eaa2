"""Holds back repeated calls on the CPU until a result is needed.

The interpreter then checks a whole run of steps while it is in the caches, and their kernels follow
each other with almost nothing in between. Each thread has a queue of its own.
"""

from __future__ import annotations

import threading
from collections.abc import Callable


class _Queue(threading.local):
    def __init__(self) -> None:
        self.calls: list[Callable[[], object]] = []


_queue = _Queue()


def enqueue(call: Callable[[], object]) -> None:
    _queue.calls.append(call)


def run_queued() -> None:
    """Must precede anything else that reads or writes a `Scratch` buffer."""
    calls, _queue.calls = _queue.calls, []
    for call in calls:
        call()


def drop_queued() -> None:
    """Forgets what a graph has left behind by raising an exception."""
    _queue.calls.clear()
