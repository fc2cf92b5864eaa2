"""Output files that are either complete or untouched."""

from __future__ import annotations

import os
import tempfile
import uuid
from pathlib import Path

from sateen.cli._errors import CommandError


def check_writable(path: Path) -> None:
    """Fails now instead of after a long run."""
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not a regular file; name a file to write")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    target = path.resolve()  # a symbolic link stays one
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        draft.unlink(missing_ok=True)


def _unwritable(path: Path, error: OSError) -> CommandError:
    return CommandError(f"cannot write {path} ({error.strerror}); choose another destination")
