"""Repeated calls: CUDA graphs, and runs that start before torch.compile has checked its guards."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.testing import assert_close

from sateen.torch import optimize, report, sparsify
from sateen.torch._optimize import binding, head_start

CALLS = 4


@pytest.fixture(autouse=True)
def _head_start_on_the_cpu_too(monkeypatch):
    monkeypatch.setattr(head_start, "_DEVICES", ("cpu", "cuda"))


pytestmark = pytest.mark.usefixtures("inference")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(16, 16), function

    def forward(self, x):
        return self.function(self.layer(x), x)


def network(device):
    layers = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(128, 4)
    return nn.Sequential(*layers).to(device).eval(), torch.randn(2, 8, 6, 6, device=device)


def settles_to_replay(fast, model, *args, **kwargs):
    """Whether the call comes to be replayed, on a GPU. Every result on the way must be right."""
    for _ in range(CALLS):
        assert_close(fast(*args, **kwargs), model(*args, **kwargs), rtol=1e-4, atol=1e-4)
    return (report(fast).replays > 0) == args[0].is_cuda


def test_results_are_not_overwritten(device):
    model, x = network(device)
    fast = optimize(model, (x,))
    with torch.inference_mode():
        assert settles_to_replay(fast, model, x)
    assert settles_to_replay(fast, model, x)
    inputs = [torch.randn_like(x) for _ in range(3)]
    assert_close([fast(each) for each in inputs], [model(each) for each in inputs])


def test_changed_and_moved_weights_are_picked_up(device):
    model, x = network(device)
    fast, (conv, norm, *_, linear) = optimize(model, (x,)), model
    changes = [
        lambda: conv.weight.mul_(2),
        lambda: conv.weight.data[3].neg_(),
        lambda: norm.running_mean.data.add_(1),
        lambda: linear.weight.data.mul_(2),
        lambda: setattr(linear.bias, "data", linear.bias + 1),
        lambda: setattr(linear, "weight", nn.Parameter(-linear.weight)),
        lambda: setattr(conv, "weight", nn.Parameter(-conv.weight)),
    ]
    assert settles_to_replay(fast, model, x)
    for change in changes:
        change()
        assert settles_to_replay(fast, model, x)


def test_a_weight_that_becomes_another_view_of_its_memory_is_followed(device):
    """Unlike those of `optimize`, the back end's guards do not look at a parameter again."""
    model, x = nn.Sequential(nn.Linear(16, 16)).to(device).eval(), torch.randn(3, 16, device=device)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="sateen")
    for _ in range(2):
        for _ in range(CALLS):
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        model[0].weight.data = model[0].weight.data.T


def test_layers_pruned_later_run_sparse(device):
    model = nn.Sequential(nn.Linear(64, 64)).to(device).half().eval()
    model[0].weight.copy_(torch.randint(-3, 4, (64, 64)))
    x = torch.ones(8, 64, device=device).half()
    model[0].bias.zero_()
    fast = optimize(model, (x,))
    assert settles_to_replay(fast, model, x)
    sparsify(model, {"0": "2:4"})
    assert settles_to_replay(fast, model, x)
    layer = report(fast).layers[0]
    assert layer.pattern == "2:4" or "faster than 2:4" in layer.fused


def test_threads_share_a_graph(device):
    model, x = network(device)
    fast, inputs = optimize(model, (x,)), [torch.randn_like(x) for _ in range(40)]
    assert settles_to_replay(fast, model, x)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(torch.no_grad()(lambda each: fast(each)), inputs))
    assert_close(results, [model(each) for each in inputs])


def test_bert_with_changing_masks(device):
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=32, num_hidden_layers=1, num_attention_heads=2
    )
    model = transformers.BertModel(config).to(device).eval()
    ids = torch.randint(50, (2, 8), device=device)
    fast = optimize(model, (ids, torch.ones_like(ids)))
    for length in (8, 3):
        mask = (torch.arange(8, device=device) < length).long().repeat(2, 1)
        assert settles_to_replay(fast, model, ids, mask)


def test_results_keep_their_strides_and_aliases(device):
    model = Function(lambda y, _: (y, y.T[1:])).to(device).eval()
    x = torch.randn(3, 16, device=device)
    fast = optimize(model, (x,))
    assert settles_to_replay(fast, model, x)
    whole, part = fast(x)
    whole.zero_()
    assert part.stride() == (1, 16)
    assert not part.any()


