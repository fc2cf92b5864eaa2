"""Exports a model as a graph in which no write can be seen through another tensor."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, Node

from sateen.torch import _private as private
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
        warnings.filterwarnings("ignore", "The tensor attributes .*_flat_weights")  # of any RNN
        with _as_refusal():
            program = torch.export.export(
                example.model,
                example.args,
                example.kwargs,
                dynamic_shapes=example.dynamic_shapes,
                strict=False,
                prefer_deferred_runtime_asserts_over_guards=True,
            )
        _refuse_training(program.graph)
        writes_buffers = _settle_constants(model, program)
        # Decomposing traces the model again, which takes longer than the first time.
        if (
            writes_buffers
            or not _has_converters(program.graph)
            or _has_visible_writes(program.graph)
        ):
            with _as_refusal():
                program = program.run_decompositions(dict(_decompositions()))
    return Trace(program, branches)


@contextlib.contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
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


def _settle_constants(model: torch.nn.Module, program: ExportedProgram) -> bool:
    """Returns whether the model writes to any, which must then be one of its buffers.

    A buffer that is reached through a plain object, such as a KV cache, is traced as a constant.
    """
    signature = program.graph_signature
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    buffers = {
        id(model.get_buffer(target)): nodes[name]
        for name, target in signature.inputs_to_buffers.items()
    }
    writes = False
    for name, target in signature.inputs_to_lifted_tensor_constants.items():
        if (buffer := buffers.get(id(program.constants[target]))) is not None:
            writes |= _is_written(nodes[name]) or _is_written(buffer)
            nodes[name].replace_all_uses_with(buffer)
            # Decomposing fails if two of the graph's sources are one tensor.
            program.constants[target] = torch.empty(0)
        elif _is_written(nodes[name]):
            raise ValueError(
                f"build: the model writes to {target}, which is not a buffer; pass that tensor "
                "to register_buffer"
            )
    if signature.inputs_to_lifted_tensor_constants:
        program.graph_module.recompile()
    return writes


def _is_written(node: Node) -> bool:
    """Itself, or through a view."""
    users = (user for user in node.users if user.args and user.args[0] is node)
    return any(_writes(user) or (_is_view(user) and _is_written(user)) for user in users)


def _is_view(node: Node) -> bool:
    """Tells by the operator, as a constant's traced memory is not that of its views."""
    schema = private.schema_of(node)
    if schema is None:
        return node.target is operator.getitem
    may_copy = schema.name in ("aten::to", "aten::lift_fresh")
    return not may_copy and any(each.alias_info for each in schema.returns)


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
            written = tensors_of(node.all_input_nodes[0])
            if any(last_read.get(private.storage_of(x), 0) > at for x in written):
                return True
        outlives = node.op == "placeholder"
        until = len(order) if outlives else max((order[user] for user in node.users), default=0)
        for storage in map(private.storage_of, tensors_of(node)):
            last_read[storage] = max(last_read.get(storage, 0), until)
    return False


def _writes(node: Node) -> bool:
    schema = private.schema_of(node)
    return schema is not None and schema.is_mutable and schema.name != "aten::detach_"
