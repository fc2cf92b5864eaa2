"""All that Sateen takes from PyTorch's private modules."""

from __future__ import annotations

import contextlib
import copy
import copyreg
import dataclasses
import dis
import functools
import importlib
import operator
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import compress, count
from types import SimpleNamespace
from typing import Any

import sympy
import torch
from torch.fx import GraphModule, Node

from sateen._arrays.torch_adapter import gradient_error, needs_gradient, version_error

try:
    from torch import _dynamo, _lazy_clone, _meta_registrations
    from torch._C import _after_autograd_keyset, _AutoDispatchBelowAutograd, _storage_Use_Count
    from torch._C._dynamo.guards import TensorGuards
    from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
    from torch._dynamo import maybe_mark_dynamic as mark_dynamic
    from torch._dynamo import register_backend
    from torch._dynamo.backends.common import aot_autograd
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._export.utils import _special_op_to_preserve_cia
    from torch._guards import TracingContext
    from torch._ops import OpOverload
    from torch._subclasses.fake_tensor import FakeTensor
    from torch._subclasses.fake_tensor import unset_fake_temporarily as real_tensors
    from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
    from torch.autograd import forward_ad
    from torch.export.dynamic_shapes import _combine_args, _DerivedDim, _tree_map_with_path
    from torch.export.exported_program import _override_composite_implicit_decomp
    from torch.fx.experimental.symbolic_shapes import statically_known_true
    from torch.nn.modules.conv import _ConvNd as ConvNd
    from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks
    from torch.utils import _pytree
    from torch.utils._python_dispatch import TorchDispatchMode

    _native: Any = torch._C
    storage_address, is_marked = _native._data_address, _native._is_cow_tensor
    check_value: Callable[[Any, Callable[[], str]], None] = torch._check_value
    TO_COPY, UNSAFE_VIEW = torch.ops.aten._to_copy, torch.ops.aten._unsafe_view
    MEMBER_TABLES = "_parameters", "_buffers", "_modules"
    # By default, hooks that are registered after tracing would be ignored, floats that change
    # would become tensors on the CPU, and weak references would keep parameters from being swapped.
    # It returns what undoes it; `patch` takes far longer.
    configure_tracing = _dynamo.config._make_closure_patcher(
        skip_nnmodule_hook_guards=False,
        specialize_float=True,
        invalidate_compile_context_weakrefs=True,
    )
    # The functions below read these, in the middle of some call. Those that only kept traces need
    # are left out: without one, each process traces for itself.
    for _owner, _names in (
        (_native, ("_set_grad_enabled", "_log_api_usage_once")),
        (_dynamo, ("optimize", "config.recompile_limit")),
        (torch.Tensor, ("_cdata", "_version", "_backward_hooks")),
        (torch.nn.Module(), (*MEMBER_TABLES, "_forward_hooks", "_forward_pre_hooks")),
        (torch.nn.Module, ("_call_impl", "_compiled_call_impl", "_load_from_state_dict", "_apply")),
        (torch.ops.aten, ("_convert_weight_to_int4pack", "_convert_weight_to_int4pack_for_cpu")),
        (torch.ops.aten, ("_assert_tensor_metadata.default._schema",)),
    ):
        operator.attrgetter(*_names)(_owner)
except (ImportError, AttributeError) as missing:
    raise version_error(missing) from missing

__all__ = ["ConvNd", "mark_dynamic", "real_tensors", "register_backend"]

Path = tuple[str | int, ...]
_ORDINARY_MODULES = (
    *("_operator", "math", "torch", "torch.functional", "torch.nn.functional", "torch._C._nn"),
    "torch._ops.sateen",
)
# What these do stays in the graph as it is. A constant belongs to its graph.
_ORDINARY_EFFECTS = (
    *(operator.setitem, torch.tensor, _enter_autocast, _exit_autocast),
    *(_native._set_grad_enabled, _native._log_api_usage_once),
)
_OF_THIS_PROCESS = "it holds a mode or an object of this process, such as a NumPy number"
_restorations = count()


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


