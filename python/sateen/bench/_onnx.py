"""Small models for ONNX Runtime, which is imported only when one is made."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sateen as st


def onnx_model(nodes: Sequence[Any], feeds: Mapping[str, Any], constants: Mapping[str, Any]) -> Any:
    """A float32 graph whose result is called "out". ONNX Runtime packs its constants once."""
    from onnx import TensorProto, helper, numpy_helper

    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info(k, TensorProto.FLOAT, v.shape) for k, v in feeds.items()],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def onnx_session(model: Any, save_to: str = "") -> Any:
    """`save_to` is a file for the model as ONNX Runtime has rewritten it."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = st.get_num_threads()
    options.optimized_model_filepath = save_to
    options.log_severity_level = 3  # it would warn that the saved model suits only this machine
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


class Step:
    """One node of a model, from its first input to its output, in a session of its own."""

    def __init__(self, model: Any, node: Any) -> None:
        from onnx import TensorProto, helper

        self.operation: str = node.op_type
        self._input = node.input[0]
        first, last = (
            [helper.make_tensor_value_info(names[0], TensorProto.FLOAT, None)]
            for names in (node.input, node.output)
        )
        constants = [each for each in model.graph.initializer if each.name in node.input]
        graph = helper.make_graph([node], "step", first, last, constants)
        self._session = onnx_session(
            helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
        )

    def run(self, value: Any) -> Any:
        return self._session.run(None, {self._input: value})[0]


def optimized_steps(model: Any) -> list[Step]:
    """What ONNX Runtime makes of a model that is a chain of nodes."""
    import onnx

    with tempfile.TemporaryDirectory(prefix="sateen-bench-") as folder:
        path = str(Path(folder, "optimized.onnx"))
        onnx_session(model, save_to=path)
        optimized = onnx.load(path)
    return [Step(optimized, node) for node in optimized.graph.node]
