"""`Engine.from_onnx` on whole models, and on files that it must refuse."""

import sys

import numpy as np
import onnx
import pytest

import sateen as st
from onnx_models import save_onnx

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((4, 8), np.float32)
LAYER = "g (float[batch, 4] x) => (float[batch, 8] y) { y = MatMul(x, w) }"
EXTERNAL = {"save_as_external_data": True, "location": "model.data", "size_threshold": 0}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def reference(path, **inputs):
    return pytest.importorskip("onnxruntime").InferenceSession(path).run(None, inputs)


def refusal(path):
    with pytest.raises(ValueError, match=r"^Engine\.from_onnx: ") as caught:
        st.Engine.from_onnx(path)
    return str(caught.value)


def test_sizes_flow_through_the_graph(device, tmp_path):
    text = """g (float[batch, ?, 6] x, float[batch, 1] shift) => (float[?, ?] y, int64[?] rest) {
        sizes = Shape(x)
        first = Constant<value_ints = [0]>()
        batch = Gather(sizes, first)
        open = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(batch, open)
        flat = Reshape(x, shape)
        y = Add(flat, shift)
        rest = Shape<start = 1>(y)
    }"""
    engine = st.Engine.from_onnx(save_onnx(tmp_path, text), device=device)
    assert engine.inputs[0].shape == ("batch", "x_1", 6)
    for batch, rows in ((1, 3), (5, 2)):
        x, shift = normal(batch, rows, 6), normal(batch, 1)
        y, rest = engine(x, shift=shift)
        np.testing.assert_array_equal(y, x.reshape(batch, -1) + shift)
        assert rest.tolist() == [rows * 6]
    with pytest.raises(ValueError, match="batch"):
        engine(normal(2, 3, 6), normal(3, 1))