class Watcher(TorchDispatchMode):
    """While it is entered, calls `see(operator, arguments, result)` after each operator."""

    def __init__(self, see: Callable[[Any, Any, Any], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        self._see(func, (args, kwargs), result)
        return result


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


def with_absent_buffers_last(model: torch.nn.Module) -> torch.nn.Module:
    """torch.export miscounts the outermost module's buffers after one that is None."""
    if all(each is not None for each in model._buffers.values()):
        return model
    twin = copy.copy(model)
    twin._buffers = dict(sorted(model._buffers.items(), key=lambda each: each[1] is None))
    return twin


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


def positional_defaults(overload: Any) -> dict[str, Any]:
    """The default of each argument that an operator takes by position, or None."""
    return {x.name: x.default_value for x in overload._schema.arguments if not x.kwarg_only}


def refusing_gradients(name: str, overload: Any) -> Callable[..., Any]:
    """Makes an operator's kernel for the Autograd key.

    Below autograd, a traced or wrapped tensor no longer shows that it needs a gradient.
    """
    names = [*positional_defaults(overload)]

    def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
        if torch.is_grad_enabled() or forward_ad._current_level >= 0:
            for argument, value in (*zip(names, arguments, strict=False), *keywords.items()):
                if isinstance(value, torch.Tensor) and needs_gradient(value):
                    raise gradient_error(name, argument)
        with _AutoDispatchBelowAutograd():
            return overload.redispatch(keys & _after_autograd_keyset, *arguments, **keywords)

    return kernel


def storage_of(tensor: torch.Tensor) -> int:
    """The address of the storage's C++ object, the same for tensors that share their memory."""
    return int(tensor.untyped_storage()._cdata)


def handle_of(tensor: torch.Tensor) -> int:
    """The address of the tensor's C++ object."""
    return tensor._cdata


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


def example_of(size: Any) -> int:
    """The value that a size had when it was traced."""
    return size if isinstance(size, int) else int(size.node.hint or 0)


def lower(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule], Callable[[list[Any]], Any]],
    whole: Iterable[str],
    decomposed: Callable[[Any], bool],
) -> Callable[..., Any]:
    """Compiles a graph of torch.compile, as ATen operators that write to inputs only at the end."""

    def compile_aten(aten: GraphModule, _: object) -> Callable[[list[Any]], Any]:
        static = set(TracingContext.get().fw_metadata.static_input_indices)  # type: ignore[union-attr]
        for at, node in enumerate(aten.graph.find_nodes(op="placeholder")):
            node.meta["is_static"] = at in static
        for node in aten.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
        ):
            aten.graph.erase_node(node)
        run = compile_graph(aten)
        vars(run)["_boxed_call"] = True
        return run

    names = (name if "." in name else f"{name}.default" for name in whole)
    kept = {
        operator.attrgetter(name)(torch.ops.aten): _special_op_to_preserve_cia for name in names
    }
    usual: dict[Any, Any] = _core_aten_decompositions_post_autograd()
    table = {op: rule for op, rule in usual.items() if decomposed(op._schema)}
    backend = aot_autograd(
        fw_compiler=compile_aten, decompositions=table, keep_inference_input_mutations=True
    )
    with _override_composite_implicit_decomp(kept):
        return backend(module, example_inputs)


def is_static(node: Node) -> bool:
    """Whether a source of a lowered graph is expected to be the same tensor in every call."""
    return node.op == "get_attr" or bool(node.meta.get("is_static"))


