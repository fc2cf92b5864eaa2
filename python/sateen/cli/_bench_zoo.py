"""The part of ``sateen bench`` that only the zoo needs."""

from __future__ import annotations

import argparse
import contextlib
import signal
import time
from collections.abc import Iterator
from dataclasses import fields
from typing import TYPE_CHECKING

from sateen.bench._results import Results
from sateen.bench._suites import Suite
from sateen.bench._table import suite_table
from sateen.bench._zoo_shapes import BATCHES, HALVES, KINDS, Selection
from sateen.cli._errors import CommandError
from sateen.cli._files import write_atomically

if TYPE_CHECKING:
    from sateen.bench._runner import Options

ZOO_OPTIONS = tuple(each.name for each in fields(Selection))

_SAVE_SECONDS = 10


def add_zoo_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("a part of the zoo")
    group.add_argument("--half", choices=HALVES, help="one half of the architectures")
    group.add_argument("--kind", choices=KINDS, metavar="KIND", help=", ".join(KINDS))
    group.add_argument("--batch", type=int, choices=BATCHES, help="one batch size")
    group.add_argument("--sample", type=int, metavar="N", help="N shapes, spread evenly")


def check_zoo_arguments(arguments: argparse.Namespace) -> None:
    for option in ZOO_OPTIONS:
        if getattr(arguments, option) is not None and "zoo" not in arguments.suites:
            raise CommandError(f"--{option} chooses among the zoo's shapes; name zoo, or drop it")
    if arguments.sample is not None and arguments.sample < 1:
        raise CommandError(f"--sample is {arguments.sample}; give a positive number of shapes")


def measure_zoo(
    suite: Suite, options: Options, arguments: argparse.Namespace, results: Results
) -> None:
    """Adds the zoo to `results`. However it ends, what was measured is printed and saved."""
    from sateen.bench._zoo_runner import run_zoo, start_zoo

    selection = Selection(*(getattr(arguments, option) for option in ZOO_OPTIONS))
    found = start_zoo(suite, options)

    def save() -> None:
        if arguments.json:
            write_atomically(arguments.json, results.to_json().encode())

    results.suites.append(found)
    try:
        saved = time.monotonic()
        with _termination_as_interrupt():
            for _ in run_zoo(suite, selection, options, found):
                if time.monotonic() - saved >= _SAVE_SECONDS:
                    save()
                    saved = time.monotonic()
    finally:
        print(f"\n{suite_table(found)}", flush=True)
        if found.measurements or found.unmeasured or found.skipped:
            save()
        else:
            results.suites.pop()
    if failures := sum(each.failed for each in found.unmeasured):
        raise RuntimeError(f"{failures} of its shapes failed")


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """For `timeout`, and for a scheduler that ends a job."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
