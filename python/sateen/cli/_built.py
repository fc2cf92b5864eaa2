"""A new engine, and how it compares with the model that it came from."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sateen as st
from sateen.cli._engine_files import show
from sateen.cli._files import writing


@dataclass(frozen=True)
class Check:
    reference: str
    subject: str
    difference: float
    allowed: float

    @property
    def agrees(self) -> bool:
        return self.difference <= self.allowed  # false for NaN

    def __str__(self) -> str:
        return (
            f"{'agrees' if self.agrees else 'DISAGREES'} with {self.reference} on {self.subject}: "
            f"largest difference {self.difference:.2g}, allowed {self.allowed:.2g}"
        )


@dataclass(frozen=True)
class Built:
    engine: st.Engine
    inputs: dict[str, Any]
    checks: list[Check]

    def save_if_right(self, command: str, output: Path) -> bool:
        show("Agreement", *map(str, self.checks))
        if not all(check.agrees for check in self.checks):
            fault = f"the engine is wrong, so {output} was not written"
            print(f"sateen {command}: {fault}", file=sys.stderr)
            return False
        with writing(output):
            self.engine.save(output)
        return True
