"""Pretrained models agree with PyTorch, and nearly all of their arithmetic runs in Sateen."""

import pytest
import skimage.data
import timm
import torch
import transformers
from PIL import Image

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


def assert_steps_ran(fast, attention, norms):
    steps = report(fast).steps
    assert all(step.kernel for step in steps)
    assert [step.name for step in steps].count("attention") == attention
    assert sum("norm" in step.name.lower() for step in steps) == norms


def assert_near(result, expected):
    """Against float32, as a share of its norm: 16 bits have a rounding after every layer."""
    allowed = 1e-4 if result.dtype == torch.float32 else 1e-2
    assert (result.cpu() - expected).norm() <= allowed * expected.norm()


def on(device, model):
    return model.to(device, torch.float16 if device == "cuda" else torch.float32)


def test_deit_small_names_photographs(device):
    model = timm.create_model("deit_small_patch16_224.fb_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photographs = skimage.data.chelsea(), skimage.data.coffee()
    x = torch.stack([prepare(Image.fromarray(each)) for each in photographs])
    expected = model(x)
    x = on(device, x)
    fast = optimize(on(device, model), (x,))
    logits = fast(x)
    assert_near(logits, expected)
    cat, drink = logits.argmax(-1).tolist()
    assert cat in range(281, 286)
    assert drink in (967, 968)  # espresso, cup
    assert_mostly_sateen(fast)
    assert_steps_ran(fast, attention=12, norms=25)


def test_minilm_with_padding(device):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name)
    inputs = tokens(name, "A satin weave in cotton.", "Weft.")
    expected = model(**inputs)
    fast = optimize(on(device, model), inputs.to(device))
    for result, wanted in zip(fast(**inputs).values(), expected.values(), strict=True):
        assert_near(result, wanted)
    assert_mostly_sateen(fast)
    assert_steps_ran(fast, attention=6, norms=13)


def test_smollm2_predicts_the_same_tokens():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    inputs = {**tokens(name, "The loom was invented to weave"), "use_cache": False}
    fast = optimize(model, inputs)
    logits, expected = fast(**inputs).logits, model(**inputs).logits
    assert_near(logits, expected)
    assert torch.equal(logits.argmax(-1), expected.argmax(-1))
    assert_mostly_sateen(fast)
    assert_steps_ran(fast, attention=30, norms=61)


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
