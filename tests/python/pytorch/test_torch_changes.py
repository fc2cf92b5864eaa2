"""Optimised models whose weights change, and whose results must last."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

from sateen.torch import _private as private
from sateen.torch import optimize, report, sparsify
from sateen.torch._optimize import weights

pytestmark = pytest.mark.usefixtures("inference")


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(32), nn.RMSNorm(32)
        self.q, self.k, self.v, self.out, self.gate, self.up = (nn.Linear(32, 32) for _ in range(6))
        self.gamma, self.gain = nn.Parameter(torch.randn(32)), nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        y = self.first(x)
        heads = (f(y).unflatten(-1, (2, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        x = x + self.gamma * self.out(y)
        y = self.second(x)
        return F.silu(self.gate(y)) * self.up(y) + x


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.inner, self.head = (nn.Linear(32, 32) for _ in range(3))
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, x):
        hidden = self.blocks(self.embed(x))
        return self.head(self.inner(hidden) * self.blocks[0].gain)


class Function(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.a, self.b, self.c = (nn.Linear(16, 16) for _ in range(3))

    def forward(self, *inputs):
        return self.body(self, *inputs)


def _warm_compiled(model, x):
    """In PyTorch 2.11, its guards do not look at a parameter again."""
    torch.compiler.reset()
    compiled = torch.compile(model, backend="sateen")
    for _ in range(2):
        compiled(x)
    return compiled


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return Encoder().eval()


def test_results_outlive_calls_of_other_sizes(encoder):
    inputs = [torch.randn(2, tokens, 32) for tokens in (20, 20, 300, 300, 300, 5, 5, 300, 20)]
    fast = optimize(encoder, (inputs[0],))
    for x, result in zip(inputs, list(map(fast, inputs)), strict=True):
        torch.testing.assert_close(result, encoder(x))


def test_every_parameter_may_change_or_move(encoder):
    x = torch.randn(1, 20, 32)
    fast = optimize(encoder, (x,))
    for parameter in encoder.parameters():
        parameter.data = parameter * 0.9
        torch.testing.assert_close(fast(x), encoder(x))
        parameter.data.add_(0.01)
        torch.testing.assert_close(fast(x), encoder(x))


@pytest.mark.parametrize(
    "view", [lambda w: w.mT, lambda w: w[..., :1, :1]], ids=["strides", "shape"]
)
def test_a_filter_may_become_another_view_of_its_memory(view):
    model, x = nn.Sequential(nn.Conv2d(8, 8, 3)).eval(), torch.randn(1, 8, 6, 6)
    fast = _warm_compiled(model, x)
    model[0].weight.data = view(model[0].weight.data)
    torch.testing.assert_close(fast(x), model(x))


def test_an_operand_may_become_another_view_of_its_memory():
    model, x = Function(lambda m, x: m.c(m.b(m.a(x)) + m.table)).eval(), torch.randn(16, 16)
    model.table = nn.Parameter(torch.randn(16, 16))
    fast = _warm_compiled(model, x)
    model.table.data = model.table.data.T
    torch.testing.assert_close(fast(x), model(x))


def test_a_norm_may_change_its_type():
    model, tokens = nn.Sequential(nn.Embedding(9, 16), nn.LayerNorm(16)).eval(), torch.arange(9)
    fast = _warm_compiled(model, tokens)
    model.bfloat16()
    torch.testing.assert_close(fast(tokens), model(tokens))


def test_a_norm_refuses_a_weight_that_has_shrunk():
    model, x = nn.Sequential(nn.LayerNorm(16)).eval(), torch.randn(3, 16)
    fast = _warm_compiled(model, x)
    model[0].weight.data = torch.ones(8)
    if torch._dynamo.config.use_recursive_dict_tags_for_guards:
        refused = pytest.raises(ValueError, match=r"weight must have shape \[16\]")
    else:  # the guards notice, and PyTorch's own check fails as it traces again
        refused = pytest.raises(RuntimeError, match=r"weight of shape .*\[8\].* = \[16\]")
    with refused:
        fast(x)


def test_a_call_that_fails_midway_leaves_nothing_behind(encoder):
    sparsify(encoder, {"blocks.1.out": "2:4", "blocks.1.gate": "2:4"})
    x, weight = torch.randn(1, 20, 32), encoder.blocks[1].out.weight
    fast, pruned = optimize(encoder, (x,)), weight.clone()
    fast(x)
    weight.fill_(1)
    with pytest.raises(ValueError, match="lost that pattern"):
        fast(x)
    weight.copy_(pruned)
    for x in torch.randn(3, 1, 20, 32):
        torch.testing.assert_close(fast(x), encoder(x))


@pytest.mark.parametrize(
    "body",
    [
        lambda m, x: m.c(m.b(y := m.a(x)) + y),
        lambda m, x: m.c(m.b(x.cos()) + m.a(x).relu().mT),
        lambda m, x: m.c(m.b(x.cos()) + (y := m.a(x).relu()) * y.mT),
        lambda m, x: m.c(F.linear(x.cos(), y := m.a(x)) + y),
        lambda m, x: (m.c(m.b(y := m.a(x))), y[1:]),
        lambda m, x: m.c(m.b(m.a(x).mT.reshape(4, 4, 16))),
    ],
    ids=["x", "view", "both", "weight", "escaping view", "copying reshape"],
)
def test_a_buffer_is_not_overwritten_while_it_is_needed(body):
    model, inputs = Function(body).eval(), torch.randn(3, 16, 16)
    fast = optimize(model, (inputs[0],))
    for x, result in zip(inputs, list(map(fast, inputs)), strict=True):
        torch.testing.assert_close(result, model(x))


def test_one_element_of_a_buffer_is_read_in_every_call():
    model = Function(lambda m, x: m.c(m.b(y := m.a(x)) * y[0, 0])).eval()
    fast = optimize(model, (torch.randn(16, 16),))
    for x in torch.randn(3, 16, 16):
        torch.testing.assert_close(fast(x), model(x))


def test_a_queued_call_keeps_its_operands_when_a_later_weight_has_changed():
    def body(m, x):
        return F.layer_norm(m.c(m.b(m.b(x).relu()) * m.a(x).relu()[:1]), (16,))

    model = Function(body).eval()
    fast = optimize(model, (torch.randn(16, 16),))
    for x in torch.randn(4, 16, 16):
        fast(x)
        model.c.weight.mul_(0.9)
        torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("x", [torch.randn(16, 5).T, torch.randn(0, 16), torch.full((3, 16), 0.1)])
def test_norm_of_an_unusual_input(x):
    model = nn.LayerNorm(16, 1e-12).eval()
    torch.testing.assert_close(optimize(model, (x,))(x), model(x))


class Tied(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.encode, self.decode, self.tied = nn.Linear(256, 512), nn.Linear(512, 256), tied

    def forward(self, x):
        hidden = self.encode(x).relu()
        return F.linear(hidden, self.encode.weight.t()) if self.tied else self.decode(hidden)


@pytest.mark.parametrize("tied", [True, False])
def test_eight_threads_move_and_repack_nothing(tied, device, lent):
    model, inputs = Tied(tied).to(device).eval(), torch.randn(8, 4, 256, device=device)
    expected = [model(x) for x in inputs]
    addresses = [each.data_ptr() for each in model.parameters()]
    fast = optimize(model, (inputs[0],))
    lent.clear()

    @torch.no_grad()
    def worst_error(thread):
        x = inputs[thread].clone()
        return float(torch.stack([(fast(x) - expected[thread]).abs() for _ in range(300)]).max())

    with ThreadPoolExecutor(8) as pool:
        assert all(error < 1e-4 for error in pool.map(worst_error, range(8)))
    assert [each.data_ptr() for each in model.parameters()] == addresses
    assert lent == []


def test_a_read_that_takes_the_mark_off_repacks_nothing(encoder, lent):
    x = torch.randn(1, 20, 32)
    fast = optimize(encoder, (x,))
    lent.clear()
    for parameter in encoder.parameters():
        parameter.data_ptr()
    torch.testing.assert_close(fast(x), encoder(x))
    assert lent == []


@pytest.mark.parametrize("kind", ["mapped", "one buffer"])
def test_any_one_element_of_shared_memory_may_change(kind, device, tmp_path):
    model = nn.Sequential(nn.Conv1d(8, 64, 3), nn.BatchNorm1d(64), nn.Flatten(), nn.Linear(64, 64))
    model, x = model.to(device).eval(), torch.randn(2, 8, 3, device=device)
    if kind == "mapped":
        safetensors.torch.save_file(model.state_dict(), tmp_path / "weights")
        model.load_state_dict(
            safetensors.torch.load_file(tmp_path / "weights", device), assign=True
        )
    else:
        nn.utils.vector_to_parameters(
            nn.utils.parameters_to_vector(model.parameters()), model.parameters()
        )
    fast = optimize(model, (x,))
    for parameter in model.parameters():
        parameter.data.view(-1)[37].add_(5)
        torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
        assert report(fast).share == 1


def test_a_buffer_that_keeps_changing_is_read_in_place(device, lent):
    model = Function(lambda m, x: m.a(x) * m.gain).to(device).eval()
    model.register_buffer("gain", torch.ones(16, device=device))
    fast = optimize(model, (x := torch.randn(3, 16, device=device),))
    for _ in range(10):
        model.gain.add_(0.25)
        torch.testing.assert_close(fast(x), model(x))
    assert lent.count((16,)) <= 5


def test_a_buffer_that_one_call_writes_is_seen_by_another(device):
    def body(m, x, writes):
        return m.total.add_(m.a(x).sum(0)) if writes else m.a(x) * m.total

    model, x = Function(body).to(device).eval(), torch.randn(3, 16, device=device)
    model.register_buffer("total", torch.ones(16, device=device))
    fast = optimize(model, (x, False))
    for turn in range(1, 4):
        assert fast(x, True) is model.total
        torch.testing.assert_close(model.total, 1 + turn * model.a(x).sum(0))
        torch.testing.assert_close(fast(x, False), model(x, False))


@pytest.mark.parametrize("glances", [True, False])
def test_changes_that_leave_a_parameter_the_same_object(glances, device, monkeypatch):
    assert weights.snapshots_work()
    monkeypatch.setattr(weights, "snapshots_work", lambda: glances)
    model, x = nn.Conv2d(8, 8, 3).to(device).eval(), torch.randn(1, 8, 6, 6, device=device)
    fast, weight, first = optimize(model, (x,)), model.weight, model.weight.data
    changes = [
        lambda: setattr(weight, "data", -weight),
        lambda: setattr(weight, "data", first),
        lambda: setattr(weight, "data", weight.data.mT),
        lambda: (weight.data.mul_(2), optimize(model, (x,))),
        lambda: weight.share_memory_().add_(1),
        lambda: model.bias.data.fill_(3),
    ]
    for change in changes:
        for _ in range(3):
            fast(x)
        change()
        torch.testing.assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)


def test_a_weight_that_pytorch_copies_instead_of_marking_is_read_in_place(device, monkeypatch):
    monkeypatch.setattr(private, "_lazy_clone", torch.clone)
    weight = torch.randn(8, 8, device=device)
    assert weights.Weights([weight], set(), set(), set(), id).lent[0].live


@pytest.fixture
def mock_graph(monkeypatch):
    """A capture on the CPU, which like those of PyTorch 2.16 refuses marked storages."""

    class Graph:
        def capture_begin(self, read):
            assert not private.is_marked(read)

        def capture_end(self):
            pass

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(private, "captures_refuse_marks", lambda: True)
    monkeypatch.setattr(weights, "_CAPTURED_DEVICES", ("cpu",))
    weights._watch_captures.cache_clear()
    yield Graph()
    weights._watch_captures.cache_clear()


@pytest.mark.parametrize("written", ["never", "before", "after"])
def test_marks_come_off_for_a_capture_and_hide_no_write(written, mock_graph):
    model = nn.Conv2d(8, 8, 3, bias=False).eval()
    fast, weight = optimize(model, (torch.randn(1, 8, 6, 6),)), model.weight
    (use,) = fast.backend.log.uses.values()
    ((binding, _),) = use.outcomes.values()
    held = binding.weights
    assert held.are_current([weight], capturing=False)
    assert private.is_marked(weight)
    if written == "before":
        weight.data.add_(1)
    mock_graph.capture_begin(weight)
    assert held.are_current([weight], capturing=True) == (written != "before")
    mock_graph.capture_end()
    if written == "after":
        weight.data.add_(1)
    assert not held.are_current([weight], capturing=True)
    assert held.are_current([weight], capturing=False) == (written == "never")
    assert private.is_marked(weight)


@pytest.mark.gpu
def test_the_original_model_can_still_be_captured(encoder):
    model, x, graph = encoder.cuda(), torch.randn(1, 20, 32).cuda(), torch.cuda.CUDAGraph()
    expected, fast = model(x), optimize(model, (x,))
    with torch.cuda.graph(graph):
        captured = model(x)
    graph.replay()
    torch.testing.assert_close(captured, expected)
    torch.testing.assert_close(fast(x), expected, rtol=1e-4, atol=1e-4)
