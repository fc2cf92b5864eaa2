"""An optimised model in use: other shapes, changed weights, training and gradients."""

import copy
import gc
import subprocess
import sys
import weakref

import pytest
import torch
import transformers
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close

import sateen as st
from sateen.torch import optimize, report

pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def model(device):
    return nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 8)).to(device).eval()


@pytest.fixture
def x(device):
    return torch.randn(3, 16, device=device)


def assert_all_taken(fast, count):
    assert [bool(layer.kernel) for layer in report(fast).layers] == [True] * count


def test_importing_sateen_does_not_import_torch():
    code = "import sys, sateen, sateen.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_bert_with_other_shapes_and_masks(device):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.BertModel(config).to(device).eval()

    def inputs(batch, length):
        ids = torch.randint(50, (batch, length), device=device)
        mask = torch.ones_like(ids)
        mask[-1, -2:] = 0
        return {"input_ids": ids, "attention_mask": mask}

    fast = optimize(model, inputs(2, 7))
    for shape in [(2, 7), (3, 11), (5, 4)]:
        batch = inputs(*shape)
        ours, theirs = fast(**batch), model(**batch)
        assert type(ours) is type(theirs)
        assert_close(dict(ours), dict(theirs))
        assert_all_taken(fast, 7)
        fused = {layer.name: layer.fused for layer in report(fast).layers}
        assert fused["encoder.layer.0.intermediate.dense"] == ("bias", "gelu")
        assert fused["encoder.layer.0.output.dense"] == ("bias", "add")
    assert fast.config is model.config


def test_gpt2_with_its_cache(device):
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(config).to(device).eval()
    ids = torch.randint(50, (1, 6), device=device)
    fast = optimize(model, (ids[:, :5],))
    cache = fast(ids[:, :5]).past_key_values
    assert_close(fast(ids[:, 5:], past_key_values=cache).logits, model(ids).logits[:, 5:])
    assert_all_taken(fast, 5)
    assert "tanh" in report(fast).layers[2].fused
    with pytest.raises(AttributeError, match="original model"):
        fast.get_input_embeddings()


def test_empty_and_single_inputs(model, x):
    fast = optimize(model, (x,))
    for each in (x[:0], x[:1], x[0]):
        assert_close(fast(each), model(each))


def test_original_is_untouched(model, x, monkeypatch):
    before, expected = copy.deepcopy(model.state_dict()), model(x)
    optimize(model, (x,))
    monkeypatch.delattr(st, "linear")
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(model(x), expected)


def test_weights_are_packed_once(lent):
    fast = optimize(nn.Linear(40, 8).eval(), (torch.ones(2, 40),))
    fast(torch.ones(2, 40))
    fast(torch.ones(3, 40))
    assert lent.count((8, 40)) == 1


def test_changes_to_the_model_are_picked_up(model, x):
    fast, layer = optimize(model, (x,)), model[0]
    changes = [
        lambda: layer.weight[3, 5].add_(1),
        lambda: layer.weight.data.mul_(2),
        lambda: layer.weight.data[37].zero_(),
        lambda: layer.weight.data[:, 9].zero_(),
        lambda: layer.bias.data.add_(1),
        lambda: setattr(layer.weight, "data", layer.weight.flip(0)),
        lambda: setattr(layer, "weight", nn.Parameter(-layer.weight)),
        lambda: model.load_state_dict({k: v / 2 for k, v in model.state_dict().items()}),
        lambda: model.__setitem__(1, nn.Tanh().eval()),
        lambda: layer.register_forward_hook(lambda module, args, y: y * 2),
    ]
    for change in changes:
        before = fast(x)
        change()
        assert not torch.allclose(model(x), before)
        assert_close(fast(x), model(x))
        assert_all_taken(fast, 2)


