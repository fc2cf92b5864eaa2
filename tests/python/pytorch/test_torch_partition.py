"""Models that the engine takes only in part, and those that are easy to get wrong."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

from sateen.torch import optimize, report, sparsify
from torch_engines import Model

pytestmark = pytest.mark.usefixtures("inference")


def test_an_operator_that_the_engine_lacks_is_named_and_timed(device):
    model = Model(lambda m, x: m.b(m.a(x).sort()[0]), a=nn.Linear(8, 8), b=nn.Linear(8, 8)).to(
        device
    )
    fast = optimize(model, (x := torch.randn(3, 8, device=device),))
    assert_close(fast(x), model(x))
    timed = report(fast, timed_on=(x,))
    (step,) = timed.steps
    assert (step.name, step.kernel, step.reason) == ("sort", None, "Sateen lacks sort")
    assert step.microseconds > 0
    assert timed.share == 1


def with_numbers(m, x):
    mask = x.new_zeros(6, 8)
    mask[:2], mask[3, 1:] = 0.1, -torch.inf
    y = m.fc(x) / (torch.tensor(8.0) * 2).sqrt() + mask
    y[y > 0.1] = 1
    return m.fc(y.exp())


def test_numbers_that_tracing_keeps_on_the_cpu_cut_no_graph(device):
    model = Model(with_numbers, fc=nn.Linear(8, 8)).to(device)
    fast = optimize(model, (x := torch.randn(2, 6, 8, device=device),))
    assert_close(fast(x), model(x))
    assert [step.name for step in report(fast).steps if step.reason] == []


def test_an_index_outside_a_table_raises_what_pytorch_raises():
    model = nn.Sequential(nn.Embedding(9, 16), nn.Linear(16, 4)).eval()
    fast = optimize(model, (tokens := torch.arange(9),))
    with pytest.raises(IndexError):
        fast(tokens + 1)
    assert_close(fast(tokens), model(tokens))


def test_an_index_outside_a_table_leaves_the_buffers_usable():
    def body(m, token):
        m.cache.index_copy_(0, m.position, m.fc(m.table(token)))
        m.position.add_(1)
        return m.fc(m.cache).sum(0)

    model = Model(body, table=nn.Embedding(9, 16), fc=nn.Linear(16, 16)).eval()
    model.register_buffer("cache", torch.zeros(8, 16))
    model.register_buffer("position", torch.tensor([0]))
    fast = optimize(model, (token := torch.tensor([1]),))
    for _ in range(3):
        before = {name: x.clone() for name, x in model.named_buffers()}
        with pytest.raises(IndexError):
            fast(token + 50)
        assert_close(dict(model.named_buffers()), before)
        assert fast(token).isfinite().all()


def test_what_never_recurs_is_not_always_prepared(device):
    model, shares = nn.Conv1d(8, 8, 3, device=device).eval(), []
    fast = optimize(model, (x := torch.randn(1, 8, 5, device=device),))
    for call in range(160):
        if call < 143:
            model.weight.neg_()
        assert_close(fast(x), model(x))
        shares.append(report(fast).share)
    assert shares[:64] == [1] * 64
    assert 0 < sum(shares[70:143]) < 8
    assert shares[-1] == 1


def test_roundings_that_the_model_asks_for(device):
    def body(m, x):
        return (m.fc(x).float() + 2**-10).bfloat16().float(), torch.where(m.fc(x) >= 0.7, x, -x)

    model = Model(body, fc=nn.Linear(16, 16, bias=False)).to(device, torch.bfloat16)
    nn.init.eye_(model.fc.weight)
    x = torch.tensor([[1.0], [0.7]]).repeat(1, 16).to(device, torch.bfloat16)
    assert_close(optimize(model, (x,))(x), model(x), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("use", "algorithm"),
    [(lambda y: y > 0, "auto"), (lambda y: y.sqrt(), "auto"), (lambda y: y, "gemm")],
)
def test_a_hole_in_a_mask_stays_exact(use, algorithm, device):
    model = Model(lambda m, x: use(m.conv(x)), conv=nn.Conv2d(64, 64, 3, bias=False)).to(device)
    nn.init.ones_(model.conv.weight)
    x = torch.rand(1, 64, 24, 24, device=device) + 1
    x[..., 5:18, 5:18] = 0
    y = optimize(model, (x,), conv_algorithm=algorithm)(x)
    assert not y[..., 5:16, 5:16].any()
    assert y[..., :5, :].all()


def test_a_hook_for_all_modules_that_comes_and_goes():
    model, x = nn.Sequential(nn.Linear(8, 8)).eval(), torch.randn(3, 8)
    fast = optimize(model, (x,))
    double = nn.modules.module.register_module_forward_hook(
        lambda module, _, y: 2 * y if isinstance(module, nn.Linear) else y
    )
    with double, pytest.warns(UserWarning, match="for all modules"):
        assert_close(fast(x), model(x))
    assert_close(fast(x), model(x))
    assert report(fast).share == 1


def test_a_parameter_may_be_swapped(device):
    model, x = nn.Linear(8, 8, device=device).eval(), torch.randn(3, 8, device=device)
    fast = optimize(model, (x,))
    for _ in range(4):
        fast(x)
    torch.utils.swap_tensors(model.weight, nn.Parameter(torch.randn_like(model.weight)))
    assert_close(fast(x), model(x))


def test_large_weights_at_odd_addresses_are_followed_with_a_warning():
    model, x = nn.Linear(1024, 1100).eval(), torch.randn(3, 1024)
    odd = torch.frombuffer(bytearray(model.weight.nbytes + 2), dtype=torch.float32, offset=2)
    model.weight.data = odd.view(1100, 1024).copy_(model.weight)
    with pytest.warns(UserWarning, match="not aligned"):
        fast = optimize(model, (x,))
    odd[5] = 3
    assert_close(fast(x), model(x))


def test_an_unknown_algorithm_is_refused():
    with pytest.raises(ValueError, match="conv_algorithm is 'fft'"):
        optimize(nn.Linear(2, 2).eval(), (torch.ones(2),), conv_algorithm="fft")


def test_a_constant_row_normalises_to_its_bias(device):
    model = nn.LayerNorm(768, 1e-12, device=device).eval()
    nn.init.ones_(model.bias)
    x = torch.full((3, 768), 987.6, device=device)
    assert torch.equal(optimize(model, (x,))(x), torch.ones_like(x))


@pytest.mark.gpu
def test_tf32_is_used_when_pytorch_would():
    model, x = nn.Conv2d(256, 256, 1, bias=False).cuda().eval(), torch.randn(8, 256, 32, 32).cuda()
    fast, exact = optimize(model, (x,)), F.conv2d(x.double(), model.weight.double())
    for allowed in (True, False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            errors = [float((fast(x) - exact).abs().max()) for _ in range(4)]
        assert all(1e-4 < each < 1e-2 if allowed else each < 2e-5 for each in errors)


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(16, 3)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, 16)) for _ in range(3)
        )

    def forward(self, x):
        choice, result = self.router(x).argmax(-1), torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            if (chosen := choice == number).any():
                result[chosen] = expert(x[chosen])
        return result


def test_layers_in_a_loop_that_breaks_the_graph(device):
    model = Experts().to(device).eval()
    fast = optimize(model, (torch.randn(60, 16, device=device),))
    for x in torch.randn(3, 60, 16, device=device):
        assert_close(fast(x), model(x))
    assert [bool(layer.kernel) for layer in report(fast).layers] == [True] * 7
    assert not any("_compiled_call_impl" in vars(each) for each in model.modules())


def test_the_products_of_grouped_experts_count_against_the_share():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 16}
    config = transformers.MixtralConfig(num_attention_heads=8, num_local_experts=4, **sizes)
    model = transformers.AutoModel.from_config(config, experts_implementation="grouped_mm").eval()
    found = report(optimize(model, {"input_ids": torch.arange(16)[None], "use_cache": False}))
    left = [layer.name for layer in found.layers if layer.kernel is None]
    assert left == [f"layers.0.mlp.experts.{each}_proj" for each in ("gate_up", "down")]
    # For each token: four square layers and the router, against two experts of three layers.
    ours = 4 * 32 * 32 + 32 * 4
    assert found.share == pytest.approx(ours / (ours + 2 * 3 * 32 * 64), rel=0.01)


def test_export_takes_a_dense_model_and_refuses_a_pruned_one():
    model, x = nn.Sequential(nn.Linear(16, 16)).eval(), torch.randn(3, 16)
    fast = optimize(model, (x,))
    assert_close(torch.export.export(fast, (x,)).module()(x), model(x))
    assert_close(torch.compile(fast, backend="eager")(x), model(x))
    sparsify(model, {"0": "2:4"})
    with pytest.raises(ValueError, match=r"sateen\.torch\.build"):
        torch.export.export(fast, (x,))


@pytest.mark.parametrize(
    ("owner", "name", "use"),
    [
        ("torch._C", "_is_cow_tensor", "import sateen.torch"),
        ("torch._C", "_after_autograd_keyset", "import sateen.torch"),
        ("torch.nn.Module", "_compiled_call_impl", "import sateen.torch"),
        ("torch.autograd.forward_ad", "_current_level", "sateen.matmul(*torch.ones(2, 1, 1))"),
    ],
)
def test_a_pytorch_that_lacks_a_private_part_is_named(owner, name, use):
    code = f"import sateen, torch; del {owner}.{name}; {use}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert f"does not work with PyTorch {torch.__version__}" in done.stderr
    assert name in done.stderr.splitlines()[-1]
