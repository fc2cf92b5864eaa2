"""Quantised tensors in the files of `save` and in engines."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import sateen as st
from quantized_cases import quantized_product, random_weight
from reference import assert_equal, assert_within
from sateen._engine.description import Description
from sateen._engine.engine import engine_from

FIXTURE = Path(__file__).with_name("quantized_format_1_1.safetensors")


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


def test_both_kinds_come_back_exactly(device, tmp_path):
    rng, path = random.Random(1), tmp_path / "w.safetensors"
    saved = {f"a.{i}": random_weight(rng, 5 * i + 1, 7 * i + 1).to(device) for i in range(30)}
    saved["filter"] = st.quantize(torch.randn(3, 9, 1, 1).half(), "int4")
    sparse = st.sparse.prune(torch.randn(4, 8), "2:4")
    st.save(path, saved | {"sparse": sparse})
    loaded = st.load(path, device, framework="torch")
    assert_equal(loaded.pop("sparse").to_dense().cpu(), sparse.to_dense())
    np.testing.assert_equal(*({k: v.parts() for k, v in x.items()} for x in (loaded, saved)))


def fixture_tensors():
    w = np.float32([[7, -7, 0, 0, 0, 1, 0, 2, 3], [0, 0, 14, 2, -4, 0, 0, 0, 0]])
    ordered = st.QuantizedTensor.from_parts(
        "int8",
        (1, 3),
        np.uint8([[1, 255, 128]]),
        np.float32([2]),
        zero_points=np.float32([0.5]),
        order=np.int32([2, 0, 1]),
        activations=True,
        activation_scale=0.25,
    )
    return w, {"pruned": st.quantize(st.sparse.from_dense(w, "2:4"), "int4"), "ordered": ordered}


def test_format_1_1_is_read_and_written_as_documented(tmp_path):
    w, tensors = fixture_tensors()
    st.save(tmp_path / "new", tensors)
    assert (tmp_path / "new").read_bytes() == FIXTURE.read_bytes()
    loaded, arrays = st.load(FIXTURE), load_file(FIXTURE)
    np.testing.assert_equal(loaded["pruned"].to_dense(), w)
    np.testing.assert_equal(loaded["ordered"].to_dense(), [[-3, -257, 1]])
    np.testing.assert_equal(arrays["pruned.codes"], [[0x1F, 0xA9, 0x8B], [0x9F, 0x86, 0x88]])
    np.testing.assert_equal(arrays["pruned.positions"], [[0xD4, 0x44], [0x4E, 0x44]])
    assert metadata_of(FIXTURE)["sateen.format"] == "1.1"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("pruned.positions", np.zeros((2, 2), np.uint8), "do not ascend"),
        ("pruned.codes", np.zeros((2, 3), np.uint8), "past its last column"),
        ("pruned.scales", np.ones((2, 2), np.float32), r"F32 with shape \[2, 1\]"),
        ("ordered.order", np.int32([0, 1, 7]), "order has 7"),
        ("ordered.zero_points", np.float32([[np.inf]]), "must be finite"),
        ("ordered.positions", np.zeros(1, np.uint8), "belongs to no"),
        ("format", "nf4", 'the format is "nf4"'),
        ("group_size", 5, "does not fit"),
        ("group_size", 1e300, "settings are not valid"),
        ("shape", [2**35, 9], "it needs an array"),
        ("activations", "no", "settings are not valid"),
        ("dtype", "int32", 'the type is "int32"'),
    ],
)
def test_a_damaged_file_is_refused(key, value, message, tmp_path):
    arrays, metadata = load_file(FIXTURE), metadata_of(FIXTURE)
    if isinstance(value, np.ndarray):
        arrays[key] = value
    else:
        settings = json.loads(metadata["pruned.quantized"])
        metadata["pruned.quantized"] = json.dumps(settings | {key: value})
    save_file(arrays, tmp_path / "bad", metadata)
    with pytest.raises(ValueError, match=message):
        st.load(tmp_path / "bad")


def add_layer(model, x, name, q):
    parts = q.parts()
    arrays = [
        None if parts[key] is None else model.weight(f"{name}.{key}", parts[key])
        for key in ("codes", "scales", "zero_points", "order")
    ]
    settings = {k: parts[k] for k in ("format", "group_size", "activations", "activation_scale")}
    return model.node("quantized_linear", x, *arrays, two_of_four=bool(q.pattern), **settings)


@pytest.mark.parametrize("seed", range(12))
def test_an_engine_runs_and_saves_any_weight(device, seed, tmp_path):
    rng, model = random.Random(seed), Description()
    n, k = rng.choice([1, 8, 72]), rng.choice([2, 40, 200])
    x, weights = torch.randn(5, k), [random_weight(rng, n, k) for _ in range(3)]
    given = model.input("x", "float32", x.shape)
    for i, q in enumerate(weights):
        model.output(f"y{i}", add_layer(model, given, f"w{i}", q))
    engine_from(model, "build", device, "auto").save(tmp_path / "engine")
    results = st.Engine.load(tmp_path / "engine", device=device)(x.to(device))
    for y, q in zip(results, weights, strict=True):
        assert_within(y, quantized_product(x, q, device=device), repr(q))


def test_an_engine_merges_and_updates_quantised_layers(device):
    gate, up, new = (st.quantize(torch.randn(128, 256) / 16, "int4") for _ in range(3))
    model, x = Description(), torch.randn(3, 256)
    given = model.input("x", "float32", x.shape)
    gated = model.node("silu", add_layer(model, given, "gate", gate))
    model.output("y", model.node("multiply", gated, add_layer(model, given, "up", up)))
    engine = engine_from(model, "build", device, "auto")
    report = engine.report(x.to(device))
    assert len(report.steps) == 1
    assert report.weight_bytes == gate.to(device).nbytes + up.to(device).nbytes
    for q in (up, new):
        parts = q.parts()
        engine.update_weights({f"up.{k}": parts[k] for k in ("codes", "scales", "zero_points")})
        expected = quantized_product(x, gate, device=device).silu()
        assert_within(engine(x.to(device)), expected * quantized_product(x, q, device=device))
    with pytest.raises(ValueError, match=r"scales\[128, 0\] is nan"):
        engine.update_weights({"up.scales": np.full((128, 2), np.nan, np.float32)})


def test_an_engine_folds_a_layer_of_constants():
    q, table = st.quantize(torch.randn(8, 16), "fp8", activations=True), torch.randn(3, 16)
    model = Description()
    x = model.input("x", "float32", (3, 8))
    model.output("y", model.node("add", x, add_layer(model, model.weight("t", table), "w", q)))
    y = engine_from(model, "build", "cpu", "auto")(torch.zeros(3, 8))
    assert_within(y, quantized_product(table, q))
