"""A back end's tables.inc."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

_HEADING = (
    "// Written by benchmarks/fit_costs.py. The first table serves devices that have no kin here.\n"
)
_TABLE = re.compile(r'^\{"(.*)", "(.*)", \{\n((?:  \..*\n)+)\}\},$', re.MULTILINE)
_CONSTANT = re.compile(r"\.(\w+) = (\S+),")


@dataclass(frozen=True)
class Table:
    device: str
    kin: str
    constants: dict[str, float]


def path_of(device: str) -> Path:
    """For "cpu" or "cuda"."""
    return Path(__file__).parents[2] / "src" / device / "cost" / "tables.inc"


def parse(text: str) -> list[Table]:
    return [
        Table(device, kin, {name: float(value) for name, value in _CONSTANT.findall(body)})
        for device, kin, body in _TABLE.findall(text)
    ]


def with_table(text: str, table: Table) -> str:
    """The file's text, with `table` in the place of that device's, or else at the end."""
    # The names come from the driver or the kernel, and become C++ strings.
    if not re.fullmatch(r"[\w ()@.,+/-]+", table.device + table.kin):
        raise ValueError(f"the device's name {table.device!r} cannot stand in a table")
    tables = {each.device: each for each in (*parse(text), table)}
    return _HEADING + "".join(map(_render, tables.values()))


def _render(table: Table) -> str:
    body = "".join(f"  .{name} = {value:.4g},\n" for name, value in table.constants.items())
    return f'{{"{table.device}", "{table.kin}", {{\n{body}}}}},\n'
