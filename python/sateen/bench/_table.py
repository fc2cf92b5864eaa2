"""Results as text."""

from __future__ import annotations

from sateen.bench._results import Overhead, SuiteResult, mean_ratio, worst


def suite_table(suite: SuiteResult) -> str:
    peer_width = max(len(each.peer) for each in suite.measurements)
    row = f"  {{:<18}} {{:<{max(peer_width, 12)}}} {{:>10}} {{:>10}} {{:>6}}  {{}}".format
    lines = [
        f"{suite.name} ({suite.dtype})",
        row("tokens,K,N", "fastest peer", "peer us", "Sateen us", "ratio", "config"),
    ]
    for name, group in suite.groups().items():
        for each in group:
            times = f"{each.peers_us[each.peer]:.1f}", f"{each.sateen_us:.1f}"
            lines.append(row(each.shape, each.peer, *times, f"{each.ratio:.2f}", each.config))
        lines.append(
            f"  {name}: geometric mean {mean_ratio(group):.3f}, "
            f"worst {worst(group).ratio:.2f} at {worst(group).shape}"
        )
    lines += [f"  NOT MEASURED: {name} ({why})" for name, why in suite.absent_peers.items()]
    return "\n".join(lines)


def overhead_table(overheads: list[Overhead]) -> str:
    rows = (f"  {each.name:<34} {each.value:>8.3g} {each.unit}" for each in overheads)
    return "\n".join(("overheads", *rows))