def test_opset_11(tmp_path):
    text = """g (float[n, 4, 6] x) => (float[?, ?, ?] y, float[?, ?] z, float[?, ?, ?] e) {
        a, b = Split<axis = 1, split = [1, 3]>(x)
        y = Softmax(b)
        flat = Squeeze<axes = [1]>(a)
        tall = Unsqueeze<axes = [-1]>(flat)
        z = ReduceL2<axes = [1], keepdims = 0>(tall)
        e = Elu<alpha = 0.5>(x)
    }"""
    path, x = save_onnx(tmp_path, text, opset=11), normal(2, 4, 6)
    for ours, theirs in zip(st.Engine.from_onnx(path)(x), reference(path, x=x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)


def test_local_functions(tmp_path):
    text = """g (float[n] x) => (float[n] y) {
        a = local.Twice<slope = 0.5>(x)
        y = local.Twice(a)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope: float = 0.1> (x, limit) => (y) {
        a = local.Once<alpha: float = @slope>(x)
        b = local.Once<alpha: float = @slope>(a)
        y = Clip(b, limit)
    }
    <domain: "local", opset_import: ["": 21]>
    Once <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
    """
    y = st.Engine.from_onnx(save_onnx(tmp_path, text))(np.float32([-400, 3]))
    np.testing.assert_allclose(y, [-1, 3], rtol=1e-6)


def test_initializers_keep_their_names(tmp_path):
    engine = st.Engine.from_onnx(save_onnx(tmp_path, LAYER, weights={"w": W, "spare": W}))
    engine.update_weights({"w": 2 * W, "spare": W})
    x = normal(3, 4)
    np.testing.assert_allclose(engine(x), 2 * x @ W, atol=1e-5)


def test_external_data(tmp_path):
    path, x = save_onnx(tmp_path, LAYER, weights={"w": W}, **EXTERNAL), normal(3, 4)
    np.testing.assert_allclose(st.Engine.from_onnx(path)(x), x @ W, atol=1e-5)

    links = tmp_path / "snapshot"  # as in Hugging Face's cache
    links.mkdir()
    for name in ("model.onnx", "model.data"):
        (links / name).symlink_to(tmp_path / name)
    np.testing.assert_allclose(st.Engine.from_onnx(links / "model.onnx")(x), x @ W, atol=1e-5)

    data = tmp_path / "model.data"
    data.write_bytes(data.read_bytes()[:50])
    assert "truncated" in refusal(path)
    data.unlink()
    assert "model.data is missing" in refusal(path)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_dtype_keeps_masks_finite_and_sizes_exact(dtype, device, tmp_path):
    text = """g (float[n] x, int64[n] hidden) => (float[n] y, float[?] longer) {
        least = Constant<value_float = -3.4028234e38>()
        ones = Cast<to = 1>(hidden)
        mask = Mul(ones, least)
        y = Max(x, mask)
        size = Shape(x)
        real = Cast<to = 1>(size)
        factor = Constant<value_float = 1.5>()
        scaled = Mul(real, factor)
        count = Cast<to = 7>(scaled)
        longer = ConstantOfShape(count)
    }"""
    engine = st.Engine.from_onnx(save_onnx(tmp_path, text), device=device, dtype=dtype)
    y, longer = engine(np.full(4102, -np.inf, dtype), np.arange(4102) % 2)
    assert (y.dtype.name, longer.dtype.name, longer.shape) == (dtype, dtype, (6153,))
    assert float(y[0]) == 0
    assert -np.inf < float(y[1]) < -6e4


def test_dtype_keeps_an_epsilon(tmp_path):
    text = "g (float[2] x) => (float[2] y) { safe = Max(x, eps) y = Div(x, safe) }"
    path = save_onnx(tmp_path, text, weights={"eps": np.array(1e-12, np.float32)})
    assert st.Engine.from_onnx(path, dtype=np.float16)(np.float16([0, 3])).tolist() == [0, 1]


def test_all_that_is_lacking_is_listed(tmp_path):
    text = """g (float[1, 2, 4, 4] x, int64[2] shape, double[2] d) => (
        float[?] a, int64[?] where, float[?] c, float[?] e, float[?] f, int8[?] g, double[2] h
    ) {
        [first] odd = vendor.Magic(x)
        [second] a = vendor.Magic(odd)
        [pool] pooled, where = MaxPool<kernel_shape = [2, 2]>(x)
        [view] c = Reshape(x, shape)
        [late] e = ScatterElements<reduction = "add">(a, where, a)
        [later] f = Det(e)
        [narrow] g = Cast<to = 3>(x)
        h = Neg(d)
        [dead] unused = NonZero(x)
    }"""
    assert refusal(save_onnx(tmp_path, text)).splitlines()[1:] == [
        "  an input with the type double, at d",
        "  vendor.Magic, at first, second",
        "  MaxPool with the output Indices, at pool",
        "  Reshape whose shape depends on an input's values, at view",
        "  ScatterElements with reduction=add, at late",
        "  Det, at later",
        "  Cast with the type int8, at narrow",
    ]


@pytest.mark.parametrize(
    ("body", "opset", "message"),
    [
        ("y = Relu(x)", 9, "opset 9"),
        ("y = Relu(x)", onnx.defs.onnx_opset_version() + 1, "upgrade onnx"),
        ("y = Relu(z)", 21, "z is read before"),
        ("[sum] y = Add(x)", 21, "not a valid model: Add at sum"),
    ],
)
def test_invalid_models(body, opset, message, tmp_path):
    text = f"g (float[2] x) => (float[2] y) {{ {body} }}"
    assert message in refusal(save_onnx(tmp_path, text, opset))


def test_files_that_are_no_model(tmp_path):
    path = save_onnx(tmp_path, LAYER, weights={"w": W})
    whole = path.read_bytes()
    st.Engine.from_onnx(path).save(tmp_path / "engine")
    assert "Engine.load" in refusal(tmp_path / "engine")
    for content, message in (
        (b"", "is empty"),
        (whole[:100], "truncated"),
        (b"<html>Not found</html>", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ):
        path.write_bytes(content)
        assert message in refusal(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        st.Engine.from_onnx(tmp_path / "absent.onnx")


def test_without_the_onnx_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        st.Engine.from_onnx("any.onnx")


@pytest.mark.hub
def test_minilm_agrees_with_onnx_runtime():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    engine = st.Engine.from_onnx(path)
    for lengths in ([9], [21, 5, 14]):
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        ids = RANDOM.integers(1000, 30000, mask.shape)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
        np.testing.assert_allclose(engine(**inputs), reference(path, **inputs)[0], atol=1e-4)
