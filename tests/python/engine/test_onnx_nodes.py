"""ONNX's own node tests, for every operator that docs/onnx.md lists."""

import fnmatch
import importlib
import pkgutil
import random
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases

import sateen as st
from manual import ROOT, Page
from sateen._onnx.converters import CONVERTERS

PAGE = Page(ROOT / "docs" / "onnx.md").prose()
TYPES = {"float32", "float16", "bfloat16", "bool", "int32", "int64", "uint8"}
# An engine takes and gives none of these, so they are initializers, and results are cast.
CODES = {"int8", "int4", "uint4", "float8_e4m3fn"}
SLOW_AND_UNLISTED = {"affinegrid", "image_decoder", "lppool", "softmax_cross_entropy_loss"}
# The inputs that a model must fix, by their names in ONNX's schemas.
PARAMETERS = {
    *("shape", "axes", "axis", "starts", "ends", "steps", "pads", "repeats", "split", "k", "depth"),
    *("scales", "sizes", "size", "start", "limit", "delta", "ratio", "training_mode"),
}


def names_under(heading):
    section = PAGE.split(f"# {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"`((?:com\.microsoft\.)?[A-Z]\w+)`", section))


CONVERTED, EXPANDED = names_under("Translated") - {"Constant"}, names_under("Expanded")
LISTED = {each for each in CONVERTED | EXPANDED | {"Constant"} if "." not in each}
QUANTIZED = {each for each in LISTED if re.search("Linear|Integer", each)}
# The refusals that the page owns up to, which are all that may keep a case from running.
LIMITS = re.findall(r"^\| (`.+`) \| `([^`]+)`", PAGE.split("# Limits\n")[1], re.MULTILINE)


def is_documented(line):
    what = line.strip().rpartition(", at ")[0]
    return any(
        fnmatch.fnmatch(what, f"{op} {limit.replace('...', '*')}")
        for ops, limit in LIMITS
        for op in re.findall(r"`(\w+)`", ops)
    )


def as_array(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return onnx.numpy_helper.to_array(value) if is_proto else value


def applies(case):
    nodes, values = case.model.graph.node, [x for part in case.data_sets[0] for x in part]
    precisions = [x.i for x in nodes[0].attribute if x.name == "softmax_precision"]
    types = TYPES | CODES if nodes[0].op_type in QUANTIZED else TYPES
    return (
        len(nodes) == 1
        and onnx.TensorProto.DOUBLE not in precisions
        and nodes[0].op_type in LISTED
        and "_expanded" not in case.name
        and all(str(getattr(as_array(each), "dtype", None)) in types for each in values)
    )


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name not in SLOW_AND_UNLISTED:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if applies(case)]


def prepared(case):
    """The model with its parameters as initializers, and the inputs that are left."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    graph, opset = model.graph, model.opset_import[0]
    opset.version = max(opset.version, 11)  # a case has the opset that last changed its operator
    given = zip(graph.input, case.data_sets[0][0], strict=True)
    inputs = {each.name: np.asarray(as_array(value)) for each, value in given}
    (node,) = graph.node
    formals = onnx.defs.get_schema(node.op_type, opset.version).inputs
    for name, formal in zip(node.input, formals, strict=False):
        is_fixed = formal.name in PARAMETERS or node.op_type == "ConstantOfShape"
        if name in inputs and (is_fixed or inputs[name].dtype.name in CODES):
            graph.initializer.append(onnx.numpy_helper.from_array(inputs.pop(name), name))
    if as_array(case.data_sets[0][1][0]).dtype.name in CODES:
        cast = onnx.helper.make_node("Cast", node.output, ["numbers"], to=onnx.TensorProto.FLOAT)
        graph.node.append(cast)
        graph.output[0].name = "numbers"
    if not inputs:
        graph.input.append(
            onnx.helper.make_tensor_value_info("unused", onnx.TensorProto.FLOAT, [1])
        )
        inputs["unused"] = np.zeros(1, np.float32)
    return model, inputs


def check(case, path, device):
    """Returns whether it ran."""
    model, inputs = prepared(case)
    onnx.save(model, path)
    try:
        engine = st.Engine.from_onnx(path, device=device)
    except ValueError as error:
        first, *lacking = str(error).splitlines()
        if first.endswith("lacks:") and all(map(is_documented, lacking)):
            return False
        raise
    results = engine(**inputs)
    results = results if isinstance(results, tuple) else (results,)
    for ours, wanted in zip(results, case.data_sets[0][1], strict=True):
        theirs = np.asarray(as_array(wanted))
        theirs = theirs.astype(np.float32) if theirs.dtype.name in CODES else theirs
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if "float" not in ours.dtype.name:
            np.testing.assert_array_equal(ours, theirs)
            continue
        # ONNX's tolerances suit its own order of sums and its own 16-bit roundings.
        floor = {"float32": 1e-6, "float16": 2e-3, "bfloat16": 2e-2}[ours.dtype.name]
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        scale = abs(theirs[np.isfinite(theirs)]).max(initial=0)
        atol = max(case.atol, floor * min(scale, 10))
        np.testing.assert_allclose(ours, theirs, rtol=max(case.rtol, floor), atol=atol)
    return True


def test_node_cases(cases, device, tmp_path):
    # On a GPU each case compiles kernels.
    chosen = cases if device == "cpu" else random.Random(0).sample(cases, 60)
    failures, passed = [], set()
    for case in chosen:
        try:
            if check(case, tmp_path / "case.onnx", device):
                passed.add(case.model.graph.node[0].op_type)
        except Exception as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    assert passed == LISTED or device != "cpu"


def test_the_page_lists_the_converters():
    assert set(CONVERTERS) == CONVERTED
    assert not EXPANDED & CONVERTED
