"""Progress bars, from an optional package."""

from __future__ import annotations

from typing import Any


def progress_bar(asker: str, **options: Any) -> Any:
    try:
        from tqdm.auto import tqdm
    except ImportError:
        raise ImportError(f"{asker} needs tqdm; install sateen[models]") from None
    return tqdm(**options)
