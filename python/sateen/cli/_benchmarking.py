"""What ``sateen bench`` and ``sateen bench-models`` share."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from sateen.bench._results import Results
from sateen.cli._device import add_device_option
from sateen.cli._errors import CommandError


def add_bench_arguments(
    parser: argparse.ArgumentParser, suites_of: Callable[[str], Iterable[str]], default: str
) -> None:
    listing = "; ".join(f"{each}: {', '.join(suites_of(each))}" for each in ("cuda", "cpu"))
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{listing}; default: {default}")
    add_device_option(parser)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every time as JSON")


def check_suites(names: Iterable[str], known: Collection[str], device: str) -> None:
    for name in names:
        if name not in known:
            raise CommandError(f"{device} has no suite '{name}'; choose from {', '.join(known)}")


def start_results(device: str) -> Results:
    """Prints the machine's description, and returns results that hold only that."""
    from sateen.bench._machine import describe_machine

    machine = describe_machine(device)
    print_machine(machine)
    return Results(machine)


def print_machine(machine: dict[str, str]) -> None:
    print("; ".join(f"{key}: {value}" for key, value in machine.items()), flush=True)
