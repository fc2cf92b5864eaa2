"""Quantised ONNX models: what ONNX Runtime's quantisers write, and other forms."""

from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import sateen as st
from onnx_models import save_onnx
from sateen.cli import main

ort = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
Type = quantization.QuantType

RANDOM = np.random.default_rng(0)
K, H, N = 200, 256, 64
FP8, INT4, UINT4 = ml_dtypes.float8_e4m3fn, ml_dtypes.int4, ml_dtypes.uint4
MLP = f"""g (float[batch, {K}] x) => (float[batch, {N}] y) {{
    a = MatMul(x, first)
    b = Add(a, bias)
    c = Relu(b)
    y = MatMul(c, second)
}}"""


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.03, shape).astype(np.float32)


def codes(dtype, *shape):
    if dtype is FP8:
        return (normal(*shape) * 40).astype(FP8)
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def mlp(folder):
    weights = {"first": normal(K, H) / 14 + 0.01, "bias": normal(H), "second": normal(H, N) / 16}
    return save_onnx(folder, MLP, weights=weights)


def onnx_runtime(path, **inputs):
    """Unfused, as fusing adds roundings. Its int8 products then do not saturate on AVX2 either."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options).run(None, inputs)[0]


def by_definition(path, **inputs):
    return ReferenceEvaluator(str(path)).run(None, inputs)[0]


def assert_close(ours, theirs, tolerance=1e-5):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max())


def assert_close_but_for_ties(ours, theirs):
    """A tie spoils one token a little. A rounding that was dropped would spoil them all."""
    assert_close(ours, theirs, 0.04)
    assert (abs(ours - theirs) > 1e-5 * abs(theirs).max()).mean() < 0.1


def assert_on_codes(engine, path, products, *, integers=False, **inputs):
    report = engine.report(**inputs)
    kernels = [step.kernel for step in report.steps if step.operation == "linear"]
    assert len(kernels) == products
    if str(engine.device) == "cpu":
        loops = ("dot", "widened") if integers else ("streamed", "decoded")
        assert set(kernels) <= {f"cpu-codes:{loop}" for loop in loops}
        assert report.weight_bytes < 1.5 * path.stat().st_size
    return report


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


def quantize_dynamic(source, **options):
    quantization.quantize_dynamic(source, path := source.with_name("dynamic.onnx"), **options)
    return path


def quantize_static(source, shape, **options):
    class Batches(quantization.CalibrationDataReader):
        rest = iter([{"x": normal(*shape)}])

        def get_next(self):
            return next(self.rest, None)

    quantization.quantize_static(source, path := source.with_name("s.onnx"), Batches(), **options)
    return path


def quantize_weights(source, **options):
    module = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    config = module.DefaultWeightOnlyQuantConfig(**options)
    quantizer = module.MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
    quantizer.process()
    onnx.save(quantizer.model.model, path := source.with_name("nbits.onnx"))
    return path


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weight_type", [Type.QInt8, Type.QUInt8])
def test_dynamic(weight_type, per_channel, device, tmp_path):
    # Without VNNI, ONNX Runtime's own sums saturate on a full range of int8.
    options = {"per_channel": per_channel, "reduce_range": weight_type is Type.QInt8}
    path = quantize_dynamic(mlp(tmp_path), weight_type=weight_type, **options)
    engine = st.Engine.from_onnx(path, device=device)
    for x in (normal(1, K), np.zeros((3, K), np.float32), -abs(normal(40, K)), normal(40, K)):
        assert_close_but_for_ties(engine(x), onnx_runtime(path, x=x))
    steps = assert_on_codes(engine, path, 2, integers=True, x=x).steps
    assert sum(step.operation == "map" and np.prod(step.shape) > H for step in steps) == 2
    assert engine(x[:0]).shape == (0, N)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sums_and_scales_stay_wide_in_16_bits(dtype, device, tmp_path):
    text = f"g (float[n, {K}] x) => (float[n, {N}] y) {{ y = MatMul(x, w) }}"
    path = quantize_dynamic(
        save_onnx(tmp_path, text, weights={"w": abs(normal(K, N)) / 500}), weight_type=Type.QUInt8
    )
    x = (abs(normal(5, K)) / 100).astype(dtype)
    y = st.Engine.from_onnx(path, device=device, dtype=dtype)(x)
    assert y.dtype == dtype
    assert_close(y.astype("f"), onnx_runtime(path, x=x.astype("f")), ml_dtypes.finfo(dtype).eps)


def test_fused_by_onnx_runtime(device, tmp_path):
    text = f"""g (float[batch, {K}] x) => (float[batch, {N}] y) {{
        a = MatMul(x, first)
        b = Add(a, bias)
        c = MatMul(x, gate)
        d = Mul(b, c)
        y = MatMul(d, second)
    }}"""
    weights = {
        "first": normal(K, H),
        "gate": normal(K, H),
        "bias": normal(H),
        "second": normal(H, N),
    }
    source = save_onnx(tmp_path, text, weights=weights)
    options, path = ort.SessionOptions(), tmp_path / "fused.onnx"
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(
        quantize_dynamic(source, per_channel=True, weight_type=Type.QUInt8), options
    )
    assert operators(path) >= {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}
    engine, x = st.Engine.from_onnx(path, device=device), normal(40, K)
    assert_close_but_for_ties(engine(x), onnx_runtime(path, x=x))
    assert_on_codes(engine, path, 3, integers=True, x=x)


def test_dynamic_embeddings_and_a_product_of_activations(device, tmp_path):
    text = """g (int64[n] ids) => (float[n, n] y) {
        rows = Gather(table, ids)
        bent = Tanh(rows)
        columns = Transpose(bent)
        y = MatMul(bent, columns)
    }"""
    source = save_onnx(tmp_path, text, weights={"table": normal(500, 64)})
    path = quantize_dynamic(source, extra_options={"MatMulConstBOnly": False})
    assert operators(path) >= {"MatMulInteger", "DequantizeLinear"}
    engine, ids = st.Engine.from_onnx(path, device=device), RANDOM.integers(-500, 500, 30)
    assert_close_but_for_ties(engine(ids), onnx_runtime(path, ids=ids))
    assert engine.report(ids).weight_bytes < 1.1 * path.stat().st_size


SYMMETRIC = {"extra_options": {"ActivationSymmetric": True}}
STATIC = {
    "int8": {},
    "symmetric": {"per_channel": True, **SYMMETRIC},
    "uint8": {"activation_type": Type.QUInt8, "weight_type": Type.QUInt8, "per_channel": True},
    "int4": {"weight_type": Type.QInt4, "per_channel": True},
    "uint4": {"activation_type": Type.QUInt8, "weight_type": Type.QUInt4},
    "microsoft": {"per_channel": True, "extra_options": {"UseQDQContribOps": True}},
    "operators": {
        "quant_format": quantization.QuantFormat.QOperator,
        "op_types_to_quantize": ["MatMul"],
        "activation_type": Type.QUInt8,
        "weight_type": Type.QUInt8,
        "per_channel": True,
    },
}


@pytest.mark.parametrize("name", STATIC)
def test_static(name, device, tmp_path):
    path = quantize_static(mlp(tmp_path), (20, K), **STATIC[name])
    assert ("QLinearMatMul" in operators(path)) == (name == "operators")
    engine, x = st.Engine.from_onnx(path, device=device), 1.3 * normal(60, K)  # so some saturate
    assert_close_but_for_ties(engine(x), onnx_runtime(path, x=x))
    steps = assert_on_codes(engine, path, 2, integers=True, x=x).steps
    assert (steps[0].operation == "linear") == (name == "symmetric")
    assert len(steps) <= 6


def test_static_convolutions_and_gemm(device, tmp_path):
    text = """g (float[n, 128, 6, 5] x) => (float[n, 64] y) {
        a = Conv<strides = [2, 1]>(x, point, bias)
        b = Conv<pads = [1, 1, 1, 1], group = 256>(a, wide)
        c = GlobalAveragePool(b)
        d = Flatten(c)
        y = Gemm<transB = 1>(d, head, shift)
    }"""
    shapes = {"point": (256, 128, 1, 1), "bias": (256,), "wide": (256, 1, 3, 3)}
    shapes |= {"head": (64, 256), "shift": (64,)}
    source = save_onnx(tmp_path, text, weights={name: normal(*x) for name, x in shapes.items()})
    path = quantize_static(source, (4, 128, 6, 5), per_channel=True)
    engine, x = st.Engine.from_onnx(path, device=device), normal(30, 128, 6, 5)
    assert_close_but_for_ties(engine(x), onnx_runtime(path, x=x))
    assert_on_codes(engine, path, 2, integers=True, x=x)


WEIGHTS_ONLY = {
    "4 bits": {"block_size": 32},
    "symmetric": {"block_size": 128, "is_symmetric": True},
    "one short block": {"block_size": 256},
    "8 bits": {"block_size": 64, "bits": 8},
    "8 symmetric bits": {"block_size": 32, "bits": 8, "is_symmetric": True},
    "qdq": {"block_size": 64, "quant_format": quantization.QuantFormat.QDQ},
}


@pytest.mark.parametrize("name", WEIGHTS_ONLY)
def test_weights_only(name, device, tmp_path):
    path = quantize_weights(mlp(tmp_path), **WEIGHTS_ONLY[name])
    assert ("MatMulNBits" in operators(path)) == (name != "qdq")
    engine = st.Engine.from_onnx(path, device=device)
    for x in (normal(1, K), normal(40, K)):
        assert_close(engine(x), onnx_runtime(path, x=x))
    assert_on_codes(engine, path, 2, x=x)
    engine.save(saved := tmp_path / "engine")
    assert saved.stat().st_size < 1.5 * path.stat().st_size
    np.testing.assert_array_equal(st.Engine.load(saved, device=device)(x), engine(x))


def nbits(folder, depth=77, bits=4, more="", parts="s", kind="float", **weights):
    text = f"""g ({kind}[n, ?] x) => ({kind}[n, 5] y) {{
        [layer] y = com.microsoft.MatMulNBits<K = {depth}, N = 5, bits = {bits}, block_size = 16
            {more}>(x, b, {parts})
    }}"""
    groups = -(-depth // 16)
    usual = {"b": codes(np.uint8, 5, groups, 2 * bits), "s": scales(5 * groups)}
    return save_onnx(folder, text, weights=usual | weights)


def test_nbits_with_all_its_inputs(device, tmp_path):
    parts = {"g": RANDOM.permutation(np.arange(80, dtype=np.int32) // 16), "bias": normal(5)}
    parts |= {"b": codes(np.uint8, 5, 5, 8), "s": scales(5, 5), "parts": "s, z, g, bias"}
    whole, x = codes(UINT4, 5, 6).astype(np.uint8), normal(3, 80)
    packed, fractions = whole[:, ::2] | whole[:, 1::2] << 4, 8 + normal(5, 5)
    # Beside a g_idx, even one that changes nothing, ONNX Runtime misreads packed zero points.
    for ours, theirs in ((fractions, fractions), (packed, whole[:, :5].astype("f"))):
        y = st.Engine.from_onnx(nbits(tmp_path, 80, z=ours, **parts), device=device)(x)
        assert_close(y, onnx_runtime(nbits(tmp_path, 80, z=theirs, **parts), x=x))


def test_nbits_in_float16_with_an_odd_depth(device, tmp_path):
    path = nbits(tmp_path, kind="float16", s=scales(5, 5).astype(np.float16))
    engine, x = st.Engine.from_onnx(path, device=device), normal(3, 77).astype(np.float16)
    assert_close(engine(x), onnx_runtime(path, x=x), 2e-3)
    with pytest.raises(ValueError, match=r"layer.*77 elements"):
        engine(np.zeros((3, 78), np.float16))


def test_accuracy_level_rounds_nothing(tmp_path):
    weights, x = {"b": codes(np.uint8, 5, 5, 8), "s": scales(25)}, normal(3, 77)
    exact = onnx_runtime(nbits(tmp_path, **weights), x=x)
    path = nbits(tmp_path, more=", accuracy_level = 4", **weights)
    assert_close(st.Engine.from_onnx(path)(x), exact)


# The attributes, the shape of the scales for a weight of [K, N], and whether it stays codes.
LAYOUTS = {
    "tensor": ("axis = 1", (), True),
    "channels": ("axis = -1", (N,), True),
    "columns": ("axis = 0", (101,), True),
    "blocks": ("axis = 0, block_size = 32", (4, N), True),
    "uneven blocks": ("axis = 0, block_size = 48", (3, N), True),
    "tiny blocks": ("axis = 0, block_size = 3", (34, N), False),
    "blocks across": ("axis = 1, block_size = 16", (101, 4), False),
}


def dequantized(dtype, layout):
    attributes, shape, _ = LAYOUTS[layout]
    zero = np.zeros(shape, FP8) if dtype is FP8 else codes(dtype, *shape)
    weights = {"q": codes(dtype, 101, N), "s": scales(*shape), "z": zero}
    return f"w = DequantizeLinear<{attributes}>(q, s, z)", weights


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.int8, np.uint8, INT4, UINT4, FP8])
def test_a_dequantized_constant(dtype, layout, device, tmp_path):
    node, weights = dequantized(dtype, layout)
    text = f"""g (float[n, 101] x) => (float[n, {N}] y) {{
        {node}
        turned = Transpose(w)
        rounded = QuantizeLinear(x, step, zero)
        back = DequantizeLinear(rounded, step, zero)
        columns = Transpose(x)
        a = MatMul(back, w)
        y = Gemm<transA = 1, transB = 1, alpha = 0.5>(columns, turned, a)
    }}"""
    zero = np.array(0, FP8) if dtype is FP8 else np.array(99, np.uint8)
    weights |= {"step": np.array(0.02, np.float32), "zero": zero}
    path, x = save_onnx(tmp_path, text, weights=weights), normal(7, 101)
    engine = st.Engine.from_onnx(path, device=device)
    assert_close(engine(x), by_definition(path, x=x))
    kernels = [step.kernel for step in engine.report(x).steps if step.operation == "linear"]
    assert len(kernels) == 2
    if device == "cpu":
        assert ["cpu-codes" in each for each in kernels] == [LAYOUTS[layout][2]] * 2


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.int8, UINT4, FP8])
def test_rows_of_a_dequantized_table(dtype, layout, device, tmp_path):
    node, weights = dequantized(dtype, layout)
    text = f"g (int64[2, n] ids) => (float[2, n, {N}] y) {{ {node} y = Gather(w, ids) }}"
    path, ids = save_onnx(tmp_path, text, weights=weights), RANDOM.integers(-101, 101, (2, 9))
    engine = st.Engine.from_onnx(path, device=device)
    np.testing.assert_array_equal(engine(ids), by_definition(path, ids=ids))
    assert engine.report(ids).weight_bytes < 1.6 * path.stat().st_size


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, INT4, UINT4, FP8])
def test_rounding_is_exact_on_ties_and_through_bytes(dtype, device, tmp_path):
    text = """g (float[n] x) => (float[1, n] y) {
        q = QuantizeLinear(x, s, z)
        moved = Unsqueeze(q, axes)
        y = DequantizeLinear(moved, s, z)
    }"""
    weights = {"s": np.array(0.25, "f"), "z": np.array(0 if dtype is FP8 else 3, dtype)}
    path = save_onnx(tmp_path, text, weights=weights | {"axes": np.array([0])})
    every = np.arange(127, dtype=np.uint8).view(FP8).astype("f")
    ties = np.concatenate([every, (every[1:] + every[:-1]) / 2, np.arange(600, dtype="f") / 2]) / 4
    x = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, 999), np.float32([1e6])])
    x = np.concatenate([x, -x])
    y = st.Engine.from_onnx(path, device=device)(x)
    np.testing.assert_array_equal(y, by_definition(path, x=x))


def test_float16_is_divided_as_onnx_runtime_does(device, tmp_path):
    text = "g (float16[n] x) => (uint8[n] y) { y = QuantizeLinear(x, s) }"
    path = save_onnx(tmp_path, text, weights={"s": np.array(0.013, np.float16)})
    x = abs(normal(999)).astype(np.float16)
    y = st.Engine.from_onnx(path, device=device)(x)
    np.testing.assert_array_equal(y, onnx_runtime(path, x=x))


@pytest.mark.parametrize("is_constant", [True, False])
def test_int32_sums_beyond_float32_are_exact(is_constant, device, tmp_path):
    given = "" if is_constant else ", uint8[3001, 8] b"
    text = f"""g (uint8[6, 3001] a, uint8[6] a_zero{given}) => (int32[6, 8] y) {{
        y = MatMulInteger(a, b, a_zero, b_zero)
    }}"""
    a, b = codes(np.uint8, 6, 3001) | 0xF0, codes(np.uint8, 3001, 8) | 0xF0
    a[0] = ~a[0]
    inputs, weights = {"a": a, "a_zero": np.uint8([255, 0, 1, 2, 3, 200])}, {"b_zero": ~b[0]}
    (weights if is_constant else inputs)["b"] = b
    y = st.Engine.from_onnx(save_onnx(tmp_path, text, weights=weights), device=device)(**inputs)
    exact = (a.astype(int) - inputs["a_zero"][:, None]) @ (b.astype(int) - weights["b_zero"])
    assert (exact.astype(np.float32) != exact).any()
    np.testing.assert_array_equal(y, exact)


def test_codes_and_scales_can_be_updated(tmp_path):
    text = f"""g (float[n, {K}] x) => (float[n, {N}] y) {{
        w = DequantizeLinear(q, s)
        rounded = QuantizeLinear(x, step, zero)
        back = DequantizeLinear(rounded, step, zero)
        y = MatMul(back, w)
    }}"""
    for zero in np.int8([0, 9]):
        old, new = ({"q": codes(np.int8, K, N), "s": scales(N), "step": scales()} for _ in range(2))
        fixed, x = {"zero": np.array(zero)}, normal(3, K)
        engine = st.Engine.from_onnx(save_onnx(tmp_path, text, weights=old | fixed))
        engine(x)
        engine.update_weights(new | {"q": new["q"].view(np.uint8)})
        expected = onnx_runtime(save_onnx(tmp_path, text, weights=new | fixed), x=x)
        assert_close(engine(x), expected)
        with pytest.raises((KeyError, ValueError), match="zero"):
            engine.update_weights({"zero": np.array(1, np.uint8)})


def test_schemes_that_are_lacking_are_listed(tmp_path):
    text = """g (float[2, 32] x, uint8[4, 2, 8] given) => (
        float[?] a, float[?] b, float[?] c, float[?] d, float[?] e, float[?] f, float[?] h,
        int8[?] i
    ) {
        [magic] odd = vendor.Magic(x)
        [two] a = com.microsoft.MatMulNBits<K = 32, N = 4, bits = 2, block_size = 16>(odd, q, s)
        [varying] b = com.microsoft.MatMulNBits<K = 32, N = 4, block_size = 16>(x, given, s)
        [odd] c = com.microsoft.MatMulNBits<K = 32, N = 4, block_size = 16>(x, q, s, "", g_idx)
        [wide] d = DequantizeLinear(e5m2, one)
        [narrow] e = DequantizeLinear(fp4, one)
        [long] sixteen = QuantizeLinear<output_dtype = 5>(x, one)
        [fine] f = DequantizeLinear(sixteen, one)
        [also_fine] bytes, scale, zero = DynamicQuantizeLinear(odd)
        [fine_too] sums = MatMulInteger(bytes, q, zero)
        [gemm] h = com.microsoft.QGemm(sums)
        i = QuantizeLinear<output_dtype = 3>(x, one)
    }"""
    weights = {"q": codes(np.uint8, 4, 2, 8), "s": scales(8), "one": np.array(1, "f")}
    weights |= {"g_idx": np.zeros(32, np.int32), "e5m2": np.ones(4, ml_dtypes.float8_e5m2)}
    weights["fp4"] = np.ones(4, ml_dtypes.float4_e2m1fn)
    with pytest.raises(ValueError, match="needs what Sateen lacks") as caught:
        st.Engine.from_onnx(save_onnx(tmp_path, text, 23, weights))
    assert str(caught.value).splitlines()[1:] == [
        "  vendor.Magic, at magic",
        "  com.microsoft.MatMulNBits with bits=2, at two",
        "  com.microsoft.MatMulNBits whose B is not constant, at varying",
        "  com.microsoft.MatMulNBits with groups of other sizes than block_size in g_idx, at odd",
        "  DequantizeLinear with the type float8e5m2, at wide",
        "  DequantizeLinear with the type float4e2m1, at narrow",
        "  QuantizeLinear with the type int16, at long",
        "  com.microsoft.QGemm, at gemm",
        "  an output with the type int8, at i",
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"s": np.ones(24, "f")}, r"s is float32 of shape \[24\]"),
        ({"s": np.full(25, np.nan, "f")}, "s holds NaN"),
        ({"b": np.ones((5, 4, 8), np.uint8)}, "as B must be uint8 with 40 elements"),
        ({"parts": "s, z", "z": np.ones(25, np.uint8)}, "as zero_points must be"),
        ({"parts": 's, "", g', "g": np.ones(7, np.int32)}, "for 77 columns"),
    ],
)
def test_invalid_nbits(changes, message, tmp_path):
    with pytest.raises(ValueError, match=f"not a valid model: MatMulNBits at layer: .*{message}"):
        st.Engine.from_onnx(nbits(tmp_path, **changes))


@pytest.mark.parametrize(
    ("attributes", "scale", "message"),
    [
        ("axis = 1", np.ones(8), r"s has shape \[8\], and must have \[4\]"),
        ("axis = 0, block_size = 4", np.ones((3, 4)), r"must have \[2, 4\]"),
        ("axis = 2", np.ones(4), "axis=2"),
        ("axis = 1", np.full(4, np.inf), "s holds NaN or an infinity"),
    ],
)
def test_invalid_scales(attributes, scale, message, tmp_path):
    text = f"""g (float[n, 8] x) => (float[n, 4] y) {{
        w = DequantizeLinear<{attributes}>(q, s)
        y = MatMul(x, w)
    }}"""
    path = save_onnx(tmp_path, text, weights={"q": codes(np.int8, 8, 4), "s": scale.astype("f")})
    with pytest.raises(ValueError, match=f"not a valid model: .*{message}"):
        st.Engine.from_onnx(path)


def test_the_command_line_is_strict_unless_activations_are_rounded(tmp_path, capsys):
    def allowed(path):
        assert main(["build", str(path), "-o", f"{path}.sateen", "--device", "cpu"]) == 0
        out = capsys.readouterr().out
        assert "agrees with ONNX Runtime" in out
        return float(out.split("allowed ")[1].split()[0])

    source = mlp(tmp_path)
    assert allowed(quantize_weights(source, **WEIGHTS_ONLY["qdq"])) < 1e-3
    assert allowed(quantize_weights(source, accuracy_level=4)) > 1e-2
    assert allowed(quantize_dynamic(source, weight_type=Type.QUInt8)) > 1e-2


@pytest.mark.hub
def test_quantized_minilm():
    hub = pytest.importorskip("huggingface_hub")
    path = Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    mask = (np.arange(21) < np.array([[21], [14]])).astype(np.int64)
    ids = RANDOM.integers(1000, 30000, mask.shape)
    inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    engine = st.Engine.from_onnx(path)
    assert_close(engine(**inputs), onnx_runtime(path, **inputs), 0.1)
    report = assert_on_codes(engine, path, 36, integers=True, **inputs)
    assert report.weight_bytes < 1.05 * path.stat().st_size
