"""Convolutions in an optimised model: folding, fusion, layouts and changed statistics."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torchvision.models.resnet import BasicBlock

from sateen.torch import optimize, report
from torch_engines import Model

NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)


pytestmark = pytest.mark.usefixtures("inference")


def prepared(model, device, dtype=torch.float32):
    """With statistics that differ from channel to channel."""
    for norm in (each for each in model.modules() if isinstance(each, NORMS)):
        for tensor in (norm.running_mean, norm.running_var, norm.weight, norm.bias):
            if tensor is not None:
                tensor.uniform_(0.5, 1.5)
    return model.to(device, dtype).eval()


def assert_agrees(ours, model, x, tolerance=1e-4):
    """The reference is float64 on the CPU, since cuDNN would use tf32."""
    exact = copy.deepcopy(model).to("cpu", torch.float64)(x.to("cpu", torch.float64))
    assert_close(ours, exact, rtol=tolerance, atol=tolerance, check_device=False, check_dtype=False)


def run(model, x):
    """Checks values and strides, and returns what was fused by layer name."""
    fast = optimize(prepared(model, x.device), (x,))
    ours = fast(x)
    assert_agrees(ours, model, x)
    if x.is_cpu:
        assert_close(ours, model(x), rtol=1e-4, atol=1e-4, check_stride=True)
    return {layer.name: layer.reason or " ".join(layer.fused) for layer in report(fast).layers}


def residual_network():
    shortcut = nn.Sequential(nn.Conv2d(16, 32, 1, 2, bias=False), nn.BatchNorm2d(32))
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 7, 2, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)),
        BasicBlock(16, 32, 2, shortcut),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_residual_network(device, dtype, tolerance):
    model = prepared(residual_network(), device, dtype)
    x = torch.randn(2, 3, 33, 30).to(device, dtype)
    fast = optimize(model, (x,))
    assert_agrees(fast(x), model, x, tolerance)
    assert {layer.name: " ".join(layer.fused) for layer in report(fast).layers} == {
        "0": "bias batch_norm relu",
        "4.conv1": "batch_norm relu",
        "4.conv2": "batch_norm add relu",
        "4.downsample.0": "batch_norm",
        "7": "bias",
    }


def test_other_sizes_and_layouts_pack_nothing_again(lent):
    model = prepared(residual_network(), "cpu")
    fast = optimize(model, (torch.randn(2, 3, 32, 32),))
    lent.clear()
    for layout in (torch.contiguous_format, torch.channels_last):
        x = torch.randn(3, 3, 40, 21).contiguous(memory_format=layout)
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    assert lent == []


def test_results_outlive_later_calls_from_any_thread():
    model = prepared(nn.Sequential(*(BasicBlock(8, 8) for _ in range(3))), "cpu")
    inputs = [torch.randn(1, 8, size, 9) for size in (9, 9, 9, 12, 12, 9) * 4]
    fast = optimize(model, (inputs[0],))
    fast(inputs[3])
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(torch.no_grad()(fast.forward), inputs))
    for x, result in zip(inputs, results, strict=True):
        assert_agrees(result, model, x)


def test_change_in_the_middle_of_a_chain_is_picked_up():
    model = prepared(nn.Sequential(*(BasicBlock(8, 8) for _ in range(3))), "cpu")
    x = torch.randn(1, 8, 9, 9)
    fast = optimize(model, (x,))
    model[1].bn1.running_mean.data[3] = -2
    assert_agrees(fast(x), model, x)


KINDS = {
    "grouped": (nn.Conv2d, {"stride": (2, 1), "padding": (0, 2), "dilation": 2, "groups": 2}),
    "depthwise": (nn.Conv2d, {"padding": "same", "groups": 4}),
    "transposed": (nn.ConvTranspose2d, {"stride": 2, "output_padding": (1, 0), "groups": 2}),
    "1-D": (nn.Conv1d, {"stride": 2, "padding": 1}),
    "transposed 1-D": (nn.ConvTranspose1d, {"stride": 3, "padding": 1}),
}


@pytest.mark.parametrize(("kind", "keywords"), KINDS.values(), ids=KINDS)
def test_kinds(kind, keywords):
    conv = kind(4, 8, 3, **keywords)
    axes = len(conv.kernel_size)

    def body(m, x):
        return F.silu(m.norm(m.conv(x))) * m.conv.bias.view(8, *[1] * axes)

    model = Model(body, conv=conv, norm=NORMS[axes - 1](8, affine=axes == 2))
    assert run(model, torch.randn(2, 4, *[9, 7][:axes])) == {"conv": "bias batch_norm silu mul"}


USES = {
    "returned before the norm too": (lambda m, y: (y, m.norm(y)), "bias"),
    "statistics of the batch": (lambda m, y: F.batch_norm(y, None, None, training=True), "bias"),
    "viewed flat": (lambda m, y: y.relu().view(2, -1).cumsum(1) / 99, "bias relu"),
    "viewed in a pool": (lambda m, y: F.avg_pool2d(y, 2).view(-1, 4).sum(0), "bias"),
    "read by address": (lambda m, y: y.as_strided((5, 3), (7, 2), 1) + y.mean(), "bias"),
    "group norm": (lambda m, y: F.group_norm(y, 2) + y, "bias"),
    "written through a view": (lambda m, y: (y[:, 1].zero_(), y * 2)[1], "bias"),
    "pooled with indices": (lambda m, y: F.max_pool2d(y, 2, return_indices=True), "bias"),
    "split": (lambda m, y: (lambda a, b: (a, a * b))(*y.chunk(2, 1)), "bias"),
}


@pytest.mark.parametrize(("use", "fused"), USES.values(), ids=USES)
def test_the_layout_cannot_be_seen(use, fused):
    model = Model(lambda m, x: use(m, m.conv(x)), conv=nn.Conv2d(3, 8, 3), norm=nn.BatchNorm2d(8))
    assert run(model, torch.randn(2, 3, 8, 6)) == {"conv": fused}


def test_results_that_share_memory_still_do():
    model = Model(lambda m, x: (y := m.conv(x), y.view(2, -1), y.sum()), conv=nn.Conv2d(3, 8, 3))
    x = torch.randn(2, 3, 8, 6)
    whole, flat, _ = optimize(model.eval(), (x,))(x)
    whole.zero_()
    assert not flat.any()


def test_patches_come_out_token_major_with_no_copy(device):
    def body(m, x):
        tokens = m.embed(x).flatten(2).transpose(1, 2).contiguous()
        return m.head(tokens)

    model = Model(body, embed=nn.Conv2d(3, 32, 8, 8), head=nn.Linear(32, 8)).to(device).eval()
    x = torch.randn(2, 3, 32, 24, device=device)
    fast = optimize(model, (x,))
    assert_agrees(fast(x), model, x)
    assert report(fast).steps == ()


def test_computed_weight():
    conv = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 8, 3))
    fused = run(nn.Sequential(conv, nn.BatchNorm2d(8), nn.ReLU()), torch.randn(2, 3, 8, 6))
    assert list(fused.values()) == ["bias batch_norm relu"]


def test_sixteen_bits_are_rounded_once():
    model = prepared(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)), "cpu", torch.bfloat16)
    x = torch.randn(2, 8, 5, 5).bfloat16()
    exact = copy.deepcopy(model).double()(x.double())
    half_ulp = torch.finfo(torch.bfloat16).eps / 2
    assert_close(optimize(model, (x,))(x).double(), exact, rtol=half_ulp, atol=1e-5)


def test_changes_are_picked_up(device):
    conv, norm = model = prepared(nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)), device)
    x = torch.randn(2, 8, 6, 6, device=device)
    twins = [optimize(model, (x,)) for _ in range(2)]
    changes = [
        lambda: conv.weight.data[3, 5, 1, 2].add_(1),
        lambda: conv.bias.data[2].add_(1),
        lambda: (model.train()(x), model.eval()),
        lambda: norm.running_var.mul_(2),
        lambda: norm.weight.data[7].zero_(),
        lambda: setattr(norm, "running_mean", -norm.running_mean),
        lambda: setattr(norm, "eps", 0.5),
        lambda: model.load_state_dict({k: v * 2 for k, v in model.state_dict().items()}),
    ]
    for change in changes:
        before = twins[0](x)
        change()
        for fast in twins:
            assert not torch.allclose(fast(x), before)
            assert_agrees(fast(x), model, x)


def test_writes_through_an_earlier_numpy_view_are_picked_up():
    conv, norm = model = prepared(nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8)), "cpu")
    x, views = torch.randn(2, 8, 6, 6), (conv.weight.numpy(), norm.running_mean.numpy())
    fast = optimize(model, (x,))
    for view in views:
        view[5] = 1
        assert_agrees(fast(x), model, x)
    views[0][:, :, 1, 0] += 1
    assert_agrees(fast(x), model, x)


def test_writes_through_an_earlier_dlpack_view_of_a_matrix_are_picked_up():
    model, x = prepared(nn.Linear(8, 8), "cpu"), torch.randn(2, 8)
    view = torch.from_dlpack(model.weight.detach())
    fast = optimize(model, (x,))
    view.mul_(2)
    assert_agrees(fast(x), model, x)


@pytest.mark.gpu
def test_cuda_graph_outlives_a_change_of_weights():
    model = prepared(residual_network(), "cuda")
    x = torch.randn(2, 3, 33, 30, device="cuda")
    fast, graph = optimize(model, (x,)), torch.cuda.CUDAGraph()
    expected = fast(x)
    with torch.cuda.graph(graph):
        captured = fast(x)
    model[0].weight.mul_(2)
    assert_agrees(fast(x), model, x)
    graph.replay()
    assert torch.equal(captured, expected)


@pytest.mark.parametrize(
    ("conv", "x", "reason"),
    [
        (nn.Conv3d(2, 2, 1), torch.ones(1, 2, 3, 3, 3), "3-D"),
        (nn.Conv2d(2, 2, 1).double(), torch.ones(1, 2, 3, 3).double(), "float64"),
    ],
)
def test_what_stays_with_pytorch_has_a_reason(conv, x, reason):
    fast = optimize(conv.eval(), (x,))
    assert torch.equal(fast(x), conv(x))
    (layer,) = report(fast).layers
    assert reason in layer.reason
