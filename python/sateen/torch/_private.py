"""All that the importer takes from PyTorch's private modules."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch import _meta_registrations
from torch._decomp import get_decompositions
from torch._ops import OpOverload
from torch.export.dynamic_shapes import _combine_args, _DerivedDim, _tree_map_with_path
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree

Path = tuple[str | int, ...]


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The contents of nested containers in PyTorch's order, each with the keys that lead to it."""
    children, spec = _pytree.tree_flatten(tree, is_leaf=lambda each: each is not tree)
    if spec.is_leaf():
        yield path, tree
        return
    names = getattr(tree, "_fields", None) or getattr(tree, "__dataclass_fields__", ())
    keys = list(tree if isinstance(tree, Mapping) else names)
    if len(keys) != len(children):
        keys = list(range(len(children)))
    for key, child in zip(keys, children, strict=True):
        yield from leaves(child, (*path, key))


def map_tensors(function: Callable[[torch.Tensor], Any], tree: Any) -> Any:
    return _pytree.tree_map_only(torch.Tensor, function, tree)


def output_paths(program: torch.export.ExportedProgram) -> list[Path]:
    """Where each of the graph's outputs stands in what the model returns."""
    spec = program.call_spec.out_spec
    marks = [torch.empty(0) for _ in range(spec.num_leaves)]
    paths = {id(leaf): path for path, leaf in leaves(_pytree.tree_unflatten(marks, spec))}
    return [paths[id(each)] for each in marks]


def declared_axes(
    model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> dict[int, dict[int, Any]]:
    """What `dynamic_shapes` says of each tensor, by its id and then by axis."""
    declared = {}

    def note(_: object, tensor: Any, shape: Any) -> None:
        if isinstance(tensor, torch.Tensor) and isinstance(shape, dict | tuple | list):
            declared[id(tensor)] = shape if isinstance(shape, dict) else dict(enumerate(shape))

    inputs: Any = _combine_args(model, args, kwargs)
    if isinstance(dynamic_shapes, tuple | list):
        inputs = type(dynamic_shapes)(inputs.values())
    _tree_map_with_path(note, inputs, dynamic_shapes, tree_name="inputs")
    return declared


def linear_form(dim: Any) -> tuple[Any, int, int]:
    """The root, a and b of a `Dim` that is `a * root + b`."""
    if isinstance(dim, _DerivedDim):
        return dim.root, dim.fn(1) - dim.fn(0), dim.fn(0)
    return dim, 1, 0


def schema_of(node: Node) -> Any:
    """None unless the node calls an operator."""
    return node.target._schema if isinstance(node.target, OpOverload) else None


def arguments_of(node: Node) -> dict[str, Any]:
    """All of an operator's arguments, in its schema's order and with its defaults."""
    return {
        each.name: node.args[at]
        if at < len(node.args)
        else node.kwargs.get(each.name, each.default_value)
        for at, each in enumerate(schema_of(node).arguments)
    }


def storage_of(tensor: torch.Tensor) -> int:
    """Is the same for traced tensors that share their memory."""
    return int(tensor.untyped_storage()._cdata)


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.layout == b.layout == torch.strided and storage_of(a) == storage_of(b)


def decompositions(wanted: Callable[[Any], bool], more: Iterable[str]) -> dict[Any, Any]:
    """PyTorch's usual ones, and those of the operators in `more`."""
    extra = get_decompositions([getattr(torch.ops.aten, name) for name in more])
    usual: Any = torch.export.default_decompositions()
    table: dict[Any, Any] = dict(usual.items()) | extra
    if (lstm := torch.ops.aten.lstm.input) in table:
        table[lstm] = functools.partial(_lstm, table[lstm])
    return {each: rule for each, rule in table.items() if wanted(each._schema)}


def _lstm(rule: Callable[..., Any], x: torch.Tensor, first: Any, *rest: Any) -> Any:
    """PyTorch's rule leaves one axis too many in the last states."""
    output, hidden, cell = rule(x, first, *rest)
    return output, hidden.reshape(first[0].shape), cell.reshape(first[1].shape)


@contextlib.contextmanager
def tracing() -> Iterator[list[Any]]:
    """Yields a list that gathers the conditions on sizes by which the model's own code branches."""
    branches: list[Any] = []
    decide = torch.SymBool.__bool__

    def decide_and_note(condition: Any) -> bool:
        holds: bool = decide(condition)  # type: ignore[no-untyped-call]
        asker: Any = sys._getframe(1)
        while asker.f_globals is vars(torch):  # the truth of a symbolic integer
            asker = asker.f_back
        module = asker.f_globals.get("__name__", "")
        if not module.startswith("torch.") or module.startswith("torch.nn."):
            branches.append(condition.node.expr if holds else ~condition.node.expr)
        return holds

    changes = [
        (torch.SymBool, "__bool__", decide_and_note),
        # Recording a stack for each node is a good part of the time of tracing.
        (torch.fx.config, "do_not_emit_stack_traces", True),
        # The same, but for a guard that would tie a pooled size to the example's remainder.
        (_meta_registrations, "div_rtn", operator.floordiv),
    ]
    with contextlib.ExitStack() as undo:
        for module, name, setting in changes:
            if hasattr(module, name):
                undo.callback(setattr, module, name, getattr(module, name))
                setattr(module, name, setting)
        yield branches


def always(condition: Any) -> bool:
    """Whether a condition on sizes is known to hold. Unlike `bool`, this adds no guard."""
    return statically_known_true(condition)


def expression_of(number: Any) -> Any:
    """The SymPy form of a symbolic number."""
    return number.node.expr


def guards_of(size: Any, branches: Iterable[Any]) -> list[Any]:
    """The conditions that were assumed by the trace that this symbolic size is from.

    To work out strides, PyTorch's operators ask of most sizes whether they equal 1 or each other.
    That they did not decides no shape and no value, so it counts only among the model's `branches`.
    """
    shapes = size.node.shape_env
    deferred = [each for group in shapes.deferred_runtime_asserts.values() for each in group]
    guards = [each.expr for each in (*shapes.guards, *deferred)]
    kept = [each for each in guards if not isinstance(each, sympy.Ne)]
    kept += [
        each
        for each in branches
        if isinstance(each, sympy.Ne) and 0 in shapes.bound_sympy(each.lhs - each.rhs)
    ]
    return [shapes.replace(each) for each in kept]


def bounds_of(size: Any) -> tuple[int, int | None]:
    """The least and the most that the trace allows a symbolic size to be."""
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    least = int(bounds.lower) if bounds.lower.is_Integer else 0
    return least, int(bounds.upper) if bounds.upper.is_Integer else None
