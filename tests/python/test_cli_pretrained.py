"""`sateen run` on real pretrained models."""

from importlib.resources import files

import pytest

from sateen.cli import main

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
    assert "73 of 74 layers" in out  # all but the patch embedding, a convolution


def test_distilbert_sentiment(run):
    out = run("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "A dull, tedious mess.")
    assert "NEGATIVE" in prediction(out)
    assert "38 of 38 layers" in out


def test_minilm_embedding(run):
    out = run("sentence-transformers/all-MiniLM-L6-v2")
    assert "384 values" in prediction(out)
    assert "37 of 37 layers" in out
