"""Replaying graphs: on a GPU as CUDA graphs, and on the CPU with a recorder that imitates them."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
import transformers
from torch import nn
from torch.testing import assert_close

import sateen as st
from sateen.torch import _capture, _replay, optimize, report, sparsify
from sateen.torch._changes import Snapshot, Watch, layout_check
from sateen.torch._packing import WeightCache


class FakeRecorder:
    """Like a CUDA graph, a replay sees only the recorded inputs, and overwrites its results."""

    def __init__(self):
        self.current_stream, self.nbytes, self.error, self.recorded = 0, 0, None, []

    def stream(self):
        return self.current_stream

    def record(self, run):
        if self.error:
            raise self.error
        results = run()

        def replay():
            for old, new in zip(results, run(), strict=True):
                if isinstance(old, torch.Tensor):
                    old.copy_(new)

        self.recorded.append(weakref.ref(replay))
        return replay, results, self.nbytes

    def alive(self):
        return sum(each() is not None for each in self.recorded)


pytestmark = pytest.mark.usefixtures("inference")


@pytest.fixture
def fake(monkeypatch):
    recorder = FakeRecorder()
    monkeypatch.setattr(_capture, "recorder_for", lambda _: recorder)
    return recorder


@pytest.fixture
def device(device, request):
    if device == "cpu":
        request.getfixturevalue("fake")
    # cuDNN's reference would round to tf32.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield device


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
    """Whether the call comes to be replayed. Every result on the way must be right."""
    for _ in range(_replay._SIGHTINGS + 1):
        assert_close(fast(*args, **kwargs), model(*args, **kwargs), rtol=1e-4, atol=1e-4)
    return report(fast).replays > 0


def test_results_are_not_overwritten(device):
    model, x = network(device)
    fast = optimize(model, (x,))
    with torch.inference_mode():
        assert settles_to_replay(fast, model, x)
    assert settles_to_replay(fast, model, x)
    inputs = [torch.randn_like(x) for _ in range(3)]
    assert_close([fast(each) for each in inputs], [model(each) for each in inputs])
    assert report(fast).replays == 1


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


def test_a_weight_that_becomes_another_view_of_its_memory_is_captured_again(device, monkeypatch):
    """Unlike those of `optimize`, the back end's guards do not look at a parameter again."""
    captures, capture = [], _replay.Capture
    monkeypatch.setattr(_replay, "Capture", lambda *a: captures.append(a) or capture(*a))
    model, x = nn.Sequential(nn.Linear(16, 16)).to(device).eval(), torch.randn(3, 16, device=device)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="sateen")
    for expected in (1, 2):
        for _ in range(2 * _replay._SIGHTINGS):
            assert_close(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        assert len(captures) == expected
        model[0].weight.data = model[0].weight.data.T


def test_layouts_are_compared_when_layers_share_a_weight():
    shared, other = torch.ones(4, 4), torch.ones(2, 2)
    check = layout_check([shared, other, shared])
    assert check(shared, other, shared)
    assert not check(shared, other.T, shared)
    assert not check(shared, other, shared.T)


def test_new_memory_is_not_taken_for_a_weights_freed_memory():
    """It may come to have the same address, and be marked for another copy of the weight."""
    weight = nn.Parameter(torch.ones(8))
    watch = Watch([Snapshot(weight)])
    assert watch.is_current([weight])
    weight.data = torch.zeros(8)
    assert Watch([Snapshot(weight)]).is_current([weight])
    assert not watch.is_current([weight])


def test_layers_pruned_later_run_sparse(device):
    model = nn.Sequential(nn.Linear(64, 64)).to(device).half().eval()
    model[0].weight.copy_(torch.randint(-3, 4, (64, 64)))
    x = torch.ones(8, 64, device=device).half()
    model[0].bias.zero_()
    fast = optimize(model, (x,))
    assert settles_to_replay(fast, model, x)
    sparsify(model, {"0": "2:4"})
    assert settles_to_replay(fast, model, x)
    assert report(fast).layers[0].pattern == "2:4"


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
        for _ in range(_replay._SIGHTINGS + 1):
            fast(x)
    with torch.cuda.graph(graph, stream=stream):
        results = [fast(x) for _ in range(_replay._SIGHTINGS + 1)]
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


@pytest.mark.gpu
def test_a_graph_with_a_cpu_tensor_runs_plainly():
    offset = torch.ones(16)
    model, x = Function(lambda y, _: y + offset.cuda()).cuda().eval(), torch.randn(3, 16).cuda()
    assert not settles_to_replay(optimize(model, (x,)), model, x)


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
def test_what_cannot_be_captured_runs_plainly(fake, function):
    model, x = Function(function).eval(), torch.randn(3, 16)
    assert not settles_to_replay(optimize(model, (x,)), model, x)


def test_pooling_a_channels_last_map_is_replayed(fake):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.AdaptiveAvgPool2d(1)).eval()
    x = torch.randn(1, 8, 6, 6).contiguous(memory_format=torch.channels_last)
    assert settles_to_replay(optimize(model, (x,)), model, x)


def test_a_lazily_negated_input_runs_plainly(device):
    model = nn.Linear(16, 4).to(device).eval()
    x = torch.randn(3, 16, dtype=torch.complex64, device=device).conj().imag
    assert not settles_to_replay(optimize(model, (x,)), model, x)


def test_writes_to_an_input_still_happen(fake):
    model, x = Function(lambda y, x: y + x.add_(1)).eval(), torch.zeros(3, 16)
    fast = optimize(model, (x,))
    for _ in range(5):
        fast(x)
    assert report(fast).replays == 1
    assert (x == 5).all()


def test_no_capture_when_off_or_tuning_or_inside_a_capture(fake):
    model, x = nn.ReLU().eval(), torch.randn(3, 16)
    assert not settles_to_replay(optimize(model, (x,), cuda_graphs=False), model, x)
    fast = optimize(model, (x,))
    with st.tuning():
        assert not settles_to_replay(fast, model, x)
    fake.current_stream = None
    assert not settles_to_replay(fast, model, x)
    assert not fake.recorded
    for fake.current_stream in (1, 2):
        assert settles_to_replay(fast, model, x)
    assert fake.alive() == 2
    del fast
    gc.collect()
    assert fake.alive() == 0


def replayer(fake):
    run = _replay.Replayer(lambda x: [-x], fake, _replay.CaptureStore(), WeightCache())
    return lambda size: [run([torch.ones(size)]) for _ in range(_replay._SIGHTINGS + 1)][-1][1]


@pytest.mark.parametrize(("nbytes", "kept"), [(0, 64), (200 << 20, 4), (300 << 20, 0)])
def test_graphs_are_bounded_in_number_and_memory(fake, nbytes, kept):
    fake.nbytes, is_replayed = nbytes, replayer(fake)
    assert sum(map(is_replayed, range(1, 100))) == kept
    assert fake.alive() == kept


def test_idle_graphs_make_room(fake):
    fake.nbytes, is_replayed = 200 << 20, replayer(fake)
    assert [is_replayed(size) for size in range(1, 6)] == [True] * 4 + [False]
    assert any(is_replayed(5) for _ in range(_replay._IDLE_CALLS))
    assert fake.alive() == 4


def test_a_failed_capture_is_not_tried_again(fake):
    fake.error, is_replayed = torch.OutOfMemoryError("no room"), replayer(fake)
    with pytest.warns(UserWarning, match="without a CUDA graph: no room"):
        assert not is_replayed(1)
    fake.error = None
    assert not is_replayed(1)
    assert is_replayed(2)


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