def is_models_own(node: Node) -> bool:
    """The same for an input of a graph of torch.compile, before it is lowered."""
    return bool(node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"))


def traced(node: Node) -> Any:
    """The result of a node of such a graph, as it is after all of the graph's writes."""
    return node.meta.get("example_value")


def is_written(traced: torch.Tensor) -> bool:
    """Whether the graph writes to it or to an alias, at any time."""
    return traced.is_inference() or traced._version > 0


def only_computes(node: Node) -> bool:
    """Whether it calls one of PyTorch's own functions or our operators, for plain results."""
    if node.op == "call_function":
        module = getattr(node.target, "__module__", None)
        if module not in _ORDINARY_MODULES or node.target in _ORDINARY_EFFECTS:
            return False
    return node.op in ("call_function", "call_method") and _is_plain(node)


def is_ordinary(graph: torch.fx.Graph) -> bool:
    """Whether its nodes depend on no mode that it sets, other than autocast."""
    return all(
        _is_plain(x) if x.op == "placeholder" else only_computes(x) or x.target in _ORDINARY_EFFECTS
        for x in graph.nodes
        if x.op != "output"
    )


def _is_plain(node: Node) -> bool:
    return not node.meta.get("unbacked_bindings") and all(
        x.layout == torch.strided and x.device.type in ("cpu", "cuda") and not x.is_complex()
        if type(x) is FakeTensor and not x.is_neg()
        else isinstance(x, int | torch.SymInt | torch.SymFloat | torch.SymBool)
        for x in _pytree.tree_leaves(traced(node))
    )


def fake_tensors() -> Any:
    """A context in which a back end makes tensors without values."""
    return TracingContext.get().fake_mode


def keep_in_pytorch(node: Node, reason: str) -> None:
    """Marks a node of a graph of torch.compile, and so all that it is lowered to."""
    node.meta["custom"] = node.meta.get("custom", {}) | {"sateen_refusal": reason}


def why_kept_in_pytorch(node: Node) -> str | None:
    reason: str | None = node.meta.get("custom", {}).get("sateen_refusal")
    return reason


def records_gradients(module: GraphModule) -> bool:
    """Whether autograd follows any step of a graph of torch.compile."""
    results = (traced(x) for x in module.graph.nodes if x.op.startswith("call"))
    return any(getattr(x, "grad_fn", None) is not None for x in _pytree.tree_leaves(list(results)))


def compiled_function() -> tuple[str, str]:
    """The module and the name of the function whose graph torch.compile hands over, if it does."""
    try:
        frame = InstructionTranslator.current_tx()
        return str(frame.f_globals.get("__name__")), frame.f_code.co_name
    except AttributeError:
        return "", ""


def more_recompilations(factor: int) -> Any:
    """A context in which torch.compile keeps so many times more graphs of a function."""
    return _dynamo.config.patch(recompile_limit=factor * _dynamo.config.recompile_limit)


def is_in_forward_mode() -> bool:
    return bool(forward_ad._current_level >= 0)


def has_global_hooks() -> bool:
    return bool(_global_forward_hooks or _global_forward_pre_hooks)


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def children_of(module: torch.nn.Module) -> dict[str, torch.nn.Module | None]:
    """The module's own table of them, in which one may stand twice."""
    return module._modules


def parameters_of(module: torch.nn.Module) -> dict[str, torch.nn.Parameter | None]:
    """The module's own table of them, without any that a parametrisation computes."""
    return module._parameters


def gradient_hooks_of(tensor: torch.Tensor) -> Iterable[Any]:
    return (tensor._backward_hooks or {}).values()


def pre_hooks_of(module: torch.nn.Module) -> dict[int, Any]:
    """The table of those that run before its `forward`, by their handles' ids."""
    return module._forward_pre_hooks


def forward_hooks_of(module: torch.nn.Module) -> dict[str, Any]:
    """Its tables of them and of their settings, by the attributes' names."""
    return {name: each for name, each in vars(module).items() if name.startswith("_forward_")}


def members_of(module: torch.nn.Module) -> list[Any]:
    """The tables of its tensors, children and forward hooks."""
    hooks = module._forward_hooks, module._forward_pre_hooks
    return [module._parameters, module._buffers, module._modules, *hooks]


def pack_int4_for_cpu(codes: torch.Tensor) -> torch.Tensor:
    packed: torch.Tensor = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes, 1)
    return packed


def pack_int4_for_gpu(pairs: torch.Tensor, device: torch.device) -> torch.Tensor:
    packed: torch.Tensor = torch.ops.aten._convert_weight_to_int4pack(pairs.to(device), 8)
    return packed.cpu()


def redirect(module: torch.nn.Module, call: Callable[..., Any] | None) -> bool:
    """Sends the module's calls to `call`, unless they go elsewhere already. None undoes that."""
    if call is None:
        vars(module).pop("_compiled_call_impl", None)
    return call is not None and vars(module).setdefault("_compiled_call_impl", call) is call


