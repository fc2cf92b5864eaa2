"""Turns the log of a call into a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping

import torch

from sateen.torch._optimize.backend import CallLog
from sateen.torch._report import LayerReport, Report
from sateen.torch._rewrite import Site

_NOT_TRACED = "not in a traced graph: unused, inside a fused PyTorch operator, or run eagerly"
_PRODUCTS = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)


def describe(model: torch.nn.Module, log: CallLog, times: Mapping[Hashable, float]) -> Report:
    """`times` is as `timing` yields it."""
    # A tied weight is named after the layer that multiplies by it, not after the embedding.
    parameters = sorted(
        model.named_parameters(remove_duplicate=False),
        key=lambda named: isinstance(model.get_submodule(named[0].rpartition(".")[0]), _PRODUCTS),
    )
    names = {
        id(tensor): name.removesuffix(".weight")
        for name, tensor in (*model.named_buffers(), *parameters)
    }
    layers: list[LayerReport] = []
    steps: list[LayerReport] = []
    traced: set[int] = set()
    for graph, weights in log.ran:
        traced.update(weights)
        # Products that were merged have one layer, and share its time equally.
        sharers = Counter(site.layer for site in graph.sites)
        for site, weight in zip(graph.sites, weights, strict=True):
            time = times.get(((graph, weights), site.layer))
            name = names.get(weight, site.name)
            described = _describe(site, name, time and time / sharers[site.layer])
            (steps if site.is_step else layers).append(described)
    for name, module in model.named_modules():
        # A parametrised weight is computed, and traced from the parameters that it is made of.
        if isinstance(module, _PRODUCTS) and traced.isdisjoint(map(id, module.parameters())):
            layers.append(LayerReport(name or "weight", reason=log.fallback or _NOT_TRACED))
    return Report(tuple(layers), _share(log), log.replays, tuple(steps))


def _share(log: CallLog) -> float | None:
    ours = traced = 0
    for (graph, _), runs in log.ran.items():
        for sizes, count in runs.items():
            in_sateen, in_all = graph.multiply_adds(sizes)
            ours += count * in_sateen
            traced += count * in_all
    return ours / traced if traced else None


def _describe(site: Site, name: str, microseconds: float | None) -> LayerReport:
    layer = site.layer
    if layer is None:
        return LayerReport(name, reason=site.reason)
    if layer.reason is not None:
        return LayerReport(name, reason=layer.reason)
    return LayerReport(
        name,
        layer.kernel,
        layer.config,
        site.fused,
        tuned=layer.tuned,
        gain=layer.gain,
        pattern=layer.pattern,
        microseconds=microseconds,
    )
