"""Calling an engine: its arguments, its memory and its streams."""

import numpy as np
import pytest
import torch

import sateen as st
from sateen._engine.description import Description
from sateen._engine.engine import engine_from

TABLE = np.arange(50 * 40, dtype=np.float32).reshape(50, 40)


def lookup(device="cpu"):
    """table[ids] * scale."""
    model = Description(sizes={"batch": {"min": 1, "max": 100}}, place="embedding")
    ids, scale = (
        model.input("ids", "int64", ["batch"]),
        model.input("scale", "float32", ["batch", 1]),
    )
    model.output(
        "y", model.node("multiply", model.node("index", model.weight("table", TABLE), ids), scale)
    )
    return engine_from(model, "test", device, "auto")


def arguments(batch):
    return np.arange(batch) % 50, np.full((batch, 1), 2, np.float32)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e, ids, scale: e(ids), TypeError, "scale is missing; the model takes ids, scale"),
        (lambda e, ids, scale: e(ids, gain=scale), TypeError, "gain is not an input"),
        (lambda e, ids, scale: e(ids, scale, ids=ids), TypeError, "ids is given twice"),
        (lambda e, ids, scale: e(list(ids), scale), TypeError, "ids has type list"),
        (lambda e, ids, scale: e(ids.astype("i4"), scale), TypeError, "int32, and must be int64"),
        (lambda e, ids, scale: e(ids.astype("u2"), scale), TypeError, "uint16, and must be int64"),
        (lambda e, ids, scale: e(ids, scale[:2]), ValueError, "ids has made batch 3"),
        (lambda e, ids, scale: e(ids, scale.T), ValueError, r"the model takes \[batch, 1\]"),
        (lambda e, *_: e(*arguments(101)), ValueError, "batch is at most 100"),
        (lambda e, ids, scale: e(ids + 48, scale), ValueError, "embedding .index., an index was"),
        (lambda e, *_: e.update_weights({"tabel": TABLE}), ValueError, 'no weight "tabel"'),
        (lambda e, *_: e.update_weights({"table": TABLE.T}), ValueError, r"must have \[50, 40\]"),
    ],
)
def test_bad_input_is_named_and_harms_nothing(call, error, message):
    engine, (ids, scale) = lookup(), arguments(3)
    with pytest.raises(error, match=message):
        call(engine, ids, scale)
    np.testing.assert_array_equal(engine(ids, scale=scale), TABLE[:3] * 2)


def test_results_outlast_later_calls_of_more_shapes_than_are_kept(device):
    engine, batches = lookup(device), [*range(1, 80, 2), 1, 1, 1, 79]
    results = [engine(*arguments(batch)) for batch in batches]
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, TABLE[np.arange(batch) % 50] * 2)
    assert engine.report(*arguments(1)).weight_bytes == TABLE.nbytes


def test_a_file_runs_without_pytorch(tmp_path, run_python):
    lookup().save(tmp_path / "lookup")
    code = f"""
import sys, numpy as np, sateen as st
y = st.Engine.load({str(tmp_path / "lookup")!r})(np.array([-1]), np.ones((1, 1), "f"))
print(y[0, -1], "torch" in sys.modules)"""
    assert run_python(code) == "1999.0 False"


def test_a_file_that_is_overwritten_in_place_is_noticed(tmp_path):
    path = tmp_path / "lookup"
    lookup().save(path)
    engine = st.Engine.load(path)
    path.write_bytes(b"")
    with pytest.raises(ValueError, match="overwritten while the engine had it open"):
        engine(*arguments(2))


def test_a_deep_chain_needs_two_buffers():
    model = Description()
    x = model.input("x", "float32", [64, 64])
    for _ in range(3000):
        x = model.node("permute", model.node("add", x, model.scalar(1, "float32")))
    model.output("y", x)
    engine, zeros = engine_from(model, "test", "cpu", "auto"), np.zeros((64, 64), np.float32)
    np.testing.assert_array_equal(engine(zeros), zeros + 3000)
    assert engine.report(zeros).arena_bytes == 2 * zeros.nbytes


def test_layers_write_straight_into_growing_concatenations(device):
    model, pieces = Description(), []
    x = model.input("x", "float32", [2, 16, 5, 5])
    expected = images = torch.randn(2, 16, 5, 5)
    for i in range(4):
        weight = torch.randn(16, expected.shape[1], 1, 1) / 4
        pieces.append(
            (model.node("conv", x, model.weight(f"w{i}", weight)), torch.conv2d(expected, weight))
        )
        x = model.node("concat", *(value for value, _ in pieces), axis=1)
        expected = torch.cat([tensor for _, tensor in pieces], 1)
        x = model.node("relu", x)
        expected = expected.relu()
    model.output("y", x)
    engine = engine_from(model, "test", device, "auto")
    torch.testing.assert_close(engine(images), expected)
    assert "concat" not in {step.operation for step in engine.report(images).steps}


@pytest.mark.gpu
def test_calls_on_several_streams_follow_each_other():
    engine, results = lookup("cuda"), []
    ids = torch.arange(50, device="cuda")
    torch.cuda.synchronize()
    for i in range(20):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1_000_000 * (i % 3))
            results.append(engine(ids, torch.full((50, 2), float(i), device="cuda")[:, :1]))
    torch.cuda.synchronize()
    for i, result in enumerate(results):
        np.testing.assert_array_equal(result.cpu(), TABLE * i)


@pytest.mark.gpu
def test_a_bad_index_on_the_gpu_gives_nan_and_then_an_error():
    engine, scale = lookup("cuda"), torch.ones(2, 1, device="cuda")
    ids = torch.tensor([1, 50], device="cuda")
    assert engine(ids, scale).isnan().all(1).tolist() == [False, True]
    with pytest.raises(ValueError, match="in an earlier call, at embedding"):
        engine(ids - 1, scale)
    with (
        pytest.raises(ValueError, match="being captured"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        engine(ids - 1, scale)
    assert not engine(ids - 1, scale).isnan().any()


def test_an_epilogue_before_a_comparison_rounds_every_step(device):
    x = torch.linspace(0.5, 0.9, 640).view(-1, 16).bfloat16()
    model = Description()
    y = model.node(
        "linear", model.input("x", "bfloat16", x.shape), model.weight("w", torch.eye(16).bfloat16())
    )
    y = model.node(
        "add",
        model.node("multiply", y, model.scalar(1.3, "float32")),
        model.scalar(0.01, "float32"),
    )
    widened = model.node("cast", y, dtype="float32")
    model.output("y", model.node("equal", widened, model.input("wanted", "float32", x.shape)))
    wanted = ((x.float() * 1.3).bfloat16().float() + 0.01).bfloat16().float()
    assert engine_from(model, "test", device, "auto")(x, wanted).all()