def call_module(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
    """With its hooks, and past any redirection."""
    return module._call_impl(*args, **kwargs)  # type: ignore[no-untyped-call]


def put_mark(tensor: torch.Tensor) -> bool:
    """Marks its storage as copy-on-write, unless that is of a kind that takes no mark."""
    # On a GPU, PyTorch 2.16 makes a true copy instead unless the stream is that of the allocation.
    usual = torch.cuda.default_stream(tensor.device) if tensor.is_cuda else None
    try:
        with contextlib.nullcontext() if usual is None else torch.cuda.stream(usual):
            _lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return bool(is_marked(tensor))


def take_mark_off(storage: torch.UntypedStorage) -> bool:
    """Returns whether it had one."""
    had = is_marked(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))
    storage.data_ptr()
    return bool(had)


def captures_refuse_marks() -> bool:
    """Whether PyTorch, as from 2.16, raises if a marked storage is read in a CUDA graph capture."""
    return hasattr(_native, "_cow_record_done")


def around_captures(before: Callable[[], None], after: Callable[[], None]) -> None:
    """Has them called for each of PyTorch's CUDA graphs. Its own hook at the start is too late."""

    def precede(name: str, hook: Callable[[], None]) -> None:
        method = getattr(torch.cuda.CUDAGraph, name)

        @functools.wraps(method)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            hook()
            return method(*args, **kwargs)

        setattr(torch.cuda.CUDAGraph, name, hooked)

    precede("capture_begin", before)
    precede("capture_end", after)


def has_aliases(tensor: torch.Tensor) -> bool:
    """Whether anything but the tensor and the storage's Python object holds its memory."""
    return _storage_Use_Count(tensor.untyped_storage()._cdata) > 2


def layout_check(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """Makes a fast test of whether its arguments have these tensors' types, shapes and strides."""
    # The native check refuses a tensor that comes twice, as one does if layers share it.
    latest = {id(each): position for position, each in enumerate(tensors)}
    chosen = [latest[id(each)] == position for position, each in enumerate(tensors)]
    check: Callable[..., bool] = TensorGuards(
        *compress(tensors, chosen), dynamic_dims_sizes=None, dynamic_dims_strides=None
    ).check
    if all(chosen):
        return check
    same_as = [latest[id(each)] for each in tensors]
    return lambda *given: (
        all(map(operator.is_, given, map(given.__getitem__, same_as)))
        and check(*compress(given, chosen))
    )


def compile_through(
    convert: Callable[..., Any], function: Callable[..., Any], backend: Callable[..., Any]
) -> Callable[..., Any]:
    """torch.compile, but it calls `convert(trace, frame)` where it would trace a frame.

    `trace(on_guards)` does that, and calls `on_guards` once it has built those of a graph.
    """

    def instead(frame: Any, earlier: Any, hooks: Any, *rest: Any, **more: Any) -> Any:
        def trace(on_guards: Callable[[Any], None] | None) -> Any:
            ours = dataclasses.replace(hooks, guard_export_fn=on_guards)
            return usual(frame, earlier, ours, *rest, **more)

        return convert(trace, frame)

    context: Any = _dynamo.optimize(backend)
    with contextlib.suppress(AttributeError):
        outer = context.callback._torchdynamo_orig_backend
        usual = outer._inner_convert
        outer._inner_convert = functools.wraps(usual)(instead)
    return context(function)  # type: ignore[no-any-return]


def dispatch_keys(tensor: torch.Tensor) -> str:
    return str(_native._dispatch_keys(tensor))


def tracing_settings() -> list[Any]:
    return sorted(_dynamo.config.save_config_portable().items())


def is_polyfill(code: Any) -> bool:
    """Whether it is what torch.compile traces in the place of a native function."""
    return bool(code.co_filename.startswith(_dynamo.__path__[0]))


def is_operator(function: Any) -> bool:
    return isinstance(function, OpOverload | torch._ops.OpOverloadPacket)


def is_assumed_constant(function: Any) -> bool:
    return hasattr(function, "_dynamo_marked_constant")


def _sizes_seen(frame: Any) -> Any:
    from torch._dynamo.pgo import CodeId, get_code_state

    closure = [frame.closure] if hasattr(CodeId, "closure_hash") else []  # in PyTorch 2.16
    return get_code_state()[CodeId.make(frame.f_code, *closure)].automatic_dynamic


def _wording(guards: Iterable[Any]) -> list[str]:
    """The conditions that guards have been built to check, other than those on addresses."""
    texts = (text for guard in guards for text in guard.code_list or ())
    return sorted({x for x in texts if not x.startswith(("___check_obj_id", "___check_type_id"))})


class TracePickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, torch.Tensor | torch.nn.Module):
            raise ValueError(_OF_THIS_PROCESS)
        if not isinstance(obj, torch._guards.Source):
            return NotImplemented
        # Some cannot be made again from their fields, as PyTorch would try to.
        fields = {each.name: getattr(obj, each.name) for each in dataclasses.fields(obj)}
        return copyreg.__newobj__, (type(obj),), fields  # type: ignore[attr-defined]


