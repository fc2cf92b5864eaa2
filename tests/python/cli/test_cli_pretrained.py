"""`sateen run` on real pretrained models."""

from importlib.resources import files

import pytest
import torch

from sateen.cli import main
from sateen.cli._checkpoint import Checkpoint
from sateen.cli._inputs import image_sample
from sateen.torch import optimize

pytestmark = pytest.mark.hub


@pytest.fixture
def run(capsys):
    """Runs a model on the CPU, where it must agree with PyTorch, and returns what was printed."""

    def run(*arguments):
        assert main(["run", *arguments, "--device", "cpu"]) == 0
        return capsys.readouterr().out

    return run


def prediction(out):
    return next(line for line in out.splitlines() if line.startswith("Prediction"))


def test_vit_on_a_photograph(run):
    pytest.importorskip("skimage")
    out = run("google/vit-base-patch16-224", str(files("skimage.data") / "chelsea.png"))
    assert "cat" in prediction(out)
    assert "74 of 74 layers" in out


def test_resnet_on_a_photograph(run):
    pytest.importorskip("skimage")
    out = run("microsoft/resnet-50", str(files("skimage.data") / "coffee.png"))
    assert "espresso" in prediction(out)
    assert "54 of 54 layers" in out


@torch.no_grad()
def test_resnet_gives_pytorchs_top_five():
    data = pytest.importorskip("skimage.data")
    checkpoint = Checkpoint("microsoft/resnet-50")
    model, fast = checkpoint.load(torch.float32), None
    for name in ("astronaut.png", "chelsea.png", "coffee.png", "motorcycle_left.png", "rocket.jpg"):
        inputs = image_sample(checkpoint, str(files(data) / name)).tensors
        fast = fast or optimize(model, inputs)
        ours, theirs = (each(**inputs).logits.topk(5) for each in (fast, model))
        assert torch.equal(ours.indices, theirs.indices), name
        torch.testing.assert_close(ours.values, theirs.values, rtol=1e-4, atol=1e-4)


def test_distilbert_sentiment(run):
    out = run("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "A dull, tedious mess.")
    assert "NEGATIVE" in prediction(out)
    assert "38 of 38 layers" in out


def test_minilm_embedding(run):
    out = run("sentence-transformers/all-MiniLM-L6-v2")
    assert "384 values" in prediction(out)
    assert "37 of 37 layers" in out
