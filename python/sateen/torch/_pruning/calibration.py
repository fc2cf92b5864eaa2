"""Runs all calibration batches through a model in step, stopping before each layer.

A layer is thus fitted to the outputs of the changed layers before it, for the price of one forward
pass and with no knowledge of the model's structure. Each batch has a thread to keep its place in
`forward`. Only one thread runs at a time, so the result is deterministic.
"""

from __future__ import annotations

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch

from sateen.torch._pruning.batches import Batch, call, evaluating, explained, tokens_of
from sateen.torch._pruning.checks import Words, require_finite
from sateen.torch._pruning.selection import channels_last, weight_of


def calibrate(
    words: Words,
    model: torch.nn.Module,
    names: Mapping[torch.nn.Module, str],
    batches: Sequence[Batch] | None,
    change: Callable[[torch.nn.Module, torch.Tensor | None], None],
) -> None:
    """Calls `change(layer, hessian)` on each layer, with None for one that no batch reaches."""
    pending = dict(names)
    scant: list[tuple[str, int, int]] = []

    def visit(layer: torch.nn.Module, hessian: torch.Tensor, tokens: int) -> None:
        name = pending.pop(layer)
        if len(hessian) != (inputs := weight_of(layer).shape[1]):
            raise ValueError(
                f"{words.function}: the calibration data gives '{name}' {len(hessian)} features, "
                f"and it takes {inputs}; pass inputs that the model accepts"
            )
        require_finite(words, hessian, f"the input of '{name}'")
        if tokens < len(hessian):
            scant.append((name, tokens, len(hessian)))
        change(layer, hessian)

    if batches is not None:
        visit_layers(model, names, batches, visit)
        if pending:
            warnings.warn(
                f"{words.function}: the calibration data never called {len(pending)} of the "
                f"layers, such as '{next(iter(pending.values()))}', so they are {words.participle} "
                f"{words.plainly}; map them to None to leave them alone",
                stacklevel=3,
            )
    if scant:
        name, tokens, inputs = min(scant, key=lambda each: each[1] / each[2])
        warnings.warn(
            f"{words.function}: the calibration data is too little for {len(scant)} of the layers: "
            f"'{name}' saw {tokens} tokens, and needs at least {inputs}, better {4 * inputs}",
            stacklevel=3,
        )
    for layer in pending:
        change(layer, None)


def visit_layers(
    model: torch.nn.Module,
    layers: Iterable[torch.nn.Module],
    batches: Sequence[Batch],
    visit: Callable[[torch.nn.Module, torch.Tensor, int], None],
) -> None:
    """Calls `visit(layer, XᵀX / tokens, tokens)` just before each layer first runs on any token."""
    pending = set(layers)
    passes = [_Pass(model, batch) for batch in batches]

    def stop(layer: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        current = threading.current_thread()
        x = (*args, *kwargs.values())[0]
        if layer in pending and isinstance(current, _Pass) and x.numel():
            current.wait_at(layer, channels_last(layer, x))

    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(evaluating(model))
        for layer in pending:
            cleanup.enter_context(layer.register_forward_pre_hook(stop, with_kwargs=True))
        for each in passes:
            cleanup.callback(each.cancel)

        ready = passes
        while pending:
            for each in ready:
                each.advance()
            waiting = [each for each in passes if each.layer is not None]
            if not waiting:
                return
            # Batches may branch. Those that are behind go first, and so catch up with the others.
            following = min(waiting, key=lambda each: each.stops).layer
            assert following is not None
            ready = [each for each in waiting if each.layer is following]
            visit(following, *_hessian([each.tokens() for each in ready]))
            pending.remove(following)


def _hessian(inputs: list[torch.Tensor]) -> tuple[torch.Tensor, int]:
    width, count = inputs[0].shape[1], sum(map(len, inputs))
    hessian = inputs[0].new_zeros((width, width), dtype=torch.float32)
    for x in map(torch.Tensor.float, inputs):
        hessian.addmm_(x.T, x, alpha=1 / max(count, 1))
    return hessian, count


class _Cancelled(BaseException):
    """Unwinds a pass. It is no `Exception`, so that the model's own handlers let it through."""


class _Pass(threading.Thread):
    """One batch on its way through the model."""

    def __init__(self, model: torch.nn.Module, batch: Batch) -> None:
        super().__init__(daemon=True)
        self.layer: torch.nn.Module | None = None  # where it waits; None once it has ended
        self.stops = 0
        self._model = model
        self._batch = batch
        self._x = torch.empty(0)
        self._error: BaseException | None = None
        self._cancelled = False
        self._resumed = threading.Semaphore(0)
        self._paused = threading.Semaphore(0)
        # The current stream belongs to the thread, and the weights are written on the caller's.
        gpu = next((each.device for each in model.parameters() if each.is_cuda), None)
        self._stream = None if gpu is None else torch.cuda.current_stream(gpu)

    def advance(self) -> None:
        """Runs up to the next pending layer or to the end, and raises what the model raises."""
        if self.ident is None:
            self.start()
        else:
            self._resumed.release()
        self._paused.acquire()
        if self._error is not None:
            raise self._error

    def cancel(self) -> None:
        self._cancelled = True
        self._resumed.release()
        if self.ident is not None:
            self.join()

    def tokens(self) -> torch.Tensor:
        """The input of `layer` as a matrix, without padding."""
        return tokens_of(self._x, self._batch)

    def wait_at(self, layer: torch.nn.Module, x: torch.Tensor) -> None:
        self.layer, self._x = layer, x.detach()
        self.stops += 1
        self._paused.release()
        self._resumed.acquire()
        if self._cancelled:
            raise _Cancelled

    def run(self) -> None:
        try:
            with torch.no_grad(), explained(), self._stream or contextlib.nullcontext():
                call(self._model, self._batch)
        except _Cancelled:
            pass
        except BaseException as error:
            self._error = error
        finally:
            self.layer, self._x = None, torch.empty(0)
            self._paused.release()
