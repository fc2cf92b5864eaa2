"""The ``sateen`` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import sateen as st
from sateen.cli import _bench, _bench_models, _build, _info, _prune, _run, _tune
from sateen.cli._errors import CommandError

__all__ = ["main"]

# Each has `register`, and imports optional packages only once it runs.
_COMMANDS = (_run, _build, _tune, _prune, _bench, _bench_models, _info)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sateen", description="Fused matrix layers for NVIDIA GPUs and CPUs."
    )
    parser.add_argument("--version", action="version", version=f"sateen {st.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", required=True)
    for command in _COMMANDS:
        command.register(commands.add_parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line. Returns 0, 1 for a wrong result, or 2 if the command could not run."""
    arguments = _parser().parse_args(argv)
    try:
        return int(arguments.execute(arguments))
    except (CommandError, st.DeviceError) as error:
        print(f"sateen {arguments.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
