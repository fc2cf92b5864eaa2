"""A pruned model while it is trained, copied, saved and reloaded."""

import copy
import json
import runpy
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from sateen.torch import optimize, restore_sparsity, sparsify

PATTERNS = {"0": "16:2:6", "2": "2:4"}


def dense():
    return nn.Sequential(nn.Linear(20, 24, bias=False), nn.Tanh(), nn.Linear(24, 8, bias=False))


@pytest.fixture
def model():
    model = dense()
    sparsify(model, PATTERNS)
    return model


def step(model, optimizer):
    x = torch.randn(16, 20, device=model[0].weight.device)

    def loss():
        optimizer.zero_grad()
        value = (model(x) - 1).square().mean()
        value.backward()
        return value

    optimizer.step(loss)


def assert_held(model, optimizer=None):
    """Training moves the kept weights and no others."""
    before = copy.deepcopy(list(model.parameters()))
    step(model, optimizer or torch.optim.Muon(model.parameters()))
    for new, old in zip(model.parameters(), before, strict=True):
        assert not old.all()
        assert torch.equal(new != 0, old != 0)
        assert not torch.equal(new, old)
        assert not new.grad[old == 0].any()


def masks(model):
    return {name: each for name, each in model.named_buffers() if ".sparsity." in name}


@pytest.mark.parametrize(
    "make",
    [
        partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.1),
        partial(torch.optim.AdamW, fused=True),
        partial(torch.optim.LBFGS, max_iter=2),
        torch.optim.Muon,
    ],
)
def test_optimiser_with_state_from_before_the_pruning(make, device):
    model = dense().to(device)
    optimizer = make(model.parameters())
    step(model, optimizer)
    sparsify(model, PATTERNS)
    assert_held(model, optimizer)
    assert_held(model, optimizer)


def test_masks_follow_the_model(model, device):
    assert_held(twin := copy.deepcopy(model))
    assert_held(model.to(device))
    twin.load_state_dict({k: v.cpu().clone() for k, v in model.state_dict().items()}, assign=True)
    assert_held(twin)


def test_model_that_was_frozen_when_it_was_pruned():
    model = dense().requires_grad_(False)
    sparsify(model, PATTERNS)
    assert not model[0].weight.requires_grad
    assert_held(model.requires_grad_())


def test_releasing_a_mask(model):
    del model[0].sparsity
    step(model, torch.optim.SGD(model.parameters(), lr=0.1))
    assert model[0].weight.all()
    assert not model[2].weight.all()


def test_state_dict(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    state = safetensors.torch.load_file(tmp_path / "model.safetensors")
    restore_sparsity(fresh := dense(), state)
    sparsify(pruned_otherwise := dense(), {"0": "2:4", "2": "32:2:8"})
    pruned_otherwise.load_state_dict(state)
    for each in (fresh, pruned_otherwise):
        assert_close((each.state_dict(), masks(each)), (state, masks(model)), rtol=0, atol=0)
        assert_held(each)


def test_state_dict_that_does_not_fit(model):
    state, fresh = model.state_dict() | dense().state_dict(), dense()
    before = copy.deepcopy(fresh.state_dict())
    with pytest.raises(ValueError, match="'0' is not 16:2:6"):
        restore_sparsity(fresh, state)
    with pytest.raises(ValueError, match="no patterns"):
        restore_sparsity(fresh, before)
    with pytest.raises(ValueError, match="architecture that was pruned"):
        restore_sparsity(fresh[:1], model.state_dict())
    with pytest.raises(ValueError, match="prefix of an optimised model"):
        restore_sparsity(fresh, model.state_dict(prefix="model."))
    for arguments in ((fresh, "model.pt"), (state,)):
        with pytest.raises(TypeError, match=r"pass a torch\.nn\.Module, and a state dict"):
            restore_sparsity(*arguments)
    assert_close(fresh.state_dict(), before, rtol=0, atol=0)
    with pytest.raises(RuntimeError, match="is not 16:2:6"):
        model.load_state_dict(state)


@pytest.mark.parametrize("architecture", ["GPT2LMHeadModel", "ViTForImageClassification"])
def test_save_pretrained(architecture, tmp_path):
    model_class = getattr(transformers, architecture)
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = model_class(model_class.config_class(vocab_size=50, **sizes))
    sparsify(model, "16:2:5")
    model.save_pretrained(tmp_path)
    assert (
        "16:2:5" in json.loads((tmp_path / "config.json").read_text())["sateen_patterns"].values()
    )

    again, found = model_class.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(found.values())
    with pytest.warns(UserWarning, match="restore_sparsity|training mode") as caught:
        optimize(again.train(), ())
    assert "restore_sparsity" in str(caught[0].message)
    restore_sparsity(again)
    assert_close((again.state_dict(), masks(again)), (model.state_dict(), masks(model)))
    restore_sparsity(headless := transformers.AutoModel.from_pretrained(tmp_path))
    assert_close(masks(headless), masks(model.base_model))


def test_example_recovers_its_accuracy():
    path = Path(__file__).parents[3] / "examples" / "python" / "prune_and_fine_tune.py"
    result = runpy.run_path(str(path))
    assert result["pruned"] < result["dense"] - 0.2
    assert result["fine_tuned"] > result["dense"] - 0.02
    assert result["model"][4].weight.count_nonzero() == 64 * 64 // 4
