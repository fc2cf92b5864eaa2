"""The tuning store, in words."""

from __future__ import annotations

import os

from sateen import _core
from sateen.cli._errors import CommandError

_REMEDY = "name another file in SATEEN_TUNING_FILE"


def describe_store() -> str:
    store = _core.tuning_store()
    if store.fault:
        state = f"ignored, because {store.fault.decode(errors='replace')}"
    else:
        state = f"{store.entries} {'entry' if store.entries == 1 else 'entries'}"
        state += f", and {store.damaged} damaged" if store.damaged else ""
    return f"{os.fsdecode(store.path) or 'no file'} ({state})"


def check_store() -> None:
    """Refuses to go on if what is tuned would be lost when the command ends."""
    store = _core.tuning_store()
    if store.fault:
        raise CommandError(f"cannot use {describe_store()}; mend or remove it, or {_REMEDY}")
    if store.unsaved:
        raise CommandError(f"cannot save the choices in {describe_store()}; {_REMEDY}")
