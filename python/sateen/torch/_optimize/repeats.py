"""Lowers the stretches of a graph that repeat, such as a model's blocks, once for all of them.

While PyTorch lowers the rest, one operator stands for each stretch; then the ATen nodes of its
template take that operator's place. A stretch must be a function without effects whose results are
new tensors, so that no write and no alias is hidden from PyTorch.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from sateen.torch import _private as private
from sateen.torch._importer.nodes import tensors_among

Compile = Callable[[GraphModule], Callable[[list[Any]], Any]]
Lower = Callable[[GraphModule, Sequence[Any], Compile], Callable[..., Any]]

# Starting to lower a graph takes as long as about a dozen of its nodes, and the operator as two.
_FEWEST_NODES_SAVED = 16
_NODES_PER_OPERATOR = 2
_ENDS_IN_AN_INDEX = re.compile(r"\b\d+\W*$")

_templates: weakref.WeakValueDictionary[int, _Template] = weakref.WeakValueDictionary()
_LIBRARY: Any = torch.library.Library("sateen", "FRAGMENT")  # type: ignore[no-untyped-call]
_LIBRARY.define("_repeat(int template, SymInt[] sizes, Tensor[] tensors) -> Tensor[]")
_REPEAT = torch.ops.sateen._repeat.default
torch.library.register_fake(
    _REPEAT, lambda template, *_: [*map(_like, _templates[template].results)], lib=_LIBRARY
)


def lower_once(
    module: GraphModule, example_inputs: Sequence[Any], compile_graph: Compile, lower: Lower
) -> Callable[..., Any]:
    """Gives what `lower` would for the same arguments."""
    alike = defaultdict(list)
    for stretch in _stretches(module.graph) if private.is_ordinary(module.graph) else ():
        alike[stretch.key].append(stretch)
    replaced: dict[Node, Node] = {}
    for first, *rest in alike.values():
        if len(rest) * (len(first.nodes) - _NODES_PER_OPERATOR) >= _FEWEST_NODES_SAVED:
            template = _Template(first, lower)
            for stretch in (first, *rest) if template.results else ():
                stretch.replace(template, replaced)
    if not replaced:
        return lower(module, example_inputs, compile_graph)

    def compile_whole(aten: GraphModule) -> Callable[[list[Any]], Any]:
        for call in aten.graph.find_nodes(op="call_function", target=_REPEAT):
            _templates[call.args[0]].copy_to(call)
        aten.graph.eliminate_dead_code()
        return compile_graph(aten)

    module.recompile()
    return lower(module, example_inputs, compile_whole)


def _stretches(graph: Graph) -> Iterator[_Stretch]:
    """One for each block, cut where it writes to what it has not made."""
    makers: dict[int, str | None] = {}

    def group_of(node: Node) -> str | None:
        block = _block_of(node) if private.only_computes(node) else None
        results = tensors_among(private.traced(node))
        is_own = all(makers.setdefault(x, block) == block for x in _storages(results))
        in_place = any(x is private.traced(y) for x in results for y in node.all_input_nodes)
        return None if in_place and not is_own and _is_written(node) else block

    placeholders = graph.find_nodes(op="placeholder")
    sizes = [x for x in placeholders if isinstance(private.traced(x), torch.SymInt)]
    for block, nodes in itertools.groupby(graph.nodes, group_of):
        if block and (stretch := _Stretch([*nodes], sizes)).is_function:
            yield stretch


def _block_of(node: Node) -> str | None:
    """The innermost numbered module whose class is not PyTorch's, or else the outermost."""
    block = None
    for path, kind in node.meta.get("nn_module_stack", {}).values():
        if _ENDS_IN_AN_INDEX.search(path) and not (block and kind.__module__.startswith("torch.")):
            block = path
    return block


class _Stretch:
    def __init__(self, nodes: list[Node], sizes: list[Node]) -> None:
        self.nodes, self._inside, self.graph = nodes, set(nodes), Graph()
        read = dict.fromkeys([*sizes, *(x for node in nodes for x in node.all_input_nodes)])
        self._inputs = [x for x in read if x not in self._inside]
        self.outputs: list[Node] = []
        for node in reversed(nodes):
            if self._inside.issuperset(node.users):
                continue
            if _is_view(node) and not _is_written(node):  # it is made again outside
                self._inside.remove(node)
            else:
                self.outputs.append(node)
        self.examples = [*map(private.traced, self._inputs)]
        results = [*map(private.traced, self.outputs)]
        self.is_function = all(
            isinstance(x, torch.Tensor | torch.SymInt) for x in self.examples
        ) and _are_new(results, self.examples)

        new = {x: self.graph.placeholder(f"input_{at}") for at, x in enumerate(self._inputs)}
        for node in nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), new.__getitem__)
            new[node] = self.graph.create_node(node.op, node.target, args, kwargs, "step")
        self.graph.output([new[x] for x in self.outputs])

    @property
    def key(self) -> Hashable:
        """Arguments are compared as texts, since 1 == 1.0 == True."""
        steps = [(x.op, x.target, repr((x.args, x.kwargs))) for x in self.graph.nodes]
        return *steps, _situation(self.examples)

    def replace(self, template: _Template, replaced: dict[Node, Node]) -> None:
        graph, inputs = self.nodes[0].graph, tuple(replaced.get(x, x) for x in self._inputs)
        with graph.inserting_before(self.nodes[0]):
            call = graph.call_function(template.call, inputs)
            for at, node in enumerate(self.outputs):
                replaced[node] = graph.call_function(operator.getitem, (call, at))
                node.replace_all_uses_with(replaced[node])
        for node in filter(self._inside.__contains__, reversed(self.nodes)):
            graph.erase_node(node)