class Trace:
    """What torch.compile has made of a whole call, without the objects that it was made from.

    Its guards know what to look at, and take what to expect from the objects of the call for which
    they are restored. So the caller must first compare those with the ones that were traced.
    """

    # These ask for no more than a type, a length, keys or a tensor's layout, or say what to expect.
    _SHALLOW = (
        *("TYPE_MATCH", "TENSOR_MATCH", "HASATTR", "DUPLICATE_INPUT", "SEQUENCE_LENGTH"),
        *("NOT_PRESENT_IN_GENERIC_DICT", "EMPTY_NN_MODULE_HOOKS_DICT", "_KEYS_MATCH", "_CONTAINS"),
    )

    def __init__(self, aten: GraphModule) -> None:
        """The back end makes one. `take_guards` and `take_code` complete it."""
        from torch.fx._graph_pickler import GraphPickler, Options

        self._output: Any = InstructionTranslator.current_tx().output
        self._exact = dict.fromkeys(self._output.variable_tracker_cache, False)
        lowered = aten, TracingContext.get().fw_metadata, _native._is_any_autocast_enabled()
        self._graph = GraphPickler.dumps(lowered, Options(None, ("val", "is_static").__contains__))
        if len(self._output.graphargs) != len(aten.graph.find_nodes(op="placeholder")):
            raise ValueError("it writes to inputs that share their memory")

    def take_guards(self) -> list[Any]:
        """Returns the code objects that were traced through. PyTorch soon forgets both."""
        output = vars(self).pop("_output")
        state, self._imports = output.dump_guards_state(), dict(output.import_sources)
        self._builtins = state.name_of_builtins_dict_key_in_fglobals
        self._torch = [x for x in output.installed_globals if output.global_scope[x] is torch]
        self._entry, *more = output.installed_globals - {self._builtins, *self._torch}
        if more or state.torch_function_mode_stack or state.functorch_layers:
            raise ValueError(_OF_THIS_PROCESS)
        self._wording = _wording(state.guards)
        self._guards: list[Any] = []
        self._conditions: list[str] = []
        for guard in state.guards:
            source, make = guard.originating_source, guard.create_fn
            if isinstance(make, functools.partial):
                given = {name: x for name, x in make.keywords.items() if name != "value"}
                make = functools.partial(make.func, *make.args, **given)
            self._guards.append((source, make))
            if guard.create_fn_name() == "SHAPE_ENV":
                self._conditions += guard.code_list or ()
            elif source.name:
                exact = not guard.create_fn_name().endswith(self._SHALLOW)
                self._exact[source] = exact or self._exact.get(source, False)
        for source in [*self._exact]:
            while (source := getattr(source, "base", None)) and source not in self._exact:
                self._exact[source] = False
        sizes = {
            source: {name: [x if type(x) is int else None for x in each[name]] for name in each}
            for source, each in state.input_source_to_sizes_strides.items()
        }
        state.local_scope, state.global_scope, state._guards = {}, {}, None
        state.input_source_to_sizes_strides, state.skip_guards_check = sizes, True
        self._state = type(state)(**{name: copy.copy(x) for name, x in vars(state).items()})
        return [*output.tracing_context.traced_code]

    def take_code(self, frame: Any, converted: Any) -> None:
        from torch._dynamo import package

        code = converted.guarded_code.code
        loads = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
        if (loads & frame.f_globals.keys()) - {self._builtins, *self._imports} != {self._entry}:
            raise ValueError(_OF_THIS_PROCESS)
        self._code = package.SerializedCode.from_code_object(code)
        self._seen = dict(_sizes_seen(frame))

    def _globals(self, frame: Any) -> dict[str, Any]:
        """To import another's module could change what the model does."""
        modules = {
            alias: importlib.import_module(name) if name.startswith("torch.") else sys.modules[name]
            for alias, name in self._imports.items()
        }
        return {self._builtins: frame.f_builtins, **dict.fromkeys(self._torch, torch), **modules}

    def read(self, frame: Any) -> Iterator[tuple[Any, bool, Any]]:
        """What now stands in each place that tracing has read, guarded or not. With it come whether
        all of it matters, and for a tensor its sizes and strides that are not variable.
        """
        modes = _native._dynamo.guards.GlobalStateGuard().__getstate__()
        yield (modes, self._wording), True, None  # the wording is only to tell traces apart
        scope = {"L": frame.f_locals, "G": self._globals(frame)}
        helpers = dict(_dynamo.guards._get_closure_vars())
        known: Any = {}
        for source, exact in self._exact.items():
            try:
                value = source.get_value(scope, helpers, known)
            except AttributeError:
                value = AttributeError
            sizes = self._state.input_source_to_sizes_strides.get(source)
            if sizes and isinstance(value, torch.Tensor):
                fixed = (x is not None for x in sizes["size"] + sizes["stride"])
                sizes = [*compress((*value.shape, *value.stride()), fixed)]
            yield value, exact, sizes

    def restore(self, frame: Any, compile_graph: Callable[[GraphModule], Any]) -> Any:
        """Gives what tracing would, or None if the guards refuse the call."""
        from torch._dynamo import convert_frame, guards, output_graph, package, types, utils
        from torch._functorch._aot_autograd.runtime_wrappers import RuntimeWrapper
        from torch.fx._graph_pickler import GraphPickler
        from torch.fx.experimental.symbolic_shapes import ShapeEnv, _ShapeGuardsHelper

        state, scope = output_graph.OutputGraphCommon(self._state), self._globals(frame)
        state.local_scope, state.global_scope = frame.f_locals, scope
        state._guards = [torch._guards.Guard(*each) for each in self._guards]  # type: ignore[assignment]
        conditions = _ShapeGuardsHelper(self._conditions)
        shapes = guards.ShapeCodeParts(conditions, conditions, None, True, [])
        built: Any = guards.CheckFunctionManager(frame.f_code, state, shape_code_parts=shapes)
        if _wording(state.guards) != self._wording or not built.guard_manager.check(frame.f_locals):
            return None

        mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
        lowered: Any = GraphPickler.loads(self._graph, mode)
        aten, effects, autocasts = lowered
        with torch._guards.tracing(TracingContext(mode)), mode:
            run = compile_graph(aten)
        vars(run)["_boxed_call"] = True
        settings: Any = SimpleNamespace(keep_inference_input_mutations=True)
        run = RuntimeWrapper([], False, autocasts).post_compile(
            run, settings, runtime_metadata=effects
        )

        own = {self._entry: _dynamo.disable(lambda *inputs: run([*inputs]))}  # type: ignore[no-untyped-call]
        own[self._builtins] = frame.f_builtins
        new = {name: f"{name}_{next(_restorations)}_restored" for name in own}
        code = package.SerializedCode.to_code_object(self._code)
        code = code.replace(co_names=tuple(new.get(name, name) for name in code.co_names))
        frame.f_globals.update({alias: scope[alias] for alias in self._imports})
        utils.CleanupManager.instance[code] = [
            utils.CleanupHook.create(frame.f_globals, new[name], x) for name, x in own.items()
        ]
        utils.orig_code_map[code] = frame.f_code
        convert_frame.output_codes.add(code)
        # The next trace then makes those sizes variable that differ from this one's.
        for name, sizes in self._seen.items():
            _sizes_seen(frame)[name] |= sizes
        number = convert_frame.get_compile_id({})
        return types.wrap_guarded_code(types.GuardedCode(code, built.guard_manager, number))
