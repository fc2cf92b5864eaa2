"""Pretrained models agree with PyTorch, and nearly all of their arithmetic runs in Sateen."""

import pytest
import torch
import transformers
from torch.testing import assert_close

from sateen.torch import optimize, report
from sateen.torch._optimize import OptimizedModel

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("inference")]


def assert_mostly_sateen(fast):
    described = report(fast)
    assert all(layer.kernel or "batched" in layer.reason for layer in described.layers)
    assert described.share >= 0.95


def assert_generates_alike(model, **inputs):
    fast = OptimizedModel(model)  # `optimize` would trace one more graph, which is not needed
    settings = {"max_new_tokens": 12, "do_sample": False, "num_beams": 1}
    assert torch.equal(fast.generate(**inputs, **settings), model.generate(**inputs, **settings))
    assert_mostly_sateen(fast)


def tokens(name, *texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return tokenizer(list(texts), padding=len(texts) > 1, return_tensors="pt")


def test_minilm_with_padding():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name)
    inputs = tokens(name, "A satin weave in cotton.", "Weft.")
    fast = optimize(model, inputs)
    assert_close(dict(fast(**inputs)), dict(model(**inputs)), rtol=1e-4, atol=1e-4)
    assert_mostly_sateen(fast)


def test_distilgpt2_writes_the_same_text():
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    assert_generates_alike(model, **tokens(name, "The loom was invented"))


def test_t5_translates_alike():
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    inputs = tokens(name, "translate English to German: The cloth is smooth.")
    assert_generates_alike(model, **inputs)


def test_whisper_transcribes_alike():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    extract = transformers.AutoFeatureExtractor.from_pretrained(name)
    tone = torch.sin(torch.arange(16000) * 0.1).numpy()
    inputs = extract(tone, sampling_rate=16000, return_tensors="pt")
    assert_generates_alike(model, **inputs, language="en")
