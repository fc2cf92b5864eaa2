"""Where an engine's time goes."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineStep:
    """One kernel, or the few launches of one operation."""

    name: str
    """Where it stands in the model."""
    operation: str
    kernel: str
    fused: tuple[str, ...]
    shape: tuple[int, ...]
    tuned: bool
    microseconds: float
    """When it is repeated alone, and so with warm caches."""


@dataclass(frozen=True)
class EngineReport:
    """Printing it gives a table."""

    steps: tuple[EngineStep, ...]
    weight_bytes: int
    arena_bytes: int
    live_bytes: int
    """The most that is in use at any one step, which no arena could undercut."""

    @property
    def microseconds(self) -> float:
        return sum(step.microseconds for step in self.steps)

    def __str__(self) -> str:
        rows = [("us", "name", "operation", "shape", "kernel", "fused")]
        for step in self.steps:
            kernel = step.kernel + (" (tuned)" if step.tuned else "")
            shape, fused = "x".join(map(str, step.shape)), " ".join(step.fused)
            rows.append(
                (f"{step.microseconds:.1f}", step.name, step.operation, shape, kernel, fused)
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join((row[0].rjust(widths[0]), *map(str.ljust, row[1:], widths[1:]))).rstrip()
            for row in rows
        ]
        total = (
            f"{len(self.steps)} steps in {self.microseconds:.1f} us; weights "
            f"{self.weight_bytes / 1e6:.1f} MB, arena {self.arena_bytes / 1e6:.1f} MB"
        )
        return "\n".join((*lines, total))