def test_parameters_mapped_at_odd_addresses():
    model, x = nn.Linear(16, 4).eval(), torch.randn(3, 16)
    expected = model(x)
    for parameter in model.parameters():
        file = bytearray(b"\0" + parameter.numpy().tobytes())
        parameter.data = torch.frombuffer(file, dtype=torch.float32, offset=1).view_as(parameter)
    assert_close(optimize(model, (x,))(x), expected)


def test_model_made_in_inference_mode(x):
    with torch.inference_mode():
        model = nn.Linear(16, 4, device=x.device).eval()
        fast = optimize(model, (x,))
        model.weight.mul_(2)
        assert_close(fast(x), model(x))


def test_memory_is_freed_with_the_model(x):
    model = nn.Linear(16, 4, device=x.device).eval()
    fast, weight = optimize(model, (x,)), weakref.ref(model.weight)
    del model, fast
    gc.collect()
    assert weight() is None


def test_copy_has_weights_of_its_own(model, x):
    twin, expected = copy.deepcopy(optimize(model, (x,))), model(x)
    model[0].weight.zero_()
    assert_close(twin(x), expected)


def test_training_mode_runs_in_pytorch_and_says_so_once(x):
    model = nn.Sequential(nn.Linear(16, 4), nn.BatchNorm1d(4)).to(x.device)
    with pytest.warns(UserWarning, match="training mode") as caught:  # noqa: PT031
        fast = optimize(model, (x,))
        assert model[1].num_batches_tracked == 0
        assert torch.equal(fast(x), model(x))
    assert len(caught) == 1
    assert "training mode" in report(fast).layers[0].reason
    assert_close(fast.eval()(x), model(x))
    assert_all_taken(fast, 1)


def test_gradients_come_from_pytorch(model, x):
    fast, weight = optimize(model, (x,)), model[0].weight
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="needs gradients") as caught:
            losses = [each(x).sum() for each in (fast, fast, model)]
        gradients = [torch.autograd.grad(loss, weight) for loss in losses]
    assert len(caught) == 1
    assert_close(gradients[0], gradients[2])


def test_forward_mode_gradients_come_from_pytorch(model, x):
    fast = optimize(model, (x,))
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="forward-mode") as caught:
        ours, theirs = (
            forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))) for f in (fast, model)
        )
    assert sum("Sateen" in str(each.message) for each in caught) == 1
    assert_close(ours, theirs)
    assert_close(torch.func.jvp(fast, (x,), (x,)), tuple(theirs))
    fast(x)
    assert_all_taken(fast, 2)


def test_gradient_of_a_tensor_that_is_no_parameter(model, x):
    gain = torch.ones((), device=x.device, requires_grad=True)
    model.requires_grad_(False).register_forward_hook(lambda module, args, y: y * gain)
    fast = optimize(model, (x,))
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        fast(x).sum().backward()
    assert_close(gain.grad, model(x).sum())


def test_control_flow_on_data(x):
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down = nn.Linear(16, 4), nn.Linear(16, 4)

        def forward(self, x):
            return self.up(x) if x.sum() > 0 else self.down(x)

    model = Branching().to(x.device).eval()
    fast = optimize(model, (x,))
    for each, name in ((x.abs(), "up"), (-x.abs(), "down")):
        assert_close(fast(each), model(each))
        assert [layer.name for layer in report(fast).layers if layer.kernel] == [name]


def test_report_groups_repeated_layers(x):
    model = nn.Sequential(*(nn.Linear(16, 16) for _ in range(3))).to(x.device).eval()
    _, row, total = str(report(optimize(model, (x,)))).splitlines()
    assert row.split()[:2] == ["*", "3"]
    assert total == "3 of 3 layers run in Sateen: 100.0% of the traced multiply-adds"


def test_wrong_arguments():
    with pytest.raises(TypeError, match=r"such as \(x,\)"):
        optimize(nn.Linear(2, 2), torch.ones(2))
    with pytest.raises(TypeError, match="Module"):
        optimize(torch.relu, ())
    with pytest.raises(TypeError, match="what optimize returned"):
        report(nn.Linear(2, 2))
