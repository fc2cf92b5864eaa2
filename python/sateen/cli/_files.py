"""Output files that are either complete or untouched."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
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


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Explains a failure of something else that writes `path`."""
    try:
        yield
    except OSError as error:
        raise _unwritable(path, error) from None


def write_atomically(path: Path, content: bytes) -> None:
    target = path.resolve()  # a symbolic link stays one
    draft = _draft_of(target)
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


def check_new_folder(path: Path) -> None:
    """Fails now instead of after a long run."""
    try:
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise CommandError(f"{path} already exists; remove it, or name a new folder")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from None


@contextlib.contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which then appears at `path`. Only an empty one is ever replaced."""
    target = path.resolve()
    draft = _draft_of(target)
    try:
        draft.mkdir()
        yield draft
        for each in filter(Path.is_file, draft.rglob("*")):
            with each.open("rb") as file:
                os.fsync(file.fileno())
        draft.rename(target)
    except OSError as error:
        raise _unwritable(path, error) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _draft_of(target: Path) -> Path:
    return target.with_name(f".{uuid.uuid4().hex}.tmp")


def _unwritable(path: Path, error: OSError) -> CommandError:
    return CommandError(
        f"cannot write {path} ({error.strerror or error}); choose another destination"
    )
