"""Exports a model as a graph in which no write can be seen through another tensor."""

from __future__ import annotations

import functools
import operator
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from sateen.torch._importer import private
from sateen.torch._importer.converters import converter_for
from sateen.torch._importer.examples import Example
from sateen.torch._importer.nodes import is_symbolic, live_nodes, place_of, tensors_of

# PyTorch's usual table leaves these whole.
_ALSO_DECOMPOSED = ("native_group_norm",)
# Exporting changes settings of the whole process while it runs.
_EXPORTING = threading.Lock()


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    branches: list[Any]
    """The conditions on sizes that led the model's code this way."""


def trace(model: torch.nn.Module, example: Example) -> Trace:
    with _EXPORTING, torch.no_grad(), private.tracing() as branches, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # within PyTorch itself
        program = _export(model, example)
        _refuse_training(program.graph)
        # Decomposing traces the model again, which takes longer than the first time.
        if not _has_converters(program.graph) or _has_visible_writes(program.graph):
            program = program.run_decompositions(dict(_decompositions()))
    return Trace(program, branches)


def _export(model: torch.nn.Module, example: Example) -> ExportedProgram:
    try:
        return torch.export.export(
            model,
            example.args,
            example.kwargs,
            dynamic_shapes=example.dynamic_shapes,
            strict=False,
            prefer_deferred_runtime_asserts_over_guards=True,
        )
    except Exception as error:
        remedy = "; pass use_cache=False among the inputs" if "cache_utils" in str(error) else ""
        raise ValueError(f"build: torch.export cannot trace the model{remedy}: {error}") from error


@functools.cache
def _decompositions() -> dict[Any, Any]:
    return private.decompositions(lambda schema: not converter_for(schema), _ALSO_DECOMPOSED)


def _refuse_training(graph: Graph) -> None:
    for node in graph.nodes:
        if (schema := private.schema_of(node)) is None:
            continue
        given = private.arguments_of(node)
        drops = (given.get("train") and given.get("p")) or given.get("dropout_p")
        learns = given.get("training") or given.get("use_input_stats")
        if drops or (learns and given.get("running_mean") is not None):
            raise ValueError(
                f"build: {schema.name.removeprefix('aten::')} in {place_of(node) or 'forward'} is "
                "in training mode; call the model's eval()"
            )


def _has_converters(graph: Graph) -> bool:
    if any(node.op == "get_attr" for node in graph.nodes):  # a nested graph may write to anything
        return False
    return all(
        node.op != "call_function"
        or node.target is operator.getitem
        or is_symbolic(node)
        or converter_for(private.schema_of(node))
        for node in live_nodes(graph)
    )


def _has_visible_writes(graph: Graph) -> bool:
    """Whether any operator that works in place differs from one that returns a new tensor."""
    order = {node: at for at, node in enumerate(graph.nodes)}
    reads_memory = any("as_strided" in str(node.target) for node in graph.nodes)
    # For each storage, when the tensors that so far share it are last read.
    last_read: dict[int, int] = {}
    for node, at in order.items():
        if _writes(node):
            if reads_memory or not converter_for(private.schema_of(node)):
                return True
            if any(last_read.get(private.storage_of(x), 0) > at for x in tensors_of(node)):
                return True
        outlives = node.op == "placeholder"
        until = len(order) if outlives else max((order[user] for user in node.users), default=0)
        for storage in map(private.storage_of, tensors_of(node)):
            last_read[storage] = max(last_read.get(storage, 0), until)
    return False


def _writes(node: Node) -> bool:
    schema = private.schema_of(node)
    return schema is not None and schema.is_mutable and schema.name != "aten::detach_"
