"""`sparsify`: which layers it takes, what it does to them, and what it refuses."""

import copy
import itertools
import pickle
import threading

import pytest
import torch
import transformers
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import sateen as st
from sateen.torch import PruningReport, sparsify
from sateen.torch._pruning.saliency import _choose, prune_by_saliency
from sateen.torch._pruning.selection import block_shape


def mlp(*widths):
    layers = [nn.Linear(k, n) for k, n in itertools.pairwise(widths)]
    return nn.Sequential(*(each for layer in layers for each in (layer, nn.Tanh())))


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=32, n_layer=2, n_head=2)
    return transformers.GPT2LMHeadModel(config).eval()


def correlated(tokens, width):
    mixing = torch.randn(6, width, generator=torch.Generator().manual_seed(1))
    return torch.randn(tokens, 6) @ mixing + 0.3 * torch.randn(tokens, width)


def patterns(report):
    return {layer.name: layer.pattern for layer in report.layers if layer.pattern}


@pytest.mark.parametrize("pattern", ["2:4", "16:2:5", "32:2:8", "16:2:200"])
@pytest.mark.parametrize(("k", "n"), [(150, 37), (1, 1), (3, 20)])
def test_any_shape_gets_the_pattern_and_a_true_error(pattern, k, n):
    dense, x = nn.Linear(k, n, bias=False).requires_grad_(False), correlated(400, k)
    plain, calibrated = copy.deepcopy(dense), copy.deepcopy(dense)
    sparsify(plain, pattern)
    (layer,) = sparsify(calibrated, pattern, calibration=x.split(150)).layers

    assert torch.equal(plain.weight, st.sparse.prune(dense.weight, pattern).to_dense())
    assert torch.equal(
        st.sparse.from_dense(calibrated.weight, pattern).mask(), calibrated.weight != 0
    )
    ours, theirs = (float((m(x) - dense(x)).norm() / dense(x).norm()) for m in (calibrated, plain))
    assert layer.calibrated
    assert layer.error == pytest.approx(ours, abs=1e-4)
    assert k < 4 or ours < theirs


