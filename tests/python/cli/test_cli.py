"""`sateen run` and `sateen info`, as a user calls them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image

import sateen as st
from checkpoints import save_model
from sateen.cli import main
from sateen.cli._images import open_image
from sateen.torch import optimize


@pytest.fixture
def refusal(capsys):
    """Runs `sateen run`, which must refuse, and returns the message."""

    def run(*arguments):
        assert main(["run", "--device", "cpu", *map(str, arguments)]) == 2
        message = capsys.readouterr().err.splitlines()[-1]
        assert message.startswith("sateen run: ")
        return message

    return run


def test_info():
    done = subprocess.run(
        [sys.executable, "-m", "sateen", "info"], capture_output=True, text=True, check=True
    )
    info = st.system_info()
    for fact in (info.version, info.instruction_set, info.driver, info.cache_directory):
        assert fact in done.stdout


@pytest.mark.parametrize(
    ("architecture", "arguments", "shown"),
    [
        ("BertForSequenceClassification", ["a warm film " * 9], "cut to 16 tokens"),
        ("RobertaModel", ["a warm film " * 9], "cut to 14 tokens"),
        ("BertForMaskedLM", [], "masked token"),
        ("BertModel", ["--dtype", "bfloat16"], "32 values"),
        ("GPT2LMHeadModel", [], "next token"),
        ("ViTForImageClassification", [], "LABEL_1"),
    ],
)
def test_run(architecture, arguments, shown, device, tmp_path, capsys):
    assert main(["run", save_model(tmp_path, architecture), *arguments, "--device", device]) == 0
    out = capsys.readouterr().out
    assert shown in out
    assert "agrees with PyTorch" in out
    assert "bias, add" in out


def test_disagreement_is_a_failure(tmp_path, monkeypatch, capsys):
    def spoil(model, inputs):
        model.encoder.layer[0].output.dense.weight.mul_(1.1)
        return optimize(model, inputs)

    monkeypatch.setattr("sateen.cli._comparison.optimize", spoil)
    assert main(["run", save_model(tmp_path, "BertModel"), "--device", "cpu"]) == 1
    assert "DISAGREES" in capsys.readouterr().out


def test_model_that_cannot_be_found(tmp_path, refusal):
    assert "cannot find the model" in refusal(tmp_path / "absent")
    assert "config.json" in refusal(tmp_path)


def test_pickle_is_not_opened(tmp_path, refusal):
    save_model(tmp_path, "BertModel")
    torch.save(transformers.AutoModel.from_pretrained(tmp_path).state_dict(), tmp_path / "p")
    (tmp_path / "p").rename(tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    assert "safetensors format" in refusal(tmp_path)


def test_code_in_a_checkpoint_is_not_run(tmp_path, refusal):
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert "one that transformers includes" in refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_incomplete_checkpoints(tmp_path, refusal):
    save_model(tmp_path, "BertModel")
    config = tmp_path / "config.json"
    config.write_text(config.read_text().replace("BertModel", "BertForSequenceClassification"))
    assert "would be random" in refusal(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    assert "cannot read the weights" in refusal(tmp_path)
    for file in tmp_path.glob("tokenizer*"):
        file.unlink()
    assert "save the tokenizer" in refusal(tmp_path)


def test_unsupported_model(tmp_path, refusal):
    transformers.T5Config().save_pretrained(tmp_path)
    assert "sateen.torch.optimize" in refusal(tmp_path)


def test_bad_inputs(tmp_path, refusal):
    text = save_model(tmp_path / "text", "BertForMaskedLM")
    assert "write [MASK] once" in refusal(text, "a warm film")
    assert "empty" in refusal(text, " ")
    vision = save_model(tmp_path / "vision", "ViTModel")
    assert "there is no file" in refusal(vision, tmp_path / "absent.jpg")
    assert "as an image" in refusal(vision, f"{vision}/config.json")


def test_missing_extra(monkeypatch, refusal):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "'models' extra" in refusal("any")


@pytest.mark.skipif(st.system_info().gpu_usable, reason="needs a machine without a usable GPU")
def test_missing_gpu(refusal):
    assert "no usable GPU" in refusal("any", "--device", "cuda")


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "seen"),
    [
        ("L", 90, "jpg", (90, 90, 90)),
        ("I;16", 90 * 257, "png", (90, 90, 90)),
        ("RGBA", (0, 0, 0, 0), "png", (255, 255, 255)),
        ("LA", (90, 255), "png", (90, 90, 90)),
        ("P", (10, 20, 30), "gif", (10, 20, 30)),
        ("CMYK", (0, 255, 255, 0), "jpg", (255, 0, 0)),
    ],
)
def test_image_modes(mode, colour, suffix, seen, tmp_path):
    path = tmp_path / f"picture.{suffix}"
    Image.new(mode, (8, 8), colour).save(path)
    np.testing.assert_allclose(open_image(path), np.full((8, 8, 3), seen), atol=2)


def test_exif_rotation(tmp_path):
    upright = Image.fromarray(np.arange(18, dtype=np.uint8).reshape(2, 3, 3))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "turned.png"), upright)
