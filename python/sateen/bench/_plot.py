"""Results as a picture: one bar per shape, one panel per suite."""

from __future__ import annotations

import io

from matplotlib.figure import Figure

from sateen.bench._results import Results, mean_ratio


def plot(results: Results, file_format: str) -> bytes:
    heights = [len(suite.measurements) + 2 for suite in results.suites]
    figure = Figure(figsize=(8, 0.8 + 0.3 * sum(heights)), layout="constrained")
    figure.suptitle(results.machine["device"])
    panels = figure.subplots(len(heights), height_ratios=heights, sharex=True, squeeze=False)[:, 0]
    for panel, suite in zip(panels, results.suites, strict=True):
        rows = suite.measurements
        bars = panel.barh(
            range(len(rows)),
            [each.ratio for each in rows],
            tick_label=[each.shape for each in rows],
            color=["lightsteelblue" if each.neighbour else "steelblue" for each in rows],
        )
        labels = [f"{each.ratio:.2f}  {each.peer}" for each in rows]
        panel.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 1})
        panel.axvline(1, color="black", linewidth=0.8, zorder=0)
        panel.invert_yaxis()
        panel.margins(x=0.5)
        panel.spines[["top", "right"]].set_visible(False)
        mean = mean_ratio(suite.groups()["listed"])
        title = f"{suite.name}, {suite.dtype}: geometric mean {mean:.2f}"
        if suite.absent_peers:
            title += f"\nnot measured: {', '.join(suite.absent_peers)}"
        panel.set_title(title, loc="left", fontsize="medium")
    panels[-1].set_xlabel("fastest peer's time / Sateen's time")
    picture = io.BytesIO()
    figure.savefig(picture, format=file_format, dpi=150)
    return picture.getvalue()
