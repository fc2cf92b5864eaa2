"""A new engine, and how it compares with the model that it came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sateen as st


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
