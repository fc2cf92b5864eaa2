"""The walk over an ONNX graph."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sateen._engine.description import Axis, Description, Value
from sateen._onnx import microsoft
from sateen._onnx.converters import CONVERTERS, TAKE_CODES
from sateen._onnx.functions import body_of, standard_function
from sateen._onnx.node import Node
from sateen._onnx.reading import domain_of, opsets_of, read_array
from sateen._onnx.tensor import Deferred, InvalidError, Origin, Tensor, UnsupportedError

_PLACES_SHOWN = 3
_DEEPEST_CALL = 64
_SMALL = 64  # elements: more than any shape or list of pads has
_LARGEST_FLOAT16 = 65504


def translate(model: onnx.ModelProto, path: str, floats: str) -> Description:
    """`floats` is what float32 becomes."""
    return _Translation(model, path, floats).describe()


@dataclass
class _Scope:
    """The graph, or one call of a function."""

    opsets: Mapping[str, int]
    tensors: dict[str, Tensor] = field(default_factory=dict)
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0
    defines: str = ""
    """The standard operator that is being expanded, which takes the blame for what is lacking."""


class _Translation:
    def __init__(self, model: onnx.ModelProto, path: str, floats: str) -> None:
        self._model, self._path, self._floats = model, path, floats
        self._graph = Description()
        self._functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self._lacking: dict[str, list[str]] = {}

    def describe(self) -> Description:
        source, graph = self._model.graph, self._graph
        declared = {each.name: each.type for each in (*source.value_info, *source.output)}
        scope = _Scope(opsets_of(self._model), declared=declared)
        outputs = [each.name for each in source.output]
        nodes, used = _needed(source.node, outputs)

        for each in source.initializer:
            if each.name in used:
                scope.tensors[each.name] = _constant(each.name, read_array(each, self._path), True)
            else:
                graph.unused.append(each.name)
        for sparse in source.sparse_initializer:
            self._lack("a sparse initializer", sparse.values.name)
            scope.tensors[sparse.values.name] = _unknown(sparse.values.name)
        weights = {*scope.tensors, *graph.unused}
        inputs = [each for each in source.input if each.name not in weights]
        if not inputs:
            self._lack("a model without inputs", source.name)
        for given in inputs:
            scope.tensors[given.name] = self._input(given)

        self._walk(nodes, used, scope)
        for name in outputs:
            graph.place = name
            try:
                if not _is_unknown(tensor := self._find(name, scope)):
                    tensor.dtype  # noqa: B018 (refuses a type that the engine lacks)
                    graph.output(name, tensor.emit(graph, self._floats))
            except UnsupportedError as error:
                self._lack(f"an output {error}", name)
        if self._lacking:
            raise ValueError(self._refusal())
        return graph

    def _input(self, given: onnx.ValueInfoProto) -> Tensor:
        tensor = Tensor(given.name, given.type, Origin.INPUTS)
        try:
            dtype = self._floats if tensor.dtype == "float32" else tensor.dtype
            if tensor.shape is None:
                raise UnsupportedError("of unknown rank")
        except UnsupportedError as error:
            self._lack(f"an input {error}", given.name)
            return _unknown(given.name)
        shape: list[Axis] = []
        for axis, size in enumerate(tensor.shape):
            name = given.type.tensor_type.shape.dim[axis].dim_param
            if name in ("", "?", "None"):  # which say nothing about being equal to one another
                name = f"{given.name}_{axis}"
            shape.append(name if size is None else size)
            if size is None:
                self._graph.sizes[name] = {}
        self._graph.place = given.name
        tensor.value = self._graph.input(given.name, dtype, shape)
        return tensor

    def _walk(self, nodes: Iterable[onnx.NodeProto], used: Collection[str], scope: _Scope) -> None:
        for proto in nodes:
            own = proto.name or next(filter(None, proto.output))
            nested = f"{scope.caller}/{own}" if scope.caller else own
            place = scope.caller if scope.defines else nested
            inputs = [self._find(name, scope) if name else None for name in proto.input]
            wanted = [name in used for name in proto.output]
            results: Sequence[Tensor | None] = []
            try:
                results = self._node(proto, inputs, wanted, scope, place)
            except UnsupportedError as error:
                what = f"{_full_name(proto)} {error}".strip()
                self._lack(f"{scope.defines}, as it needs {what}" if scope.defines else what, place)
            for index, name in enumerate(proto.output):
                result = results[index] if index < len(results) else None
                scope.tensors[name] = result or _unknown(name)

    def _node(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        wanted: Sequence[bool],
        scope: _Scope,
        place: str,
    ) -> Sequence[Tensor | None]:
        domain, op = domain_of(proto), proto.op_type
        if function := self._functions.get((domain, op, proto.overload)):
            return self._call(function, proto, inputs, wanted, scope, place, scope.defines)
        if domain == microsoft.DOMAIN:
            return self._microsoft_node(proto, inputs, wanted, scope, place)
        if domain or not onnx.defs.has(op, opset := scope.opsets.get("", 0)):
            raise UnsupportedError
        schema = onnx.defs.get_schema(op, opset)
        if op == "Constant":
            name = f"{place}/{proto.output[0]}" if scope.caller else proto.output[0]
            return [_constant(name, self._constant_value(proto), False)]
        is_function = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
        if op not in CONVERTERS and not is_function:
            raise UnsupportedError
        if any(each and _is_unknown(each) for each in inputs):
            return self._after_refusal(proto, schema, inputs, scope, place)
        first = inputs[0] if inputs else None
        if op == "Identity" and first and (first.array is not None or first.deferred):
            return inputs  # exporters share equal constants so, and parameters may be among them

        refusal = UnsupportedError()
        if op in CONVERTERS:
            try:
                return self._convert(proto, schema, inputs, wanted, scope, place)
            except UnsupportedError as error:
                refusal = error
        function = standard_function(schema, opset, proto, inputs)
        if function is None or any(each and not _has_known_type(each) for each in inputs):
            raise refusal
        return self._call(function, proto, inputs, wanted, scope, place, scope.defines or op)

    def _microsoft_node(
        self,
        proto: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        wanted: Sequence[bool],
        scope: _Scope,
        place: str,
    ) -> Sequence[Tensor | None]:
        if proto.op_type != microsoft.MATMUL_NBITS.name:
            function = microsoft.function_for(proto, inputs)
            return self._call(function, proto, inputs, wanted, scope, place, _full_name(proto))
        if any(each and _is_unknown(each) for each in inputs):
            return self._after_refusal(proto, microsoft.MATMUL_NBITS, inputs, scope, place)
        return self._convert(proto, microsoft.MATMUL_NBITS, inputs, wanted, scope, place)

    def _convert(
        self,
        proto: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        inputs: Sequence[Tensor | None],
        wanted: Sequence[bool],
        scope: _Scope,
        place: str,
    ) -> list[Tensor]:
        present = [each for each in inputs if each]
        types = self._infer(proto, schema, inputs, scope, place)
        origin = max((each.origin for each in present), default=Origin.WEIGHTS)
        if proto.op_type in ("Shape", "Size"):
            origin = Origin.SIZES
        elif proto.op_type == "CastLike":
            origin = present[0].origin
        is_wide = self._floats != "float32" and (
            _computes_on_sizes(proto, present, origin) or _scales_sums(proto, present)
        )
        results = [
            Tensor(name, types.get(name, onnx.TypeProto()), origin, is_wide=is_wide)
            for name in proto.output
        ]
        for each in (*present, *(x for x, is_used in zip(results, wanted, strict=True) if is_used)):
            if not (each.code_type and proto.op_type in TAKE_CODES):
                each.dtype  # noqa: B018 (refuses a type that the engine lacks)

        self._graph.place = place
        node = Node(self._graph, proto, schema, inputs, "float32" if is_wide else self._floats)
        try:
            made = CONVERTERS[_full_name(proto)](node)
        except InvalidError as error:
            raise self._invalid(f"{proto.op_type} at {place}: {error}") from None
        values = [made] if isinstance(made, Value | Deferred) else made
        node.check_all_read()
        for index in range(len(values), len(wanted)):
            if wanted[index]:
                raise UnsupportedError(f"with the output {schema.outputs[index].name}")
        for result, value in zip(results, values, strict=False):
            if isinstance(value, Deferred):
                result.deferred, result.is_wide = value, is_wide or value.is_wide
            else:
                result.value = value
        return results

    def _infer(
        self,
        proto: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        inputs: Sequence[Tensor | None],
        scope: _Scope,
        place: str,
    ) -> dict[str, onnx.TypeProto]:
        """The types and shapes of the results. It also checks the node against its schema."""
        named = {name: each for name, each in zip(proto.input, inputs, strict=True) if each}
        call = onnx.NodeProto()
        call.CopyFrom(proto)
        call.domain = ""
        data = {
            name: onnx.numpy_helper.from_array(each.array, name)
            for name, each in named.items()
            # onnx fails on some int32 parameters that its schemas allow.
            if each.array is not None and each.array.size <= _SMALL and each.array.dtype != "int32"
        }
        types = {name: each.type for name, each in named.items()} | {"": onnx.TypeProto()}
        try:
            if schema is microsoft.MATMUL_NBITS:
                return microsoft.infer_matmul_nbits(proto, inputs)
            opsets = [onnx.helper.make_opsetid("", scope.opsets[""])]
            found = onnx.shape_inference.infer_node_outputs(schema, call, types, data, None, opsets)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            reason = str(error).strip().splitlines()[0]
            raise self._invalid(f"{proto.op_type} at {place}: {reason}") from None
        for name, inferred in found.items():
            declared = scope.declared.get(name, onnx.TypeProto()).tensor_type
            if declared.HasField("shape") and not inferred.tensor_type.HasField("shape"):
                # Only the rank: exporters leave the sizes of their example in these.
                inferred.tensor_type.shape.SetInParent()
                for _ in declared.shape.dim:
                    inferred.tensor_type.shape.dim.add()
        return found

    def _after_refusal(
        self,
        proto: onnx.NodeProto,
        schema: onnx.defs.OpSchema,
        inputs: Sequence[Tensor | None],
        scope: _Scope,
        place: str,
    ) -> list[Tensor]:
        """Looks for more that is lacking, in a node whose inputs have no types."""
        if _full_name(proto) not in CONVERTERS:
            return []
        guess = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
        guessed = [
            Tensor(x.name, guess, Origin.WEIGHTS, Value(0), is_guess=True)
            if x and _is_unknown(x)
            else x
            for x in inputs
        ]
        node = Node(Description(), proto, schema, guessed, self._floats)
        try:
            CONVERTERS[_full_name(proto)](node)
            node.check_all_read()
        except UnsupportedError as error:
            opset = scope.opsets.get("", 0)
            is_function = standard_function(schema, opset, proto, guessed) is not None
            if not is_function and "unknown rank" not in str(error):
                raise
        except (IndexError, KeyError, TypeError, ValueError):
            pass  # the node is invalid, which its schema will say once the types are known
        return []

    def _call(
        self,
        function: onnx.FunctionProto,
        proto: onnx.NodeProto,
        inputs: Sequence[Tensor | None],
        wanted: Sequence[bool],
        outer: _Scope,
        place: str,
        defines: str,
    ) -> list[Tensor | None]:
        if outer.depth == _DEEPEST_CALL:
            raise self._invalid(f"the function {function.name} calls itself")
        given = {name: each for name, each in zip(function.input, inputs, strict=False) if each}
        absent = set(function.input) - set(given)
        opsets = {**outer.opsets, **opsets_of(function)}
        scope = _Scope(opsets, given, caller=place, depth=outer.depth + 1, defines=defines)
        outputs = [name for name, is_used in zip(function.output, wanted, strict=False) if is_used]
        nodes, used = _needed(list(body_of(function, proto)), outputs)
        for node in nodes:
            node.input[:] = ["" if name in absent else name for name in node.input]
        self._walk(nodes, used, scope)
        return [self._find(name, scope) if name in outputs else None for name in function.output]

    def _constant_value(self, proto: onnx.NodeProto) -> NDArray[Any]:
        if len(proto.attribute) != 1:
            raise self._invalid(f"the Constant {proto.output[0]} must have one value")
        name, value = proto.attribute[0].name, onnx.helper.get_attribute_value(proto.attribute[0])
        if name == "value":
            return read_array(value, self._path)
        if not name.startswith(("value_int", "value_float")):
            raise UnsupportedError(f"with {name}")
        return np.array(value, np.int64 if "int" in name else np.float32)

    def _find(self, name: str, scope: _Scope) -> Tensor:
        if name not in scope.tensors:
            raise self._invalid(f"{name} is read before any node computes it")
        return scope.tensors[name]

    def _invalid(self, fault: str) -> ValueError:
        if self._lacking:
            return ValueError(self._refusal())
        return ValueError(f"Engine.from_onnx: {self._path} is not a valid model: {fault}")

    def _lack(self, what: str, place: str) -> None:
        self._lacking.setdefault(what, []).append(place)

    def _refusal(self) -> str:
        lines = [f"Engine.from_onnx: {self._path} needs what Sateen lacks:"]
        for what, repeated in self._lacking.items():
            places = list(dict.fromkeys(repeated))
            more = f" and {len(places) - _PLACES_SHOWN} more" if places[_PLACES_SHOWN:] else ""
            lines.append(f"  {what}, at {', '.join(places[:_PLACES_SHOWN])}{more}")
        return "\n".join(lines)


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, and the names of the values that they do."""
    kept, used = [], set(outputs)
    for node in reversed(nodes):
        if used.intersection(node.output):
            kept.append(node)
            used.update(filter(None, node.input))
    return kept[::-1], used


