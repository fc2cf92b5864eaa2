"""`recover`: what it gains, what it holds, and what it leaves after a failure."""

import copy
import itertools

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from sateen.torch import optimize, recover, sparsify
from sateen.torch._pruning.distillation import blocks_of
from sateen.torch._pruning.steering import Steering
from sateen.torch._pruning.training import Phase, Training


def pruned_pair(device="cpu", dtype=torch.float32):
    layers = nn.Linear(32, 64), nn.ReLU(inplace=True), nn.Linear(64, 64), nn.Linear(64, 5)
    teacher = nn.Sequential(*layers).to(device, dtype)
    sparsify(model := copy.deepcopy(teacher), "2:4")
    return model, teacher


def inputs(count):
    mixing = torch.randn(6, 32, generator=torch.Generator().manual_seed(1))
    return list(torch.randn(count, 64, 6) @ mixing)


@torch.no_grad()
def error(model, teacher):
    x = inputs(1)[0].to(teacher[0].weight)
    return float((model(x) - teacher(x)).float().norm())


def assert_unchanged(model, state):
    assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_gains_on_other_data_and_holds_the_masks(device, dtype):
    model, teacher = pruned_pair(device, dtype)
    before, dense = error(model, teacher), copy.deepcopy(teacher.state_dict())
    with torch.no_grad():
        result = recover(model, teacher, inputs(8), steps=200, progress=False)
    assert result.steps == 200
    assert result.loss_after < result.loss_before / 4
    assert error(model, teacher) < before / 2
    assert not any(model[at].weight[~model[at].sparsity.mask].any() for at in (0, 2))
    assert all(x.grad is None and x.dtype == dtype for x in model.parameters())
    assert model.training
    assert teacher.training
    assert_unchanged(teacher, dense)


def test_a_language_model_with_padding_and_an_optimised_module(capsys):
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=32, n_layer=2, n_head=2, initializer_range=0.2
    )
    teacher = transformers.GPT2LMHeadModel(config).eval()
    model = copy.deepcopy(teacher)
    pruned = [x.name for x in sparsify(model, "2:4").layers if x.pattern]
    assert blocks_of(model, pruned) == ["transformer.h.0", "transformer.h.1"]
    ids, mask = torch.randint(50, (4, 12)), (torch.arange(12) < 9).long().expand(4, -1)
    batch = {"input_ids": ids, "attention_mask": mask}
    other_padding = batch | {"input_ids": ids.where(mask == 1, 0)}
    twin, fast = copy.deepcopy(model), optimize(model, batch)

    result = recover(fast, teacher, [batch], steps=30)
    assert "recovering 100%" in capsys.readouterr().err
    assert result.loss_after < result.loss_before / 2
    again = recover(twin, teacher, [other_padding], steps=30, progress=False)
    assert again.loss_after == pytest.approx(result.loss_after, rel=1e-3)
    with torch.no_grad():
        assert_close(fast(**batch).logits, model(**batch).logits, rtol=1e-4, atol=1e-4)


def test_a_limit_on_time_ends_an_endless_stream(monkeypatch):
    monkeypatch.setattr("time.monotonic", itertools.count().__next__)
    endless = (inputs(1)[0] for _ in itertools.count())
    assert 0 < recover(*pruned_pair(), endless, seconds=50, progress=False).steps < 50


def test_an_interrupt_keeps_the_gain():
    def interrupted():
        yield from inputs(100)
        raise KeyboardInterrupt

    model, teacher = pruned_pair()
    before = error(model, teacher)
    with pytest.raises(KeyboardInterrupt):
        recover(model, teacher, interrupted(), steps=200, progress=False)
    assert error(model, teacher) < 0.7 * before
    assert not model[0].weight[~model[0].sparsity.mask].any()


