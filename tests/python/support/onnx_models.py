"""Small ONNX models, from the text that onnx parses."""

import onnx


def save_onnx(folder, text, opset=21, weights=None, **options):
    """`text` is a graph, and perhaps functions of the domain "local"."""
    domains = f'"": {opset}, "local": 1, "vendor": 1' + ', "com.microsoft": 1' * (
        "com.microsoft" in text
    )
    header = f"<ir_version: 10, opset_import: [{domains}]>"
    model = onnx.parser.parse_model(header + text)
    arrays = (weights or {}).items()
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in arrays)
    path = folder / "model.onnx"
    onnx.save(model, path, **options)
    return path
