"""A suite's results as a Markdown table."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sateen.bench._results import (
    LEVEL,
    Distribution,
    Measurement,
    Results,
    SuiteResult,
    mean_ratio,
    mean_untuned_ratio,
    worst,
)


def table_of(results: Results) -> str:
    """For the results of one suite, which may have run in several types."""
    if results.overheads:
        rows = ([each.name, f"{each.value:.3g} {each.unit}"] for each in results.overheads)
        return _table(["What", "Measured"], rows)
    first = results.suites[0]
    if first.crossover:
        return _crossover(results.suites)
    if first.zoo:
        return _zoo(first) + _absences(first)
    if found := first.distribution():
        return _survey(found)
    return (_by_pattern(first) if len(first.groups()) > 1 else _by_shape(first)) + _absences(first)


def summary(suites: dict[str, Results]) -> str:
    """A table for each machine. The keys are links to the suites' own tables."""
    machines: dict[str, list[list[str]]] = {}
    for link, results in suites.items():
        for suite in results.suites:
            if suite.crossover or suite.zoo:
                continue
            means = (f"{mean_ratio(group):.2f}" for group in suite.groups().values())
            lowest = worst(suite.measurements)
            machine = "; ".join(
                value if name == "device" else f"{name} {value}"
                for name, value in results.machine.items()
            )
            row = [link, " / ".join(means), f"{lowest.ratio:.2f} at `{lowest.shape}`"]
            machines.setdefault(machine, []).append(row)
    return "\n".join(
        f"{machine}.\n\n{_table(['Suite', 'Geometric mean', 'Worst'], rows)}"
        for machine, rows in machines.items()
    )


def _by_shape(suite: SuiteResult) -> str:
    others = list(dict.fromkeys(name for each in suite.measurements for name in each.others_us))

    def row(each: Measurement) -> list[str]:
        times = _time(each.peers_us[each.peer]), _time(each.sateen_us)
        rest = (_time(each.others_us[name]) if name in each.others_us else "" for name in others)
        return [f"`{each.shape}`", each.peer, *times, f"{each.ratio:.2f}", *rest]

    heading = [suite.heading, "Fastest peer", "Peer, µs", "Sateen, µs", "Ratio"]
    return _table([*heading, *(f"{name}, µs" for name in others)], map(row, suite.measurements))


def _by_pattern(suite: SuiteResult) -> str:
    """Each cell has the ratio and Sateen's time."""
    cells: dict[str, dict[str, str]] = {}
    for each in suite.measurements:
        shape = f"`{each.shape.removesuffix(f' {each.pattern}')}`"
        cell = f"{each.ratio:.2f} ({_time(each.sateen_us)})"
        cells.setdefault(shape, {})[each.pattern or "dense"] = cell
    return _grid(suite.heading, cells)


def _crossover(suites: Sequence[SuiteResult]) -> str:
    cells: dict[str, dict[str, str]] = {}
    for suite in suites:
        for each in suite.measurements:
            batch, _, layer = each.shape.partition(",")
            gain = each.peers_us["Sateen gemm"] / each.peers_us["Sateen winograd"]
            cells.setdefault(f"{suite.dtype} `{layer}`", {})[f"Batch {batch}"] = f"{gain:.2f}"
    return _grid("C,K@map", cells)


def _survey(found: Distribution) -> str:
    rows = (
        [name, *(f"{ratio:.2f}" for ratio in ratios.values())]
        for name, ratios in (("Tuned", found.tuned), ("Untuned", found.untuned))
    )
    return _table(["", *(name.replace("_", " ").capitalize() for name in found.tuned)], rows)


def _zoo(suite: SuiteResult) -> str:
    """The cost model's choices, and beside them the tuner's if the run had them."""
    tuned = any(each.untuned for each in suite.measurements)

    def row(name: str, group: str, kind: str | None) -> list[str]:
        standing = suite.standing(group, kind)
        ratios = [each.untuned_ratio for each in standing.measured]
        count = len(ratios) + standing.failed
        level = sum(ratio >= LEVEL for ratio in ratios) / count
        mean = mean_untuned_ratio(standing.measured)
        cells = [name, str(count), f"{mean:.2f}", f"{level:.0%}", f"{min(ratios):.2f}"]
        return cells + [f"{mean_ratio(standing.measured):.2f}"] * tuned

    rows = []
    for group in suite.groups():
        rows.append(row(f"**{group}**", group, None))
        rows += [row(kind, group, kind) for kind in suite.kinds(group)]
    heading = ["Kind", "Shapes", "Geometric mean", f"At {LEVEL} or more", "Worst"]
    return _table(heading + ["Mean when tuned"] * tuned, rows)


def _absences(suite: SuiteResult) -> str:
    counts = {
        "peers": len(suite.absent_peers),
        "architectures": len(suite.absent_architectures),
        "shapes": suite.missing_shapes,
    }
    missing = ", ".join(f"{count} of the {what}" for what, count in counts.items() if count)
    return missing and f"\nNot measured: {missing}. The saved results say why.\n"


def _grid(corner: str, cells: dict[str, dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = ([name, *(row.get(column, "") for column in columns)] for name, row in cells.items())
    return _table([corner, *columns], rows)


def _table(heading: list[str], rows: Iterable[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (heading, *rows)]
    return "".join([lines[0], "|---" * len(heading) + "|\n", *lines[1:]])


def _time(microseconds: float) -> str:
    return f"{microseconds:.1f}" if microseconds < 1000 else f"{microseconds:.0f}"
