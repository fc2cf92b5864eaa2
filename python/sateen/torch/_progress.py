"""Progress bars, from an optional package."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def progress_bar(asker: str, **options: Any) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError(f"{asker} needs tqdm; install sateen[models]") from None
    return tqdm(**options)


def tuning_bar(caller: str) -> Any:
    return progress_bar(f"{caller}: tune=True", total=0, desc="tuning", unit="step")


def advancing(bar: Any) -> Callable[[int, int], None]:
    """The callback for one engine's tuning, whose steps come after those that the bar has."""
    before = bar.n

    def advance(done: int, total: int) -> None:
        bar.total = before + total
        bar.update(before + done - bar.n)

    return advance
