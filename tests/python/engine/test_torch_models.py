"""Real architectures are taken whole: tiny ones with random weights, and pretrained ones."""

import pytest
import timm
import torch
import torchvision
import transformers as hf
from torch.export import Dim

from sateen.torch import build
from torch_engines import assert_agrees, checked

TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT_MODELS = {
    "bert": lambda: hf.BertModel(hf.BertConfig(**TEXT, intermediate_size=64)),
    "gpt2": lambda: hf.GPT2LMHeadModel(
        hf.GPT2Config(**TEXT, use_cache=False, bos_token_id=0, eos_token_id=0)
    ),
    "llama": lambda: hf.LlamaForCausalLM(
        hf.LlamaConfig(**TEXT, intermediate_size=64, num_key_value_heads=1, use_cache=False)
    ),
    "t5": lambda: hf.T5EncoderModel(hf.T5Config(**TEXT, d_kv=16, d_ff=64)),
}
VISION_MODELS = {
    "resnet": lambda: timm.create_model("test_resnet"),
    "efficientnet": lambda: timm.create_model("test_efficientnet"),
    "deit": lambda: timm.create_model("deit_tiny_distilled_patch16_224", img_size=32, depth=1),
    "swin": lambda: torchvision.models.SwinTransformer([4, 4], 8, [2], [2], [3, 3]),
}


def text(batch, tokens, device):
    mask = torch.ones(batch, tokens, dtype=torch.int64)
    mask[0, tokens // 2 + 1 :] = 0
    return {
        "input_ids": torch.randint(64, mask.shape).to(device),
        "attention_mask": mask.to(device),
    }


def any_text():
    axes = {0: Dim("batch"), 1: Dim("tokens", max=128)}
    return {"input_ids": axes, "attention_mask": axes}


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "cpu") for name in TEXT_MODELS),
        pytest.param("llama", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_text_models_at_any_size(name, device):
    model = TEXT_MODELS[name]().to(device).eval()
    engine = build(model, text(2, 7, device), dynamic_shapes=any_text())
    assert engine.outputs[0] in ("last_hidden_state", "logits")
    for batch, tokens in (3, 20), (1, 1):
        assert_agrees(engine, model, **text(batch, tokens, device))


@pytest.mark.parametrize(
    ("name", "device"),
    [
        *((name, "cpu") for name in VISION_MODELS),
        pytest.param("deit", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_vision_models(name, device):
    model = VISION_MODELS[name]().to(device).eval()
    for each in model.modules():
        if isinstance(each, torch.nn.BatchNorm2d):  # some start at zero, which hides their block
            each.weight.data.uniform_(0.5, 1.5)
    checked(model, torch.randn(2, 3, 32, 32, device=device))


def test_whisper_encoder():
    sizes = {"d_model": 24, "encoder_layers": 1, "encoder_ffn_dim": 32, "max_source_positions": 10}
    model = hf.models.whisper.modeling_whisper.WhisperEncoder(hf.WhisperConfig(**sizes))
    checked(model.eval(), torch.randn(2, 80, 20))


def test_recurrent_layers_are_unrolled():
    checked(torch.nn.LSTM(4, 4).eval(), torch.randn(2, 3, 4))


def test_a_model_that_returns_its_cache_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match="pass use_cache=False"):
        build(TEXT_MODELS["gpt2"]().eval(), text(1, 3, "cpu") | {"use_cache": True})


@pytest.mark.hub
def test_pretrained_sentence_encoder(device):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = hf.AutoModel.from_pretrained(name).to(device)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    sentences = ["A cat sleeps.", "Satin is woven with long floats, and so it shines."]
    inputs = tokenizer(sentences, padding=True, return_tensors="pt").to(device)
    assert_agrees(build(model, inputs), model, **inputs)
