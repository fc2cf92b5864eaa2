"""`sateen build --quantize`, as a user calls it."""

import re

import pytest
import transformers

import sateen as st
from checkpoints import save_model
from sateen.cli import main


@pytest.fixture
def build(tmp_path, capsys):
    """Builds tmp_path/out, checks the exit status, and returns all that is printed."""

    def run(*arguments, status=0, device="cpu"):
        options = "--output", tmp_path / "out", "--device", device
        assert main(["build", *map(str, (*arguments, *options))]) == status
        assert (tmp_path / "out").exists() == (status == 0)
        return "".join(capsys.readouterr())

    return run


def test_calibrated_language_model(build, tmp_path, device):
    model, text = save_model(tmp_path / "model", "GPT2LMHeadModel"), tmp_path / "text.txt"
    text.write_text("a warm film.\nthe film of the film\n" * 40)
    options = "--activations", "--group-size", 16, "--calibration", text, "--samples", 12
    shown = build(model, "--quantize", "int4", *options, device=device)
    for fact in ("in 12 passages", "int4 x int8", "calibrated", "has not seen", "perplexity"):
        assert fact in shown
    assert "times the dense engine's" in shown
    assert 0 < float(re.search(r"as the dense model's ([\d.]+)%", shown)[1]) <= 100
    assert (tmp_path / "out").stat().st_size < (tmp_path / "model/model.safetensors").stat().st_size
    assert st.Engine.load(tmp_path / "out").outputs == ("logits",)


def test_a_wrong_engine_is_not_written(build, tmp_path, monkeypatch):
    call = st.Engine.__call__
    monkeypatch.setattr(st.Engine, "__call__", lambda self, **named: call(self, **named) * 1.2)
    model = save_model(tmp_path / "model", "ViTForImageClassification")
    assert "DISAGREES" in build(model, "--quantize", "int8", "--activations", status=1)


def test_a_folder_that_sateen_has_changed_is_not_called_dense(build, tmp_path):
    folder = save_model(tmp_path / "model", "ViTForImageClassification")
    model = transformers.AutoModelForImageClassification.from_pretrained(folder)
    st.torch.quantize(model, {"classifier": "int4"})
    model.save_pretrained(folder)
    assert "times the given engine's" in build(folder, "--quantize", "int8")


def test_nothing_that_is_read_is_replaced(tmp_path, capsys):
    model, text = save_model(tmp_path / "model", "GPT2LMHeadModel"), tmp_path / "text.txt"
    text.write_text("a warm film")
    for output, message in (
        (text, "data itself"),
        (tmp_path / "model/config.json", "of the model"),
    ):
        before = output.read_bytes()
        options = "--quantize", "int8", "--calibration", text, "-o", output
        assert main(["build", *map(str, (model, *options))]) == 2
        assert message in capsys.readouterr().err
        assert output.read_bytes() == before


def test_refusals(build, tmp_path):
    model = save_model(tmp_path / "model", "GPT2LMHeadModel")
    for message, *arguments in (
        ("--quantize is for Hugging Face", tmp_path / "model.onnx", "--quantize", "int8"),
        ("--group-size goes with --quantize", model, "--group-size", 32),
        ("--samples goes with --calibration", model, "--quantize", "int8", "--samples", 3),
        ("group_size is 12", model, "--quantize", "int4", "--group-size", 12),
        ("and not float16", model, "--quantize", "float16", "--activations"),
        ("cannot read", model, "--quantize", "int8", "--calibration", tmp_path / "absent"),
    ):
        assert message in build(*arguments, status=2)
