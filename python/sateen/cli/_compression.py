"""What pruning and quantising from the command line share."""

from __future__ import annotations

import contextlib
import sys
import warnings
from collections.abc import Iterator

from sateen.cli._checkpoint import Checkpoint
from sateen.cli._errors import CommandError
from sateen.torch import PrunedLayer, QuantizedLayer


@contextlib.contextmanager
def refusals(command: str, checkpoint: Checkpoint) -> Iterator[None]:
    with checkpoint.running(), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(
            f"\nsateen {command}: {_plain(message)}", file=sys.stderr
        )
        try:
            yield
        except ValueError as error:
            raise CommandError(_plain(error)) from None


def _plain(message: object) -> str:
    """Without the words that are for callers from Python."""
    text = str(message)
    for function in ("sparsify", "recover", "quantize"):
        text = text.removeprefix(f"{function}: ")
    return text.removesuffix(", or lower learning_rate")


def show_progress(layer: PrunedLayer | QuantizedLayer, done: int, total: int) -> None:
    print(f"[{done}/{total}] {layer.name}: error {layer.error:.1%}", file=sys.stderr)