def _full_name(proto: onnx.NodeProto) -> str:
    return f"{domain_of(proto)}.{proto.op_type}".lstrip(".")


def _constant(name: str, array: NDArray[Any], is_initializer: bool) -> Tensor:
    element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    kind = onnx.helper.make_tensor_type_proto(element_type, array.shape)
    return Tensor(name, kind, Origin.WEIGHTS, array=array, is_initializer=is_initializer)


def _unknown(name: str) -> Tensor:
    """The result of something that was refused."""
    return Tensor(name, onnx.TypeProto(), Origin.WEIGHTS)


def _is_unknown(tensor: Tensor) -> bool:
    return tensor.value is None and tensor.array is None and tensor.deferred is None


def _has_known_type(tensor: Tensor) -> bool:
    try:
        return bool(tensor.dtype)
    except UnsupportedError:
        return False


def _computes_on_sizes(proto: onnx.NodeProto, inputs: Sequence[Tensor], origin: Origin) -> bool:
    """Such as floor(height * 1.5), which 16 bits would get wrong: bfloat16 has no 257."""
    floats = [each for each in inputs if each.type.tensor_type.elem_type == onnx.TensorProto.FLOAT]
    if origin is not Origin.SIZES or not floats:
        return origin is Origin.SIZES and proto.op_type == "Cast"
    return any(each.is_wide for each in floats) and all(
        each.is_wide or _is_plain_factor(each.array) for each in floats
    )


def _scales_sums(proto: onnx.NodeProto, inputs: Sequence[Tensor]) -> bool:
    """The sums of a MatMulInteger are too large for float16, and their scales too small."""
    return proto.op_type == "Mul" and any(x.is_wide and x.origin is Origin.INPUTS for x in inputs)


def _is_plain_factor(array: NDArray[Any] | None) -> bool:
    if array is None or array.size > _SMALL:
        return False
    return bool((abs(array) <= _LARGEST_FLOAT16).all())