def test_a_loss_that_diverges_or_rises_leaves_the_model():
    model, teacher = pruned_pair()
    state = copy.deepcopy(model.state_dict())
    with pytest.raises(ValueError, match="not finite at step 7"):
        recover(model, teacher, [*inputs(6), torch.full((2, 32), torch.nan)], progress=False)
    with pytest.warns(UserWarning, match="the loss rose"):
        result = recover(model, teacher, inputs(2), steps=3, learning_rate=50, progress=False)
    assert result.loss_after == result.loss_before
    assert_unchanged(model, state)


def test_bad_input_is_named():
    model, teacher = pruned_pair()
    other_head = nn.Sequential(*teacher[:3], nn.Linear(64, 6))
    for arguments, options, kind, message in (
        ((teacher, model, inputs(1)), {}, ValueError, "call sparsify"),
        ((model, model, inputs(1)), {}, ValueError, "shares '0.weight'"),
        ((model, copy.deepcopy(model), inputs(1)), {}, ValueError, "model's pruned weights"),
        ((model, teacher[:2], inputs(1)), {}, ValueError, r"no '2.weight' of shape \[64, 64\]"),
        ((model, other_head, inputs(1)), {}, ValueError, r"the teacher's \[\[64, 6\]\]"),
        ((model, pruned_pair()[1], inputs(1)), {}, ValueError, "weights are unrelated"),
        ((model, "dense", inputs(1)), {}, TypeError, "teacher is a str"),
        ((model, teacher, []), {}, ValueError, "batches is empty"),
        ((model, teacher, inputs(1)[0]), {}, TypeError, "pass a list of batches"),
        ((model, teacher, ["text"]), {}, TypeError, "a batch is a str"),
        ((model, teacher, inputs(1)), {"steps": 0}, ValueError, "steps is 0"),
    ):
        with pytest.raises(kind, match=message):
            recover(*arguments, progress=False, **options)


def reordered_pair():
    teacher = nn.Sequential(nn.Linear(32, 128), nn.GELU(), nn.Linear(128, 32), nn.Linear(32, 5))
    sparsify(model := copy.deepcopy(teacher), "2:4", calibration=inputs(4))
    assert not torch.equal(model[0].bias, teacher[0].bias)
    return model, teacher


def test_gradual_pruning_starts_from_the_teacher_in_spite_of_the_new_order():
    model, teacher = reordered_pair()
    training = Training(model, teacher, ["0", "2"], 0.01, batch := inputs(1)[0])
    pruned = training.score(batch)
    assert training.step(batch, Phase(apart=False, rate=0, dense=1), 1) < pruned / 100
    assert training.score(batch) == pytest.approx(pruned, rel=0.05)


@pytest.mark.parametrize("steps", [100, 300])
def test_a_reordered_mlp_gains_with_either_schedule(steps):
    model, teacher = reordered_pair()
    before = error(model, teacher)
    recover(model, teacher, inputs(8), steps=steps, progress=False)
    assert error(model, teacher) < 0.7 * before
    assert not model[0].weight[~model[0].sparsity.mask].any()


def classifier():
    layers = nn.Conv2d(3, 32, 4, 4), nn.ReLU(), nn.Conv2d(32, 32, 1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32 * 6, 50))


def test_pictures_are_varied_unless_that_is_turned_off(device):
    teacher, pictures, seen = classifier().to(device), torch.randn(6, 3, 8, 12), []
    sparsify(model := copy.deepcopy(teacher), "2:4")
    teacher.register_forward_pre_hook(lambda _, x: seen.append(torch.equal(x[0].cpu(), pictures)))
    recover(model, teacher, [pictures], steps=5, augment=False, progress=False)
    assert all(seen)
    result = recover(model, teacher, [pictures], steps=300, progress=False)
    assert seen.count(False) > 300
    assert result.loss_after < result.loss_before


def test_steering_reaches_classes_that_the_pictures_lack():
    teacher, pictures = classifier(), torch.randn(1, 3, 8, 12).expand(64, -1, -1, -1)
    teacher[-1].weight.data *= 30
    steered = Steering(teacher)(pictures)
    assert len(teacher(steered).argmax(1).unique()) > 3
    assert (steered - pictures).std() < 0.3 * pictures.std()
