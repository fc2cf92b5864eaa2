"""Worker processes that get ready all at once, and then take turns.

A worker runs a generator. It is ready at its first `yield`; what it yields after that is its work.
One that fails, crashes or hangs costs only its own results.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Task = Callable[[], Iterator[object]]

_EXIT_SECONDS = 5


@dataclass(frozen=True)
class Failure:
    reason: str


class _Finished:
    pass


def take_turns(
    tasks: Mapping[Key, Task], *, ready_seconds: float, turn_seconds: float
) -> Iterator[tuple[Key, object]]:
    """Yields all that the tasks do as it comes, and a `Failure` for each that does not finish.

    Turns are in the order of `tasks`, and begin when no task is getting ready any more.
    """
    workers: list[_Worker[Key]] = []
    try:
        workers.extend(_Worker(key, task) for key, task in tasks.items())
        deadline = time.monotonic() + ready_seconds
        pending: dict[Any, _Worker[Key]] = {worker.pipe: worker for worker in workers}
        while pending:
            answered = wait(pending, max(deadline - time.monotonic(), 0))
            for worker in [pending.pop(pipe) for pipe in answered or list(pending)]:
                yield worker.key, worker.receive(0, f"not ready within {ready_seconds:g} s")
        for worker in workers:
            for message in worker.turn(turn_seconds):
                yield worker.key, message
    finally:
        # Not sooner, since ending a process keeps the GPU and a core busy.
        for worker in workers:
            worker.pipe.close()
        deadline = time.monotonic() + _EXIT_SECONDS
        for worker in workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.kill()


class _Worker(Generic[Key]):
    def __init__(self, key: Key, task: Task) -> None:
        self.key = key
        self._failed = self._killed = False
        # A forked process cannot use CUDA or OpenMP if its parent has.
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(task, far_end), daemon=True)
        self.process.start()
        far_end.close()

    def turn(self, seconds: float) -> Iterator[object]:
        deadline = time.monotonic() + seconds
        if not self._failed:
            with contextlib.suppress(ConnectionError):  # `receive` says how it ended
                self.pipe.send(None)
        while not self._failed:
            message = self.receive(deadline - time.monotonic(), f"not done within {seconds:g} s")
            if isinstance(message, _Finished):
                return
            yield message

    def receive(self, seconds: float, if_late: str) -> object:
        message: object
        try:
            message = self.pipe.recv() if self.pipe.poll(max(seconds, 0)) else Failure(if_late)
        except (EOFError, ConnectionError):
            self.process.join(1)
            message = Failure(f"its process ended with status {self.process.exitcode}")
        if isinstance(message, Failure):
            self._failed = True
            self.kill()
            self.process.join()
        return message

    def kill(self) -> None:
        """Also ends the compilers that it started, which would run on while others are timed."""
        if self._killed:
            return  # its id may be another process's by now
        self._killed = True
        assert self.process.pid is not None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()  # in case it has not yet made its group


def _end_with_parent() -> None:
    """A signal to the parent's process group does not reach a worker."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(os.getpid(), signal.SIGKILL)


def _serve(task: Task, pipe: Connection) -> None:
    os.setpgid(0, 0)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        steps = task()
        pipe.send(next(steps))
        pipe.recv()
        for message in steps:
            pipe.send(message)
        pipe.send(_Finished())
        pipe.recv()
    except (EOFError, BrokenPipeError):
        return  # the run is over
    except Exception as error:  # each library has exception types of its own
        traceback.print_exc()
        pipe.send(Failure(f"{type(error).__name__}: {error}".splitlines()[0]))