class _Template:
    def __init__(self, stretch: _Stretch, lower: Lower) -> None:
        self.results: list[torch.Tensor] = []
        """As traced. There are none if the operator cannot stand for the stretch."""
        self._module, self._situation = GraphModule({}, stretch.graph), _situation(stretch.examples)
        self._is_size = [isinstance(x, torch.SymInt) for x in stretch.examples]
        self._result_count = len(stretch.outputs)
        _templates[id(self)] = self
        with private.fake_tensors():
            examples = private.map_tensors(_like, stretch.examples)
        # It may fail for want of the graph's autocast. A true error comes again with the whole.
        with contextlib.suppress(Exception):
            lower(self._module, examples, self._take)

    def _take(self, aten: GraphModule) -> Callable[[list[Any]], Any]:
        self._graph, self._inputs = aten.graph, aten.graph.find_nodes(op="placeholder")
        outputs: Any = aten.graph.output_node().args[0]
        results = [x.meta["val"] for x in outputs]
        if (
            len(results) == self._result_count  # PyTorch adds some inputs that it writes to
            and _are_new(results, [x.meta["val"] for x in self._inputs])
            and not any(map(_has_effect, aten.graph.nodes))
        ):
            self.results = results
        return lambda _: None

    def call(self, *inputs: Any) -> Any:
        """What PyTorch traces. The graph may turn autocast on, or change an input's shape."""
        if _situation(inputs) != self._situation:
            return self._module.forward(*inputs)
        sizes = [*itertools.compress(inputs, self._is_size)]
        return _REPEAT(id(self), sizes, [x for x in inputs if isinstance(x, torch.Tensor)])

    def copy_to(self, call: Node) -> None:
        given: Any = call.args
        sizes, tensors = iter(given[1]), iter(given[2])
        pairs = zip(self._inputs, self._is_size, strict=True)
        new = {node: next(sizes if is_size else tensors) for node, is_size in pairs}
        with call.graph.inserting_before(call):
            results: Any = call.graph.graph_copy(self._graph, new)
        for user in [*call.users]:
            user.replace_all_uses_with(results[user.args[1]])
            call.graph.erase_node(user)
        call.graph.erase_node(call)


def _is_view(node: Node) -> bool:
    """Tells by the traced memory, as the nodes of torch.compile have no schemas yet."""
    sources = [*map(private.traced, node.all_input_nodes)]
    if node.target is operator.getitem and isinstance(sources[0], tuple | list):
        return _is_view(node.all_input_nodes[0])
    return _storages(private.traced(node)) <= _storages(sources)


def _is_written(node: Node) -> bool:
    return any(map(private.is_written, tensors_among(private.traced(node))))


def _are_new(results: list[Any], inputs: list[Any]) -> bool:
    """Whether each is a tensor that shares no memory with another, or with an input."""
    are_tensors = all(isinstance(x, torch.Tensor) and not x.requires_grad for x in results)
    return are_tensors and len(_storages(results) - _storages(inputs)) == len(results)


def _has_effect(node: Node) -> bool:
    """Constants count, since they belong to their graph. Attention is random only with dropout."""
    if private.schema_of(node) and private.arguments_of(node).get("dropout_p") == 0:
        return False
    return node.op == "get_attr" or (node.op == "call_function" and node.is_impure())


def _situation(inputs: Sequence[Any]) -> Hashable:
    """All that the lowering of an ordinary graph's nodes depends on."""

    def layout(x: Any) -> Any:
        if isinstance(x, torch.Tensor):
            return x.dtype, x.device, *map(layout, (*x.shape, *x.stride(), x.storage_offset()))
        return private.expression_of(x) if isinstance(x, torch.SymInt) else x

    autocast = [
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
        for device in ("cpu", "cuda")
    ]
    return *autocast, *map(layout, inputs)


def _like(x: torch.Tensor) -> torch.Tensor:
    new = torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)
    offset = x.storage_offset()
    return new if private.always(offset == 0) else new.as_strided(x.shape, x.stride(), offset)


def _storages(value: Any) -> set[int]:
    return set(map(private.storage_of, tensors_among(value)))
