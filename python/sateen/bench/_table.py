"""Results as text."""

from __future__ import annotations

from collections.abc import Callable

from sateen.bench._results import (
    LEVEL,
    AlgorithmError,
    Distribution,
    Measurement,
    Overhead,
    Standing,
    SuiteResult,
    mean_ratio,
    mean_ratios_over_others,
    mean_untuned_ratio,
    worst,
)

_WORST_ZOO_SHAPES = 8


def suite_table(suite: SuiteResult) -> str:
    """A row for each shape; for a survey or the zoo, a summary and the worst shapes."""
    shape_width = max([18, len(suite.heading), *(len(each.shape) for each in suite.measurements)])
    peer_width = max([12, *(len(each.peer) for each in suite.measurements)])
    columns = f"  {{:<{shape_width}}} {{:<{peer_width}}} {{:>10}} {{:>10}} {{:>6}}  {{}}".format

    def row(each: Measurement) -> str:
        times = f"{each.peers_us[each.peer]:.1f}", f"{each.sateen_us:.1f}"
        config = each.config + (" (tuned)" if each.tuned else "")
        if suite.crossover:
            forced = (f"{name}: {us:.1f} us" for name, us in each.peers_us.items())
            config += f"  [{', '.join(forced)}]"
        if each.others_us:
            fastest_first = sorted(each.others_us.items(), key=lambda item: item[1])
            config += "".join(f"  [{name}: {us:.1f} us]" for name, us in fastest_first)
        return columns(each.shape, each.peer, *times, f"{each.ratio:.2f}", config)

    lines = [f"{suite.name} ({suite.dtype})"]
    heading = columns(suite.heading, "fastest peer", "peer us", "Sateen us", "ratio", "config")
    if suite.zoo:
        lines += _zoo_lines(suite, heading, row)
    elif found := suite.distribution():
        lines += _distribution_lines(found)
        lines.append(f"  the worst of {len(suite.measurements)} shapes:")
        lines += [heading, *map(row, found.worst)]
    else:
        lines.append(heading)
        for name, group in suite.groups().items():
            lines += map(row, group)
            lines.append(
                f"  {name}: geometric mean {mean_ratio(group):.3f}, "
                f"worst {worst(group).ratio:.2f} at {worst(group).shape}"
            )
            lines += [
                f"  {name}, over {other}: geometric mean {ratio:.3f}"
                for other, ratio in mean_ratios_over_others(group).items()
            ]
    lines += [f"  NOT MEASURED: {name} ({why})" for name, why in suite.absent_peers.items()]
    lines += [f"  NOT MEASURED: {each} (no {suite.forced_family} kernel)" for each in suite.skipped]
    return "\n".join(lines)


def _zoo_lines(suite: SuiteResult, heading: str, row: Callable[[Measurement], str]) -> list[str]:
    columns = "  {:<22} {:>6} {:>6} {:>15} {:>14} {:>6}".format
    tuned = any(each.untuned for each in suite.measurements)

    def summary(name: str, standing: Standing) -> str:
        rows = standing.measured
        ratios = (
            f"{mean_ratio(rows):.3f}",
            f"{standing.level_share:.0%}",
            f"{worst(rows).ratio:.2f}",
        )
        untuned = f"  untuned: {mean_untuned_ratio(rows):.3f}" if tuned else ""
        return columns(name, len(rows), standing.failed, *ratios) + untuned

    lines = []
    for group, rows in suite.groups().items():
        lines += [
            columns("", "timed", "failed", "geometric mean", f"at {LEVEL} or up", "worst"),
            summary(group, suite.standing(group)),
            *(summary(f"  {kind}", standing) for kind, standing in suite.kinds(group).items()),
            heading,
        ]
        for each in sorted(rows, key=lambda each: each.ratio)[:_WORST_ZOO_SHAPES]:
            assert each.origin is not None
            lines.append(f"{row(each)}  [{each.origin}]")
        lines.append("")
    for name, why in suite.absent_architectures.items():
        lines.append(f"  NOT MEASURED: the architecture {name} ({why})")
    for lost in suite.unmeasured:
        label = "FAILED" if lost.failed else "NOT MEASURED"
        lines.append(f"  {label}: {lost.shape} [{lost.origin.half}, {lost.origin}] ({lost.why})")
    if suite.unreached:
        lines.append(f"  NOT MEASURED: {suite.unreached} more shapes (the run ended early)")
    return lines


def _distribution_lines(found: Distribution) -> list[str]:
    return [
        f"  {'ratio':<18} {'tuned':>8} {'untuned':>8}",
        *(
            f"  {name.replace('_', ' '):<18} {ratio:>8.3f} {found.untuned[name]:>8.3f}"
            for name, ratio in found.tuned.items()
        ),
        f"  untuned time over tuned time: mean {found.mean_untuned_over_tuned:.3f}",
    ]


def error_table(errors: list[AlgorithmError]) -> str:
    """A row for each config, and a column for each type."""
    found = {(each.config, each.dtype): f"{each.relative_l2:.1e}" for each in errors}
    types = list(dict.fromkeys(each.dtype for each in errors))

    def row(cells: list[str], config: str) -> str:
        return "".join(f"{cell:>10}" for cell in cells) + f"  {config}"

    lines = ["relative L2 error of a 3x3 convolution at 256 channels", row(types, "config")]
    for config in sorted({each.config for each in errors}):
        lines.append(row([found.get((config, dtype), "-") for dtype in types], config))
    return "\n".join(lines)


def overhead_table(overheads: list[Overhead]) -> str:
    rows = (f"  {each.name:<34} {each.value:>8.3g} {each.unit}" for each in overheads)
    return "\n".join(("overheads", *rows))
