"""Failures that the user can mend, which are shown without a traceback."""

from __future__ import annotations

import importlib.util


class CommandError(Exception):
    """The message names the cause and the remedy."""


def require(extra: str, *modules: str) -> None:
    """Refuses to go on without `modules`, which the package's `extra` provides."""
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        raise CommandError(
            f"cannot import {', '.join(missing)}; install Sateen with its '{extra}' extra "
            f"(in its checkout: pip install '.[{extra}]')"
        )


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit into one of ours."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__).rstrip(".")
