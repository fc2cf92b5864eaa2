"""`generate` and the model's other methods, through the optimised module."""

import pytest
import torch
import transformers
from torch._dynamo.utils import counters

from sateen.torch import report
from sateen.torch._optimize import OptimizedModel, segment

pytestmark = pytest.mark.usefixtures("inference")

SIZES = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
    "eos_token_id": None,
    "pad_token_id": 0,
}


def llama(device="cpu"):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES)).to(device).eval()


def assert_alike(fast, batch, length, **settings):
    ids = torch.randint(1, 50, (batch, length), device=fast.device)
    mask = torch.ones_like(ids)
    mask[1:, :2] = 0
    results = []
    for model in (fast, fast.model):
        torch.manual_seed(length)
        results.append(model.generate(ids, attention_mask=mask, max_new_tokens=6, **settings))
    assert torch.equal(*(getattr(each, "sequences", each) for each in results))
    assert report(fast).share == 1
    return results[0]


def test_steps_that_are_left_to_pytorch(monkeypatch):
    monkeypatch.setattr(segment, "_ALLOWANCE", 0)
    fast, ids = OptimizedModel(llama()), torch.randint(1, 50, (1, 5))
    results = [each.generate(ids, max_new_tokens=4) for each in (fast, fast.model)]
    assert torch.equal(*results)
    assert report(fast).share == 0


def test_two_graphs_serve_every_prompt_and_position(device):
    fast, before = OptimizedModel(llama(device)), counters["stats"]["unique_graphs"]
    for length, sample in ((5, False), (9, True), (3, False), (140, False)):
        assert_alike(fast, 2, length, do_sample=sample)
    assert counters["stats"]["unique_graphs"] - before == 2
    assert all(step.kernel for step in report(fast).steps)
    assert_alike(fast, 1, 5, num_beams=2)


def test_a_cache_that_is_returned_is_the_callers(device):
    cache = assert_alike(
        OptimizedModel(llama(device)), 1, 5, return_dict_in_generate=True
    ).past_key_values
    assert type(cache) is transformers.DynamicCache


def test_hooks_of_the_optimised_module_see_every_step():
    def prefer_seven(module, _, result):
        assert module is fast
        result.logits[..., 7] += 100

    fast = OptimizedModel(llama())
    fast.register_forward_hook(prefer_seven)
    assert fast.generate(torch.tensor([[1, 2]]), max_new_tokens=3).tolist() == [[1, 2, 7, 7, 7]]
    assert report(fast).share == 1


def test_a_sliding_window():
    model = transformers.MistralForCausalLM(transformers.MistralConfig(sliding_window=64, **SIZES))
    assert_alike(OptimizedModel(model.eval()), 2, 5)


def test_save_pretrained_writes_the_model(tmp_path):
    fast = OptimizedModel(model := llama())
    fast.save_pretrained(tmp_path)
    again = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert again.config.architectures == ["LlamaForCausalLM"]
    torch.testing.assert_close(again.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert fast.resize_token_embeddings(60, mean_resizing=False) is model.model.embed_tokens
    assert model.vocab_size == 60


@pytest.mark.hub
def test_a_pipeline_and_a_sentence_transformer():
    from sentence_transformers import SentenceTransformer

    name, texts = (
        "sentence-transformers/all-MiniLM-L6-v2",
        ["A satin weave.", "Weft and warp in silk."],
    )
    fast = OptimizedModel(model := SentenceTransformer(name, device="cpu").eval())
    torch.testing.assert_close(fast.encode(texts), model.encode(texts))
    assert report(fast).share == 1

    plain = transformers.pipeline("feature-extraction", name, device="cpu")
    fast = OptimizedModel(plain.model)
    ours = transformers.pipeline(
        "feature-extraction", fast, tokenizer=plain.tokenizer, device="cpu"
    )
    torch.testing.assert_close(ours(texts[0]), plain(texts[0]), rtol=1e-4, atol=1e-4)
    assert report(fast).share == 1
