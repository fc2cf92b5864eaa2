"""`sateen build`, and `run`, `tune` and `info` on engine files and ONNX files."""

import sys

import numpy as np
import pytest
import torch
import transformers

import sateen as st
from checkpoints import save_model
from onnx_models import save_onnx
from sateen._engine.description import Description
from sateen._engine.engine import engine_from
from sateen.cli import main
from sateen.cli._checkpoint import _hub_name

LAYER = """g (float[batch, tokens, 4] x) => (float[batch, tokens, 8] y) {
    product = MatMul(x, w)
    y = Relu(product)
}"""


@pytest.fixture
def sateen(capsys):
    """Runs a command, and returns all that it printed."""

    def run(*arguments, status=0):
        found = main([*map(str, arguments)])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run


@pytest.fixture
def model(tmp_path):
    return save_onnx(tmp_path, LAYER, weights={"w": np.ones((4, 8), np.float32)})


def test_from_onnx_to_a_run(sateen, model, device, tmp_path):
    engine, x = tmp_path / "layer.sateen", tmp_path / "x.npy"
    built = sateen("build", model, "-o", engine, "--dtype", "float16", "--device", device)
    assert "agrees with ONNX" in built
    assert "x: float16[batch, tokens, 4]" in sateen("info", engine)
    assert "y: float16[3, 5, 8]" in sateen("run", engine, "batch=3", "tokens=5", "--device", device)
    np.save(x, np.full((1, 2, 4), 0.5))
    for file, given in ((engine, x), (model, f"x={x}")):
        out = sateen("run", file, given, "--device", device)
        assert "[1, 2, 8] = [2, 2," in out
        assert "steps in" in out


def test_files_need_no_pytorch(model, tmp_path, run_python):
    engine = tmp_path / "layer.sateen"
    out = run_python(
        "import sys\n"
        "sys.modules.update(torch=None, onnxruntime=None)\n"
        "from sateen.cli import main\n"
        f"assert main(['build', '{model}', '-o', '{engine}']) == 0\n"
        "sys.modules.update(onnx=None)\n"
        f"assert main(['run', '{engine}']) == 0"
    )
    assert "agrees with ONNX's reference" in out


def test_an_axis_that_follows_from_a_size(sateen, tmp_path):
    graph = Description(sizes={"n": {"min": 2}})
    graph.output("y", graph.node("relu", graph.input("x", "float32", [("n", 2, -1)])))
    engine_from(graph, "test", "cpu", "auto").save(tmp_path / "e")
    assert "y: float32[9]" in sateen("run", tmp_path / "e", "n=5", "--device", "cpu")


def test_tune(sateen, model, tmp_path, monkeypatch):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    out = sateen("tune", model, "tokens=16", "--batch", 1, 4, "--device", "cpu")
    assert "tuning x [4, 16, 4]" in out
    assert "(tuned)" in out
    assert (tmp_path / "tuning.json").exists()


def test_a_wrong_engine_is_not_written(sateen, model, tmp_path, monkeypatch):
    call = st.Engine.__call__
    monkeypatch.setattr(st.Engine, "__call__", lambda self, **named: call(self, **named) * 1.01)
    assert "DISAGREES" in sateen("build", model, "-o", tmp_path / "e", "--device", "cpu", status=1)
    assert not (tmp_path / "e").exists()


def test_refusals(sateen, model, tmp_path):
    engine, cut, x = tmp_path / "e.sateen", tmp_path / "cut.sateen", tmp_path / "x.npy"
    st.Engine.from_onnx(model).save(engine)
    cut.write_bytes(engine.read_bytes()[:-9])
    np.save(x, np.ones((1, 2, 5)))
    for message, *arguments in (
        ("cannot write", "build", "no/such-model", "-o", tmp_path / "absent" / "e"),
        ("the model itself", "build", model, "-o", model),
        ("not an ONNX file", "build", engine, "-o", cut),
        ("there is no file", "run", tmp_path / "absent.onnx"),
        ("cut.sateen", "info", cut),
        ("keeps its types", "run", engine, "--dtype", "float16"),
        ("SIZE=NUMBER for batch, tokens", "run", engine, "length=3"),
        ("whole number", "run", engine, "batch=many"),
        ("numpy.save", "run", engine, f"x={model}"),
        ("make them agree", "run", engine, x, "batch=2"),
        ("x has shape", "run", engine, x),
        ("one INPUT", "run", "any/model", "a", "film"),
    ):
        assert message in sateen(*arguments, status=2).splitlines()[-1]


def test_build_a_text_encoder(sateen, tmp_path):
    folder, path = save_model(tmp_path / "bert", "BertModel"), tmp_path / "bert.sateen"
    assert sateen("build", folder, "-o", path, "--device", "cpu").count("agrees with PyTorch") == 2
    engine = st.Engine.load(path)
    assert engine.sizes == {"batch": (1, 4096), "tokens": (1, 16)}
    assert engine.outputs == ("last_hidden_state",)
    ids = torch.randint(11, (5, 16))
    inputs = {"input_ids": ids, "attention_mask": ids.sign(), "token_type_ids": ids % 2}
    expected = transformers.AutoModel.from_pretrained(folder)(**inputs).last_hidden_state
    torch.testing.assert_close(engine(**inputs), expected, rtol=1e-4, atol=1e-4)


def test_timm_names(sateen, monkeypatch):
    pytest.importorskip("timm")
    for name in ("resnet18", "resnet18.a1_in1k", "hf-hub:timm/resnet18.a1_in1k"):
        assert _hub_name(name) == "timm/resnet18.a1_in1k"
    assert "it has resnet18.a1_in1k" in sateen("run", "resnet18.unheard_of", status=2)
    monkeypatch.setitem(sys.modules, "timm", None)
    assert _hub_name("resnet18") == "resnet18"


@pytest.mark.hub
def test_build_a_timm_model(sateen, tmp_path):
    pytest.importorskip("timm")
    out = sateen("build", "resnet18.a1_in1k", "-o", tmp_path / "e", "--device", "cpu")
    assert "pixel_values: float32[batch, 3, 224, 224]" in out
