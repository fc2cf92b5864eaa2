"""The named back end, generation, recompilation, masks, tuning and what the report measures."""

import tomllib

import pytest
import torch
import transformers
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from sateen.torch import optimize, report

pytestmark = pytest.mark.usefixtures("inference")


def mlp(device="cpu"):
    model = nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 8))
    return model.to(device).eval(), torch.randn(3, 16, device=device)


def bert():
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    return transformers.BertModel(config).eval()


def operators_of(call):
    with torch.profiler.profile(acc_events=True) as trace:
        call()
    return {event.name for event in trace.events()}


def test_named_back_end(device):
    model, x = mlp(device)
    fast = torch.compile(model, backend="sateen")
    for _ in range(5):
        assert_close(fast(x), model(x))
    assert {"aten::addmm", "aten::gelu"}.isdisjoint(operators_of(lambda: fast(x)))
    model[0].weight.data.mul_(2)
    assert_close(fast(x), model(x))
    with torch.enable_grad(), pytest.warns(UserWarning, match="needs gradients"):
        ours, theirs = (torch.autograd.grad(f(x).sum(), model[0].weight) for f in (fast, model))
    assert_close(ours, theirs)
    torch.compiler.reset()


def test_named_back_end_in_training_mode():
    model, twin = (nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)) for _ in range(2))
    twin.load_state_dict(model.state_dict())
    x = torch.randn(3, 4, 5)
    assert_close(torch.compile(model, backend="sateen")(x), twin(x))
    assert_close(model.state_dict(), twin.state_dict())


def test_named_back_end_refuses_unknown_options():
    model, x = mlp()
    with pytest.raises(RuntimeError, match="one option, 'cuda_graphs'"):
        torch.compile(model, backend="sateen", options={"unroll": 2})(x)


def test_entry_point_needs_no_import(run_python, tmp_path, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    target = project["entry-points"]["torch_dynamo_backends"]["sateen"]
    (metadata := tmp_path / "sateen_entry-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: sateen_entry\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[torch_dynamo_backends]\nsateen = {target}\n")
    code = (
        f"import sys, torch; sys.path.append({str(tmp_path)!r})\n"
        "print(torch.compile(torch.mm, backend='sateen')(torch.ones(1, 2), torch.ones(2, 1)))"
    )
    assert run_python(code) == "tensor([[2.]])"


def test_recompilation_is_bounded():
    model, before = bert(), counters["stats"]["unique_graphs"]
    fast = optimize(model, (torch.ones(2, 7, dtype=torch.long),) * 2)
    for batch in (2, 3, 1, 5, 8):
        for length in (7, 9, 16, 33):
            ids, mask = torch.randint(50, (batch, length)), torch.ones(batch, length).long()
            assert_close(fast(ids, mask)[0], model(ids, mask)[0])
            assert report(fast).share == 1
    assert counters["stats"]["unique_graphs"] - before <= 5


def test_bert_without_a_mask_builds_none():
    model, ids = bert(), torch.randint(50, (2, 7))
    fast = optimize(model, (ids,))
    assert_close(fast(ids)[0], model(ids)[0])
    assert {"aten::ge", "aten::where"}.isdisjoint(operators_of(lambda: fast(ids)))


@pytest.mark.parametrize("offset", [0, -2])
def test_a_mask_that_hides_something_is_kept(offset):
    class Attention(nn.Module):
        def forward(self, x):
            mask = torch.arange(5) + offset >= 0
            if offset == 0:
                mask[:2].fill_(False)
            return nn.functional.scaled_dot_product_attention(x, x, x, attn_mask=mask[None])

    model, x = Attention().eval(), torch.randn(1, 2, 5, 8)
    assert_close(optimize(model, (x,))(x), model(x))


def test_generate_with_a_cache_and_tied_weights(device):
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=32, n_layer=1, n_head=2, initializer_range=0.5, eos_token_id=None
    )
    model = transformers.GPT2LMHeadModel(config).to(device).eval()
    ids = torch.randint(50, (2, 5), device=device)
    settings = {"attention_mask": torch.ones_like(ids), "max_new_tokens": 6, "pad_token_id": 0}
    fast = optimize(model, (ids,))
    for _ in range(2):
        for _ in range(4):
            assert torch.equal(fast.generate(ids, **settings), model.generate(ids, **settings))
        model.transformer.wte.weight.copy_(model.transformer.wte.weight.flip(0))
    described = report(fast)
    assert described.share == 1
    assert "lm_head" in [layer.name for layer in described.layers if layer.kernel]
    assert "forward" not in vars(model)


def test_share_of_the_arithmetic():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.ours, self.theirs = nn.ConvTranspose1d(4, 6, 3, 2), nn.Linear(6, 5).double()

        def forward(self, x):
            return self.theirs(self.ours(x).mT.double())

    model = Mixed().eval()
    fast = optimize(model, (torch.randn(2, 4, 3),))
    for x in (torch.randn(2, 4, 3), torch.randn(3, 4, 9), torch.randn(5, 4, 20)):
        fast(x)
        with FlopCounterMode(display=False) as counter:
            model(x)
        ours = sum(counter.get_flop_counts()["Mixed.ours"].values())
        assert report(fast).share == pytest.approx(ours / counter.get_total_flops())
    assert "float64" in str(report(fast))


def test_times_are_measured_on_request(device):
    model, x = mlp(device)
    fast = optimize(model, (x,))
    timed = report(fast, timed_on=(x,))
    assert [layer.microseconds > 0 for layer in timed.layers] == [True] * 2
    assert "total us" in str(timed)
    assert [layer.microseconds for layer in report(fast).layers] == [None] * 2


def test_tuning_shows_its_progress(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    model, x = mlp()
    fast = optimize(model, (x,), tune=True)
    assert "2/2" in capsys.readouterr().err
    assert [layer.tuned for layer in report(fast).layers] == [True] * 2
    assert_close(fast(x), model(x))
