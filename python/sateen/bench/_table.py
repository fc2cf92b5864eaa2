"""Results as text."""

from __future__ import annotations

from sateen.bench._results import (
    AlgorithmError,
    Distribution,
    Measurement,
    Overhead,
    SuiteResult,
    mean_ratio,
    mean_ratios_over_others,
    worst,
)


def suite_table(suite: SuiteResult) -> str:
    """A row for each shape; for a survey, its distribution and its worst shapes."""
    shape_width = max([18, *(len(each.shape) for each in suite.measurements)])
    peer_width = max([12, *(len(each.peer) for each in suite.measurements)])
    columns = f"  {{:<{shape_width}}} {{:<{peer_width}}} {{:>10}} {{:>10}} {{:>6}}  {{}}".format

    def row(each: Measurement) -> str:
        times = f"{each.peers_us[each.peer]:.1f}", f"{each.sateen_us:.1f}"
        config = each.config + (" (tuned)" if each.tuned else "")
        if suite.crossover:
            forced = (f"{name}: {us:.1f} us" for name, us in each.peers_us.items())
            config += f"  [{', '.join(forced)}]"
        if each.others_us:
            other = min(each.others_us, key=each.others_us.__getitem__)
            config += f"  [{other}: {each.others_us[other]:.1f} us]"
        return columns(each.shape, each.peer, *times, f"{each.ratio:.2f}", config)

    lines = [f"{suite.name} ({suite.dtype})"]
    heading = columns(suite.heading, "fastest peer", "peer us", "Sateen us", "ratio", "config")
    if found := suite.distribution():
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
