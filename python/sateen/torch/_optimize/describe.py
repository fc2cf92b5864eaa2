"""Turns the log of a call into a report."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch.fx import Node

from sateen.torch import _private as private
from sateen.torch._importer.nodes import is_symbolic
from sateen.torch._importer.operands import type_name
from sateen.torch._optimize.backend import CompiledGraph
from sateen.torch._optimize.layers import (
    ATTENTION,
    QUANTIZED,
    is_product,
    multiply_adds,
    operator_of,
    own_work,
    tensor_ids,
    weight_of,
)
from sateen.torch._optimize.log import CallLog, GraphUse
from sateen.torch._optimize.refusals import is_view
from sateen.torch._quantization.foreign.torchao_tensors import inner_tensors, is_torchao, refusal
from sateen.torch._quantization.layers import QuantizedLinear
from sateen.torch._report import LayerReport, Report

_NOT_TRACED = "not in a traced graph: unused, inside a fused PyTorch operator, or run eagerly"
_PRODUCTS = (torch.nn.Linear, private.ConvNd, QuantizedLinear)
_NO_WORK = ("clone", "_unsafe_view")
# A row, the node by which it is sorted, and whether it is among the layers.
_Row = tuple[LayerReport, Node, bool]


def describe(model: torch.nn.Module, log: CallLog) -> Report:
    # A tied weight is named after the layer that multiplies by it, not after the embedding.
    parameters = sorted(
        model.named_parameters(remove_duplicate=False),
        key=lambda named: isinstance(model.get_submodule(named[0].rpartition(".")[0]), _PRODUCTS),
    )
    names = {
        id(inner): name.removesuffix(".weight").removesuffix(".codes")
        for name, tensor in (*model.named_buffers(), *parameters)
        for inner in inner_tensors(tensor)
    }
    layers: list[LayerReport] = []
    steps: list[LayerReport] = []
    traced: set[int] = set()
    ours = total = replays = 0
    for (graph, ids), use in log.uses.copy().items():
        traced.update(ids)
        known = {node: names[x] for node, x in zip(graph.weights, ids, strict=True) if x in names}
        position = {node: at for at, node in enumerate(graph.nodes)}
        rows = sorted(
            _rows(graph, use, known, position.__getitem__), key=lambda row: position[row[1]]
        )
        for row, node, is_layer in rows:
            (layers if is_layer else steps).append(_with_format(row, node) if is_layer else row)
        taken = [node for row, node, is_layer in rows if is_layer and row.kernel]
        for values, count in use.sizes.copy().items():
            sizes = dict(zip(graph.symbols, values, strict=True))
            ours += count * multiply_adds(taken, sizes)
            total += count * multiply_adds(filter(is_product, graph.nodes), sizes)
        replays += use.replays
    for name, module in model.named_modules():
        # A parametrised weight is computed, and traced from the parameters that it is made of.
        if isinstance(module, _PRODUCTS) and traced.isdisjoint(tensor_ids(module)):
            lacking = (refusal(x) for x in module.parameters() if is_torchao(x))
            reason = log.fallback or next(filter(None, lacking), _NOT_TRACED)
            layers.append(LayerReport(name or "weight", reason=reason))
    return Report(tuple(layers), ours / total if total else None, replays, tuple(steps))


def _with_format(row: LayerReport, node: Node) -> LayerReport:
    if operator_of(node) != QUANTIZED:
        return row
    given = private.arguments_of(node)
    return replace(
        row,
        format=given["format"],
        activations=given["activations"],
        pattern="2:4" if given["two_of_four"] and row.kernel else None,
    )


def _rows(
    graph: CompiledGraph, use: GraphUse, names: dict[Node, str], position: Callable[[Node], int]
) -> Iterator[_Row]:
    def name(node: Node, otherwise: str = "") -> str:
        return names.get(weight_of(node) or node, otherwise or operator_of(node))

    reasons = dict(graph.reasons)
    for segment, outcome in use.outcomes.copy().items():
        if isinstance(outcome, str):
            reasons |= dict.fromkeys(filter(_does_work, segment.part.nodes), outcome)
            continue
        binding, shapes = outcome
        rest = set(filter(is_product, segment.part.nodes))
        for step, (origins, kind, plan, gain, pattern, sparse, second_pattern) in enumerate(
            binding.runtime.plans(shapes)
        ):
            found = {segment.translation.origins.get(each) for each in origins}
            nodes = sorted(filter(None, found), key=position) or segment.part.nodes[:1]
            products = [x for x in nodes if x in rest] if plan.kernel else []
            time = use.microseconds.get((segment, step))
            row = LayerReport(
                kind,
                plan.kernel or plan.config.partition(":")[0],
                plan.config,
                tuned=plan.tuned,
                gain=gain if plan.tuned and gain else None,
                pattern=pattern if sparse else None,
                microseconds=time and time / max(len(products), 1),
            )
            after = _fused(
                products or nodes[:1],
                nodes,
                graph.nodes[position(nodes[0]) : position(nodes[-1]) + 1],
            )
            remarks = [kind] if kind in ("attention", "mlp") else ["merged"] * (len(products) > 1)
            remarks += [f"faster than {pattern}"] * bool(pattern and not sparse)
            for node in products:
                fused = (*own_work(node), *after[node], *remarks)
                if second_pattern and node is products[-1]:
                    row = replace(row, pattern=second_pattern)
                yield replace(row, name=name(node), fused=fused), node, True
            if not products:
                own = name(nodes[0], kind) if "norm" in kind else kind
                yield replace(row, name=own, fused=tuple(after[nodes[0]])), nodes[0], False
            rest -= set(products)
        # They are constant, empty, or the same as another.
        yield from ((LayerReport(name(node), "none", "none"), node, True) for node in rest)
    for node, reason in reasons.items():
        is_layer = is_product(node) or operator_of(node) == ATTENTION
        # The operators of a layer that another library has quantised make one row.
        if private.why_kept_in_pytorch(node) and not (is_layer and weight_of(node) in names):
            continue
        row = LayerReport(name(node) if is_layer else operator_of(node), reason=reason)
        yield replace(row, microseconds=use.microseconds.get(node)), node, is_layer


def _fused(
    layers: Sequence[Node], members: Sequence[Node], span: Sequence[Node]
) -> dict[Node, list[str]]:
    """The work between each of a step's layers and its other members, in PyTorch's words."""
    needed = set(members)
    for node in reversed(span):
        if node in needed and node not in layers:
            needed.update(node.all_input_nodes)
    owners, work = {node: node for node in layers}, {node: list[str]() for node in layers}
    for node in span:
        sources = [owners[x] for x in node.all_input_nodes if x in owners]
        if node in needed and node not in owners and sources:
            owners[node] = min(sources, key=layers.index)
            work[owners[node]] += [_word(node)] if _does_work(node) else []
    return work


def _does_work(node: Node) -> bool:
    moves_nothing = is_view(node) or is_symbolic(node) or node.target is operator.getitem
    return not moves_nothing and operator_of(node) not in _NO_WORK


def _word(node: Node) -> str:
    name = operator_of(node)
    if name == "_to_copy":
        return f"to {type_name(node.meta['val'].dtype)}"
    return "batch_norm" if "batch_norm" in name else name
