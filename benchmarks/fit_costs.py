"""Measures this device, fits the cost model's constants to it, and writes them into the source.

The fit sees only the shapes of one half of the zoo's architectures. The other half scores it.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

import numpy as np
import torch
from costs import fitting, samples, tables

from sateen import _core
from sateen.bench._runner import empty_tuning_store
from sateen.bench._suites import Suite
from sateen.bench._zoo_shapes import FIT, HALVES
from sateen.cli._files import write_atomically

# A fit may favour candidates that were not timed. The next one knows their times.
_FITS = 2
# A smaller gain is within the noise of the times.
_LEAST_GAIN = 1.005


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=("cpu", "cuda"), default=default)
    parser.add_argument("--shapes", type=int, default=300, metavar="N", help="of each half")
    parser.add_argument("--dry-run", action="store_true", help="write nothing")
    arguments = parser.parse_args()
    if arguments.shapes < 1:
        parser.error(f"--shapes is {arguments.shapes}; give a positive number")
    if arguments.device == "cuda" and default == "cpu":
        parser.error("PyTorch finds no GPU")

    path = tables.path_of(arguments.device)
    used = _core.costs_in_use(arguments.device == "cuda")
    known = tables.parse(path.read_text())
    if not any(list(each.constants.values()) == used.constants for each in known):
        sys.exit(f"the installed Sateen was not built from {path}; build it again first")

    dtype = "bfloat16" if arguments.device == "cuda" else "float32"
    with empty_tuning_store(), torch.no_grad():
        chosen = samples.choose(
            Suite("costs", arguments.device, dtype, ()), arguments.shapes, used.constants
        )
        seen = [each for each in chosen if each.half == FIT]
        if not seen:
            sys.exit("none of these shapes has a choice to make; ask for more --shapes")
        samples.measure(chosen, used.constants)
        for _ in range(_FITS):
            fitted = fitting.fit(seen, used.constants)
            counts = [len(each.microseconds) for each in seen]
            samples.measure(chosen, fitted)
            if counts == [len(each.microseconds) for each in seen]:
                break
        print(f"{used.device}: the untuned choice's time over the best one's")
        _report(chosen, {"before": used.constants, "after": fitted})
        gain = fitting.mean_slowdown(seen, used.constants) / fitting.mean_slowdown(seen, fitted)

    if gain < _LEAST_GAIN:
        print("The constants in use choose as well on the fit half, so they stay.")
    elif not arguments.dry_run:
        constants = dict(zip(known[0].constants, fitted, strict=True))
        table = tables.Table(used.device, used.kin, constants)
        write_atomically(path, tables.with_table(path.read_text(), table).encode())
        print(f"Wrote {path}. Build again to use it.")


def _report(chosen: Sequence[samples.Sample], rivals: dict[str, list[float]]) -> None:
    row = "  {:<9} {:>6} {:<7} {:>14} {:>6} {:>6}".format
    print(row("half", "shapes", "", "geometric mean", "95%", "worst"))
    for half in HALVES:
        part = [each for each in chosen if each.half == half]
        for name, constants in rivals.items() if part else ():
            slowdowns = fitting.slowdowns(part, constants)
            figures = fitting.mean_slowdown(part, constants), *np.percentile(slowdowns, (95, 100))
            worst = part[int(np.argmax(slowdowns))].shape
            print(row(half, len(part), name, *(f"{x:.3f}" for x in figures)), f"at {worst}")


if __name__ == "__main__":
    main()
