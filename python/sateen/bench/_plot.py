"""Results as a picture: a panel per suite, with bars or, for many shapes, curves."""

from __future__ import annotations

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sateen.bench._results import Distribution, Results, SuiteResult, mean_ratio

_RATIO = "fastest peer's time / Sateen's time"
# In bars.
_CURVES_HEIGHT = 12


def plot(results: Results, file_format: str) -> bytes:
    suites = results.suites
    heights = [
        _CURVES_HEIGHT
        if each.sweep or each.zoo or each.distribution()
        else len(each.measurements) + 2
        for each in suites
    ]
    figure = Figure(figsize=(9, 0.8 + 0.3 * sum(heights)), layout="constrained")
    figure.suptitle(results.machine["device"])
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]
    for panel, suite in zip(panels, suites, strict=True):
        if suite.sweep:
            summary = _draw_sweep(panel, suite)
        else:
            if found := suite.distribution():
                summary = _draw_survey(panel, suite, found)
            else:
                summary = _draw_zoo(panel, suite) if suite.zoo else _draw_bars(panel, suite)
            panel.axvline(1, color="black", linewidth=0.8, zorder=0)
            panel.set_xlabel(_RATIO)
        panel.spines[["top", "right"]].set_visible(False)
        title = f"{suite.name}, {suite.dtype}: {summary}"
        if not suite.zoo and (missing := [*suite.absent_peers, *suite.skipped]):
            title += f"\nnot measured: {', '.join(missing)}"
        panel.set_title(title, loc="left", fontsize="medium", wrap=True)
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format, dpi=150)
    return picture.getvalue()


def _draw_bars(panel: Axes, suite: SuiteResult) -> str:
    """Returns the panel's summary."""
    rows = suite.measurements
    bars = panel.barh(
        range(len(rows)),
        [each.ratio for each in rows],
        tick_label=[each.shape for each in rows],
        color=["lightsteelblue" if each.neighbour else "steelblue" for each in rows],
    )
    labels = [f"{each.ratio:.2f}  {each.peer}" for each in rows]
    panel.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 1})
    panel.invert_yaxis()
    panel.margins(x=0.5)
    means = [
        f"{mean_ratio(group):.2f}{name.replace('listed ', ' at ').removeprefix('listed')}"
        for name, group in suite.groups().items()
        if name.startswith("listed")
    ]
    return f"geometric mean {', '.join(means)}" if means else "no listed shape ran"


def _draw_sweep(panel: Axes, suite: SuiteResult) -> str:
    """Returns the panel's summary."""
    curves: dict[str, dict[int, float]] = {}
    for each in suite.measurements:
        v, _, m = str(each.pattern).split(":")
        curves.setdefault(v, {})[int(m)] = each.ratio
    for v, ratios in curves.items():
        panel.plot(list(ratios), list(ratios.values()), marker="o", markersize=4, label=f"V = {v}")
    widths = sorted({m for ratios in curves.values() for m in ratios})
    panel.plot(widths, [m / 2 for m in widths], color="grey", linestyle="--", label="ideal, M/2")
    panel.axhline(1, color="black", linewidth=0.8, zorder=0)
    panel.set_xscale("log", base=2)
    panel.set_yscale("log", base=2)
    panel.set_xticks(widths, [str(m) for m in widths])
    panel.yaxis.set_major_formatter("{x:g}")
    panel.set_xlabel("M in V:2:M")
    panel.set_ylabel(_RATIO)
    panel.legend(loc="upper left", fontsize="small")
    shapes = dict.fromkeys(each.shape.split()[0] for each in suite.measurements)
    return f"speedup over dense at {suite.heading} = {'; '.join(shapes)}"


def _draw_zoo(panel: Axes, suite: SuiteResult) -> str:
    """Returns the panel's summary."""
    for name, rows in suite.groups().items():
        label = f"{name}: geometric mean {mean_ratio(rows):.2f}"
        panel.ecdf([each.ratio for each in rows], label=label)
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_ylabel("share of shapes at or below the ratio")
    if suite.measurements:
        panel.legend(loc="best", fontsize="small")
    return f"{len(suite.measurements)} shapes timed, and {suite.missing_shapes} not"


def _draw_survey(panel: Axes, suite: SuiteResult, found: Distribution) -> str:
    """Returns the panel's summary."""
    rows = suite.measurements
    for name, ratios, spread, color in (
        ("untuned", [each.untuned_ratio for each in rows], found.untuned, "darkorange"),
        ("tuned", [each.ratio for each in rows], found.tuned, "steelblue"),
    ):
        label = (
            f"{name}\nminimum {spread['minimum']:.2f}\nmedian {spread['median']:.2f}\n"
            f"geometric mean {spread['geometric_mean']:.2f}"
        )
        panel.step(sorted(ratios), range(1, len(rows) + 1), where="post", color=color, label=label)
    panel.set_xscale("log", base=2)
    panel.xaxis.set_major_formatter("{x:g}")
    panel.set_ylabel("shapes at or below the ratio")
    panel.legend(loc="best", fontsize="small")
    worst = "; ".join(f"{each.shape} ({each.ratio:.2f})" for each in found.worst)
    return f"mean untuned over tuned time {found.mean_untuned_over_tuned:.2f}\nworst: {worst}"
