"""Choosing kernels by measurement."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator

from sateen import _core

_PACKAGE = os.path.dirname(__file__) + os.sep


@contextlib.contextmanager
def tuning() -> Iterator[None]:
    """Tunes each problem that this thread meets in the block and the tuning store lacks.

    The call checks and times its candidate kernels on scratch outputs, and stores the winner. Every
    later call of that problem uses it: in or out of a block, in this process or another. Nothing is
    tuned while a CUDA graph is being captured. Blocks may nest.
    """
    with contextlib.closing(_core.TuningScope()):
        yield


def _warn(message: bytes) -> None:
    """Issues a warning of the C++ core from the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message.decode(errors="replace"), RuntimeWarning, stacklevel=level)


_core.set_warning_handler(_warn)
