"""`sateen prune`, as a user calls it."""

import errno
import json

import numpy as np
import pytest
import transformers
from PIL import Image

import sateen as st
from checkpoints import save_model
from sateen.cli import main
from sateen.cli._calibration import _read_text


@pytest.fixture
def prune(tmp_path, capsys):
    """Prunes into tmp_path/out, checks the exit status, and returns all that is printed."""

    def run(model, *arguments, status=0):
        options = ["--pattern", "16:2:8", "--output", tmp_path / "out", "--device", "cpu"]
        assert main(["prune", *map(str, (model, *options, *arguments))]) == status
        return "".join(capsys.readouterr())

    return run


def run_sparse(folder, capsys):
    assert main(["run", str(folder), "--device", "cpu"]) == 0
    return capsys.readouterr().out


def test_text_model(prune, tmp_path, capsys):
    model, text = save_model(tmp_path / "model", "GPT2LMHeadModel"), tmp_path / "text.txt"
    text.write_text("a warm film.\n\nthe film of the film\n" * 200)
    options = ["--pattern", "*.attn.*=2:4", "--pattern", "*.attn.c_proj=dense", "--samples", 9]
    shown = prune(model, "--calibration", text, *options)
    for fact in ("in 9 passages", "[3/3]", "calibrated", "3 of 5 linear layers pruned"):
        assert fact in shown
    assert json.loads((tmp_path / "out" / "config.json").read_text())["use_cache"]
    shown = run_sparse(tmp_path / "out", capsys)
    assert (shown.count("16:2:8"), shown.count("2:4")) == (2, 1)


def test_image_model(prune, tmp_path, capsys):
    model, photos = save_model(tmp_path / "model", "ViTForImageClassification"), tmp_path / "photos"
    (photos / "cats").mkdir(parents=True)
    assert "folder of JPEG" in prune(model, "--calibration", photos, status=2)
    for name, shape in (("a.JPG", (40, 50, 3)), ("cats/b.png", (60, 30))):
        pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        Image.fromarray(pixels).save(photos / name)
    for name in ("._a.JPG", "notes.txt"):
        (photos / name).write_text("no picture")
    assert "2 of the 2 images" in prune(model, "--calibration", photos)
    assert "16:2:8" in run_sparse(tmp_path / "out", capsys)


def test_any_head_and_the_type_are_kept(prune, tmp_path):
    loader = transformers.BertForTokenClassification
    model = save_model(tmp_path / "model", loader.__name__)
    (dense := loader.from_pretrained(model).bfloat16()).save_pretrained(model)
    assert "magnitude" in prune(model)
    pruned = loader.from_pretrained(tmp_path / "out")
    assert pruned.dtype == dense.dtype
    assert pruned.classifier.weight.equal(dense.classifier.weight)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(encoding, tmp_path):
    (tmp_path / "text").write_bytes("café \r\n\r\n \r\nsecond\rthird\r\n".encode(encoding))
    assert _read_text(tmp_path / "text") == "café\nsecond\nthird"


def test_refusals(prune, tmp_path):
    model, text = save_model(tmp_path / "model", "BertModel"), tmp_path / "text"
    assert "2:5" in prune(model, "--pattern", "2:5", status=2)
    assert "matches no linear layer" in prune(model, "--pattern", "fc=2:4", status=2)
    assert "calibrates on a text file" in prune(model, "--calibration", text, status=2)
    for content, message in ((b"\xef\xbb\xbf\r\n", "is empty"), (b"caf\xe9", "as UTF-8")):
        text.write_bytes(content)
        assert message in prune(model, "--calibration", text, status=2)
    assert "already exists" in prune(model, "--output", model, status=2)
    assert "cannot write" in prune(model, "--output", tmp_path / "no" / "out", status=2)
    assert not (tmp_path / "out").exists()


def test_failed_save_leaves_nothing(prune, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    model = save_model(tmp_path / "model", "BertModel")
    monkeypatch.setattr(transformers.BertTokenizer, "save_pretrained", full)
    assert "No space left" in prune(model, status=2)
    assert [each.name for each in tmp_path.iterdir()] == ["model"]


def save_photos(folder, count):
    folder.mkdir()
    for i, pixels in enumerate(np.random.default_rng(0).integers(256, size=(count, 40, 50, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{i}.png")
    return folder


def test_pictures_to_an_engine_file(prune, tmp_path, device):
    model = save_model(tmp_path / "model", "ViTForImageClassification")
    photos, output = save_photos(tmp_path / "photos", 12), tmp_path / "vit.sateen"
    options = "--calibration", photos, "--recover", 1, "-o", output, "--device", device
    (photos / "cut.png").write_bytes((photos / "0.png").read_bytes()[:200])
    assert "cut.png as an image" in prune(model, *options, status=2)
    assert not output.exists()
    (photos / "cut.png").unlink()
    shown = prune(model, *options)
    for fact in ("steps on 10 of the 12", "on 2 of the 12", "top-1", "the dense engine's", " MB"):
        assert fact in shown
    assert output.stat().st_size < 0.5 * (tmp_path / "model" / "model.safetensors").stat().st_size
    pixels = np.zeros((3, 3, 32, 32), np.float32 if device == "cpu" else np.float16)
    assert st.Engine.load(output)(pixels).shape == (3, 2)


def test_text_to_an_engine_file(prune, tmp_path, device):
    model, text = save_model(tmp_path / "model", "GPT2LMHeadModel"), tmp_path / "text.txt"
    text.write_text("a warm film. the film of the film\n" * 50)
    options = "--recover", 0, "-o", tmp_path / "gpt.sateen", "--device", device
    shown = prune(model, "--calibration", text, *options)
    assert "perplexity" in shown
    assert "Recovery" not in shown


def test_options_that_need_others(prune):
    assert "give that too" in prune("unread", "--recover", 5, status=2)
    assert "give that too" in prune("unread", "--pattern", "auto", status=2)
    assert "for the pattern auto" in prune("unread", "--speedup", 2, status=2)
