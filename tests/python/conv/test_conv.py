"""What the convolutions promise, on both devices."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sateen as st
from candidates import draw
from conv_cases import KINDS, Layer, layer_of
from reference import FLOATS, assert_equal, assert_within, small_integers, type_name

each_kind = pytest.mark.parametrize("kind", KINDS)
two_types = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=type_name)


def last(tensor):
    return tensor.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
@pytest.mark.parametrize("kind", ["stem", "depthwise"])
def test_layers_with_few_channels(device, kind, dtype):
    layer = layer_of(kind, dtype, device).pack()
    layer.check()
    for config in draw(layer.explain().candidates, device, FLOATS.index(dtype), kernels=2):
        layer.check(config)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("taps", [1, 3, 5, 7])
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (144, 144)])
def test_activations_after_sums_that_are_finished_in_registers(channels, groups, taps, stride):
    w, bias = torch.randn(144, channels // groups, taps, taps) / taps, torch.randn(144)
    settings = {"stride": stride, "padding": taps // 2, "groups": groups}
    for width, ours, theirs in (
        (3, st.relu, F.relu),
        (14, st.silu, F.silu),
        (37, lambda y: st.minimum(st.relu(y), 1.5) * 2, lambda y: y.clamp(0, 1.5) * 2),
        (70, lambda y: y * st.sigmoid(y), F.silu),
    ):
        x = last(torch.randn(2, channels, 9, width))
        sums = F.conv2d(x, w, bias, **settings)
        out = last(torch.randn_like(sums))
        expected = theirs(sums + out)
        st.conv2d(
            x, st.pack(w), bias, epilogue=lambda y, f=ours, r=out: f(y + r), out=out, **settings
        )
        torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("width", "groups"), [(2, 5), (4, 35), (8, 3), (16, 9), (32, 5)])
def test_narrow_groups_share_vectors_and_keep_their_nans_to_themselves(width, groups, transposed):
    ours, theirs = (
        (st.conv_transpose2d, F.conv_transpose2d) if transposed else (st.conv2d, F.conv2d)
    )
    x, w = torch.randn(2, width * groups, 5, 11), torch.randn(width * groups, width, 3, 3)
    x[1, width, 2, 3] = torch.nan
    sums = theirs(x.double(), w.double(), padding=1, groups=groups).float()
    assert sums.isnan().sum() == 9 * width
    settings = {"padding": 1, "groups": groups, "config": "cpu-depthwise:lanes"}
    for image, weight in ((x, w), (last(x), st.pack(w))):
        out = last(torch.randn_like(sums))
        expected = (sums + out).relu()
        ours(image, weight, epilogue=lambda y, r=out: st.relu(y + r), out=out, **settings)
        torch.testing.assert_close(out, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
        for axis in (1, 3):
            total = ours(image, weight, epilogue=lambda y, a=axis: st.sum(y, a), **settings)
            torch.testing.assert_close(total, sums.sum(axis), rtol=1e-3, atol=1e-3, equal_nan=True)


@two_types
@each_kind
def test_a_residual_and_relu_in_place(device, kind, dtype):
    layer = layer_of(kind, dtype, device).pack()
    residual = torch.randn(layer.out.shape).to(dtype)
    out = layer.out.write(residual).tensor()
    assert layer(epilogue=lambda y: st.relu(y + out), out=out) is out
    assert_within(out, (layer.expected + residual).maximum(0))
    layer.out.assert_guards_intact()


@each_kind
def test_several_results_with_reductions_and_indices(device, kind):
    layer = layer_of(kind, torch.float16, device)

    def results(y, channel, row, column):
        # The shifts keep every value from 0, which is what a lane past the edge is likely to hold.
        z = y + channel * 0.25 + row * 0.5 + column
        pooled = (y + 1).sum(axis=(2, 3), keepdims=True)
        return z, pooled, (y - 20).amax(axis=1, keepdims=False)

    _, channels, height, width = layer.out.shape
    places = torch.arange(channels).view(-1, 1, 1), torch.arange(height).view(-1, 1)
    expected = results(layer.expected, *places, torch.arange(width))
    found = layer(epilogue=lambda y: results(y, st.index(1), st.index(2), st.index(-1)))
    assert [each.dtype for each in found] == [torch.float16, torch.float32, torch.float32]
    assert found[0].is_contiguous(memory_format=torch.channels_last)
    for result, right in zip(found, expected, strict=True):
        assert_within(result, right)


@pytest.mark.parametrize("algorithm", ["gemm", "winograd"])
def test_a_nan_reaches_its_results_and_no_other_image(device, algorithm):
    layer = layer_of(algorithm, torch.float32, device).pack()
    layer.x[0, 5, 4, 6] = torch.nan
    spoilt = layer().isnan().cpu()
    assert spoilt[0, :, 3:6, 5:8].all()
    assert not spoilt[1].any()
    if algorithm == "gemm":
        assert spoilt.sum() == 72 * 9


@pytest.mark.parametrize("algorithm", ["gemm", "winograd"])
def test_every_run_gives_the_same_bits(device, algorithm):
    shapes = (1, 512, 7, 7), (128, 512, 3, 3)
    layer = Layer(*shapes, torch.float32, device, padding=1, algorithm=algorithm).pack()
    first = layer()
    assert all(torch.equal(layer(), first) for _ in range(5))


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("images", "filters"), [(0, 4), (2, 0)])
def test_empty_result(device, images, filters, packed):
    x, w = torch.ones(images, 3, 5, 5, device=device), torch.ones(filters, 3, 3, 3, device=device)
    assert st.conv2d(x, st.pack(w) if packed else w).shape == (images, filters, 3, 3)
    assert st.explain(st.conv2d, x, w).launches == 0


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(("channels", "height", "taps"), [(0, 4, 3), (0, 4, 1), (3, 0, 3)])
def test_bias_and_epilogue_apply_to_a_sum_of_nothing(device, channels, height, taps, packed):
    x = torch.ones(2, channels, height, 5, device=device)
    w, bias = torch.ones(4, channels, taps, taps, device=device), torch.arange(4.0, device=device)
    result = st.conv2d(x, st.pack(w) if packed else w, bias, padding=2, epilogue=lambda y: y * 2)
    assert_equal(result, 2 * bias.view(4, 1, 1).expand(2, 4, height + 5 - taps, 10 - taps))


def test_pack_makes_a_private_copy(device):
    layer = layer_of("gemm", torch.float32, device)
    w = layer.w
    packed = layer.pack().w
    w.zero_()
    assert (packed.shape, packed.dtype, packed.device) == ((72, 64, 3, 3), w.dtype, w.device)
    assert packed.nbytes >= w.nbytes
    layer.check()


def test_one_packed_weight_serves_every_use():
    x, w = small_integers(2, 8, 9, 9), small_integers(8, 8, 3, 3)
    packed = st.pack(w)
    uses = [
        (st.conv2d, x, {}),
        (st.conv2d, x, {"flip": True}),
        (st.conv2d, x.repeat(1, 2, 1, 1), {"groups": 2}),
        (st.conv2d, x, {"input_dilation": 2}),
        (st.conv_transpose2d, x, {}),
        (st.conv_transpose2d, x, {"stride": 2}),
    ]
    for operation, image, keywords in uses * 2:
        for config in st.explain(operation, image, packed, **keywords).candidates:
            result = operation(image, packed, **keywords, config=config)
            expected = operation(image, w, **keywords, algorithm="gemm")
            assert_equal(result.round(), expected, f"{config} {keywords}")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("name", "x", "w", "keywords"),
    [
        ("conv2d", (2, 4, 9, 8), (6, 4, 3, 2), {"padding": "valid"}),
        ("conv2d", (4, 9, 8), (6, 4, 4, 2), {"padding": "same", "dilation": (1, 3)}),
        ("conv2d", (2, 4, 9, 8), (6, 2, 3, 2), {"stride": [2, 1], "padding": (2, 1), "groups": 2}),
        ("conv2d", (2, 4, 9, 8), (6, 4, 3, 2), {"stride": np.int64(2), "padding": 1}),
        ("conv1d", (2, 4, 9), (6, 4, 3), {"stride": (2,), "padding": (1,), "dilation": (2,)}),
        ("conv1d", (4, 9), (6, 4, 4), {"padding": "same"}),
        ("conv_transpose2d", (2, 4, 5, 6), (4, 3, 3, 2), {"stride": 2, "output_padding": (1, 0)}),
        ("conv_transpose2d", (4, 5, 6), (4, 3, 3, 2), {"padding": (2, 1), "groups": 2}),
    ],
)
def test_arguments_mean_what_they_do_in_pytorch(name, x, w, keywords):
    x, w, bias = small_integers(*x), small_integers(*w), small_integers(6)
    bias = bias[: w.shape[1] * keywords.get("groups", 1)] if "transpose" in name else bias
    expected = getattr(F, name)(x, w, bias, **keywords)
    assert_equal(getattr(st, name)(x, w, bias, **keywords), expected)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("shape", [(2, 4, 5, 6), (1, 4, 1, 6), (2, 1, 5, 6), (2, 4, 1, 1)])
def test_the_result_has_the_order_that_pytorch_gives_it(shape, order, packed):
    x, w = torch.ones(shape).to(memory_format=order), torch.ones(3, shape[1], 2, 2)
    result = st.conv2d(x, st.pack(w) if packed else w, padding=1)
    assert result.stride() == F.conv2d(x, w, padding=1).stride()


@pytest.mark.parametrize("packed", [False, True])
def test_the_weight_decides_the_order_only_where_x_has_none(packed):
    w = last(torch.ones(3, 4, 2, 2))
    w = st.pack(w) if packed else w
    assert st.conv2d(torch.ones(2, 4, 1, 1), w, padding=1).stride(1) == 1
    assert st.conv2d(torch.ones(2, 4, 2, 2), w, padding=1).is_contiguous()


def test_views_and_numpy_arrays_keep_their_channels_last():
    x, w = last(small_integers(2, 4, 5, 6)), small_integers(3, 4, 2, 2)
    for view in (x[:, 1:, 1:, ::2], x[:1].expand(3, -1, -1, -1), x[0]):
        assert st.conv2d(view, w[:, : view.shape[-3]]).stride(-3) == 1
    assert st.conv1d(x[:, :, 0], w[:, :, 0]).stride(1) == 1
    result = st.conv2d(x.numpy()[:, :, ::-1], w.numpy(), out_dtype="float16")
    assert (type(result), result.dtype, result.strides[1]) == (np.ndarray, np.float16, 2)
    assert_equal(torch.tensor(result).float(), F.conv2d(x.flip(2), w))