@pytest.mark.gpu
def test_inside_the_callers_capture():
    model, x = network("cuda")
    fast, graph, stream = optimize(model, (x,)), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(CALLS):
            fast(x)
    with torch.cuda.graph(graph, stream=stream):
        results = [fast(x) for _ in range(CALLS)]
    assert report(fast).replays == 0
    x.normal_()
    graph.replay()
    assert_close(results[-1], fast(x))


@pytest.mark.gpu
def test_two_streams():
    model, x = network("cuda")
    fast = optimize(model, (x,), cuda_graphs=True)
    plain = optimize(model, (x,), cuda_graphs=False)
    streams, inputs = [torch.cuda.Stream() for _ in range(2)], torch.randn(40, *x.shape).cuda()
    expected, results = [plain(each) for each in inputs], []
    torch.cuda.synchronize()
    for turn, each in enumerate(inputs):
        with torch.cuda.stream(streams[turn % 2]):
            results.append(fast(each))
    torch.cuda.synchronize()
    assert report(fast).replays == 1
    assert_close(results, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, x: (y, x[1:]),
        lambda y, x: y + x[1].as_strided((16,), (1,), 0),
        lambda y, x: torch.linalg.inv(y[:, :3] + 9 * torch.eye(3)),
        lambda y, x: y.index_put((x > 0,), torch.zeros(())),
    ],
    ids=["view of an input", "offset into an input", "waits", "mask as index"],
)
def test_operators_that_stay_with_pytorch(function):
    model, x = Function(function).eval(), torch.randn(3, 16)
    assert settles_to_replay(optimize(model, (x,)), model, x)


def test_a_lazily_negated_input(device):
    model = nn.Linear(16, 4).to(device).eval()
    x = torch.randn(3, 16, dtype=torch.complex64, device=device).conj().imag
    assert settles_to_replay(optimize(model, (x,)), model, x)


def test_writes_to_an_input_still_happen():
    model, x = Function(lambda y, x: y + x.add_(1)).eval(), torch.zeros(3, 16)
    fast = optimize(model, (x,))
    for _ in range(5):
        fast(x)
    assert (x == 5).all()


@pytest.mark.gpu
def test_a_resnet_is_replayed():
    model = torchvision.models.resnet18().to("cuda", torch.bfloat16).eval()
    x = torch.randn(1, 3, 64, 64, device="cuda", dtype=torch.bfloat16)
    fast = optimize(model, (x,))
    first = fast(x)
    for _ in range(4):
        latest = fast(x)
    assert report(fast).replays == 1
    assert torch.equal(latest, first)


def test_a_run_that_started_early_is_used_only_if_the_call_comes_to_it(device, monkeypatch):
    model, events, run = (
        Function(lambda y, _: y * model.scale).to(device).eval(),
        [],
        binding.Binding.run,
    )
    model.scale, x = 2, torch.randn(3, 16, device=device)
    fast = optimize(model, (x,))
    assert settles_to_replay(fast, model, x)
    is_training = fast.is_training
    monkeypatch.setattr(binding.Binding, "run", lambda *a: events.append("run") or run(*a))
    monkeypatch.setattr(
        type(fast), "is_training", lambda _: events.append("check") or is_training()
    )
    assert_close(fast(x), model(x))
    assert events == ["run", "check"]
    for change in (
        lambda: setattr(model.layer.weight, "data", -model.layer.weight),
        lambda: setattr(model, "scale", 3),
        lambda: model.register_forward_pre_hook(lambda _, args: (-args[0],)),
    ):
        assert settles_to_replay(fast, model, x)
        change()
        events.clear()
        assert_close(fast(x), model(x))
        assert events[-2:] == ["check", "run"]


def test_no_run_starts_early_on_memory_that_has_been_freed(device):
    model, x = network(device)
    fast = optimize(model, (x,))
    assert settles_to_replay(fast, model, x)
    model.to(torch.bfloat16).to(torch.float32)
    torch.cuda.empty_cache()
    assert settles_to_replay(fast, model, x)


@pytest.mark.gpu
def test_cuda_graphs_can_be_turned_off():
    model, x = network("cuda")
    assert not settles_to_replay(optimize(model, (x,), cuda_graphs=False), model, x)