@pytest.mark.parametrize("pattern", ["2:4", "16:2:7"])
def test_sweep_equals_optimal_brain_surgeon_applied_column_by_column(pattern):
    (v, m), x, weight = block_shape(pattern), correlated(500, 141), torch.randn(20, 141)
    hessian = (x.T @ x).double()
    damped = hessian + 0.05 * hessian.diag().mean() * torch.eye(141)
    inverses = [damped[j:, j:].inverse()[0] for j in range(141)]
    expected = weight.double()
    for j, inverse in enumerate(inverses):
        if j % m == 0:
            pivots = torch.stack([each[0] for each in inverses[j : j + m]])
            kept = _choose((expected[:, j : j + m] ** 2 / pivots).T, v)
        expected[:, j:] -= (expected[:, j] * ~kept[j % m])[:, None] * inverse / inverse[0]
    ours = prune_by_saliency(weight, hessian.float(), v, m, 0.05)
    assert_close(ours, expected.float(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_layer_is_calibrated_on_the_pruned_ones_before_it(device, dtype):
    model, x = mlp(24, 40, 16).to(device, dtype), correlated(200, 24).to(device, dtype)
    by_hand, calls = copy.deepcopy(model), []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    sparsify(model, {"2": "16:2:6", "0": "2:4"}, calibration=[(each,) for each in x.split(100)])
    sparsify(by_hand[0], "2:4", calibration=x.split(100))
    sparsify(by_hand[2], "16:2:6", calibration=[by_hand[:2](each) for each in x.split(100)])
    assert_close(model.state_dict(), by_hand.state_dict())
    assert len(calls) == 2
    assert model.training


def test_dead_inputs_go_first():
    layer, x = nn.Linear(16, 8), torch.randn(100, 16)
    x[:, ::2] = 0
    (result,) = sparsify(layer, "2:4", calibration=[x], damping=1e-12).layers
    assert not layer.weight[:, ::2].any()
    assert result.error < 1e-5


def test_weights_of_faint_inputs_stay_small():
    layer, x = nn.Linear(16, 8), torch.randn(100, 1) * torch.tensor([1, 1, 1e-3, 1e-3] * 4)
    largest = layer.weight.abs().max()
    sparsify(layer, "2:4", calibration=[x])
    assert layer.weight[:, x[0].abs() < x[0].abs().max()].abs().max() < 1.1 * largest


def test_singular_hessians():
    x = torch.randn(1, 16)
    assert sparsify(nn.Linear(16, 8), "2:4", calibration=[x], damping=1e-12).layers[0].error < 1
    assert sparsify(nn.Linear(16, 8), "2:4", calibration=[0 * x]).layers[0].error == 0


def test_padding_does_not_count():
    model, ids = gpt2(), torch.randint(50, (4, 30))
    other, mask = copy.deepcopy(model), (torch.arange(30) < 20).expand(4, 30)
    ours = sparsify(model, "2:4", calibration=[{"input_ids": ids, "attention_mask": mask}])
    theirs = sparsify(other, "2:4", calibration=[ids[:, :20]])
    assert ours.layers[0].error == pytest.approx(theirs.layers[0].error, rel=1e-3)


def test_batches_that_branch_and_a_layer_that_none_reaches():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down, self.idle, self.both = (nn.Linear(8, 8) for _ in range(4))

        def forward(self, x):
            return self.both(self.up(x) if x.sum() > 0 else self.down(x))

    x = torch.rand(30, 8)
    with pytest.warns(UserWarning, match="such as 'idle'"):
        report = sparsify(Branching(), {"*": "2:4", "both": "2:4"}, calibration=[x, -x])
    assert [(each.name, each.calibrated) for each in report.layers] == [
        ("up", True),
        ("down", True),
        ("both", True),
        ("idle", False),
    ]


def test_embeddings_and_head_are_left_alone():
    model = gpt2()
    embedding = model.transformer.wte.weight.clone()
    report = sparsify(model, "16:2:8", calibration=[torch.randint(50, (2, 9))])
    assert len(patterns(report)) == 8
    assert torch.equal(model.transformer.wte.weight, embedding)
    st.sparse.from_dense(model.transformer.h[0].mlp.c_fc.weight.detach().T, "16:2:8")
    assert "tied" in str(report).splitlines()[-2]
    assert len(patterns(sparsify(gpt2().transformer, "2:4"))) == 8
    assert patterns(sparsify(mlp(8, 16, 4), "2:4")) == {"0": "2:4"}


def test_the_last_matching_entry_decides():
    report = sparsify(gpt2(), {"*.mlp.*": "16:2:8", "*.1.*": None, "*.1.attn.c_proj": "2:4"})
    assert patterns(report) == {
        "transformer.h.0.mlp.c_fc": "16:2:8",
        "transformer.h.0.mlp.c_proj": "16:2:8",
        "transformer.h.1.attn.c_proj": "2:4",
    }


@pytest.mark.parametrize(
    ("pattern", "keywords", "error", "message"),
    [
        ("3:4", {}, ValueError, 'sparsify: the pattern is "3:4"'),
        (4, {}, TypeError, "such as '2:4'"),
        ({}, {}, ValueError, "no layer has a pattern"),
        ({"*": "2:4", "h.0.mlp.c_fc": "2:4"}, {}, ValueError, "'transformer.h.0.mlp.c_fc'"),
        ({"lm_head": "2:4"}, {}, ValueError, "tied"),
        ("2:4", {"damping": 0}, ValueError, "positive"),
        ("2:4", {"progress": True}, TypeError, "pass a function"),
        ("2:4", {"calibration": []}, ValueError, "empty"),
        ("2:4", {"calibration": torch.ones(2, 3)}, TypeError, "list of batches"),
        ("2:4", {"calibration": ["text"]}, TypeError, "batch is a str"),
        ("2:4", {"calibration": [torch.tensor([[1]]), torch.tensor([[99]])]}, IndexError, "batch"),
    ],
)
def test_bad_arguments(pattern, keywords, error, message):
    with pytest.raises(error, match=message):
        sparsify(gpt2(), pattern, **keywords)


def interrupt(layer, done, total):
    if done == total:
        raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("bias", "progress", "error"),
    [(torch.nan, None, ValueError), (0, interrupt, KeyboardInterrupt)],
)
def test_failure_part_way_leaves_nothing_behind(bias, progress, error):
    model, threads = mlp(8, 8, 8, 8), threading.active_count()
    nn.init.constant_(model[2].bias, bias)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(error):
        sparsify(model, "2:4", calibration=torch.randn(20, 8).split(5), progress=progress)
    assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)
    assert all(each.training and not each._forward_pre_hooks for each in model.modules())
    assert threading.active_count() == threads


def test_too_few_tokens_are_warned_of_with_the_number_needed():
    with pytest.warns(UserWarning, match="'0' saw 1 tokens, and needs at least 16, better 64"):
        sparsify(mlp(16, 8), "2:4", calibration=[torch.randn(1, 16)])


def test_a_layer_under_pytorchs_own_pruning_is_refused_with_the_remedy():
    model = mlp(16, 8)
    prune.l1_unstructured(model[0], "weight", 0.3)
    with pytest.raises(ValueError, match=r"remove\(layer, 'weight'\)"):
        sparsify(model, "2:4")
    prune.remove(model[0], "weight")
    assert patterns(sparsify(model, "2:4")) == {"0": "2:4"}


def test_a_weight_that_is_a_tensor_subclass_is_refused():
    model = mlp(16, 8)
    model[0].weight = nn.Parameter(TwoTensor(torch.ones(8, 16), torch.ones(8, 16)))
    with pytest.raises(ValueError, match="held as TwoTensor"):
        sparsify(model, "2:4")


def test_pickles_find_the_report_by_its_released_name():
    assert pickle.loads(b"csateen.torch._pruning_report\nPruningReport\n.") is PruningReport
