"""Products with a quantised weight, against float64 of the dequantised operands."""

import pytest
import torch
import torch.nn.functional as F

import sateen as st
from candidates import draw
from properties import check, seeds
from quantized_cases import SMALL_FORMATS, QuantizedCase, quantized_product, to_bytes
from reference import Bounded, assert_equal, assert_within


@seeds(17000, cpu=200, gpu=60)
def test_random_weight(device, seed):
    check(QuantizedCase(seed, device, rich=seed % 2 == 1), seed)


def results(x, q, **keywords):
    for config in draw(st.explain(st.linear, x, q, **keywords).candidates, x.device.type, 0):
        yield st.linear(x, q, config=config, **keywords), config


@pytest.mark.parametrize("k", [512, 65536, 65600])
def test_the_largest_bytes_neither_saturate_nor_overflow(device, k):
    codes = torch.tensor([127.0, -128, 0])[:, None].expand(3, k)
    x = torch.tensor([127.0, -128])[:, None].expand(2, k).to(device)
    q = st.QuantizedTensor.from_parts(
        "int8",
        (3, k),
        to_bytes(codes, "int8").to(device),
        torch.ones(3),
        activations=True,
        activation_scale=1,
    )
    for y, config in results(x, q):
        if config.endswith(("dot", "widened")):
            assert_equal(y, (x.double() @ codes.double().T).float(), config)
        assert_within(y, quantized_product(x, q, device=device), config)


@pytest.mark.parametrize("format", SMALL_FORMATS)
@pytest.mark.parametrize("activations", [False, True])
def test_several_blocks_of_tokens_of_any_size(device, format, activations):
    x = torch.randn(600, 1100) * 10.0 ** torch.randint(-25, 25, (600, 1))
    x[5] = 0
    w = torch.randn(200, 1100)
    w[7] = 0
    q = st.quantize(w.to(device), format, activations=activations)
    expected = quantized_product(x, q, device=device)
    for y, config in results(x.to(device), q):
        assert_within(y, expected, config)
        assert not y[5].any()
        assert not y[:, 7].any()


@pytest.mark.parametrize("format", SMALL_FORMATS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_token_that_cannot_be_rounded_gives_nan_and_spares_the_others(device, format, bad):
    x = torch.randn(3, 40, device=device)
    q = st.quantize(torch.randn(20, 40, device=device), format, activations=True)
    spoilt = x.clone()
    spoilt[1, 17] = bad
    for y, config in results(spoilt, q):
        assert y[1].isnan().all()
        assert_equal(y[::2], st.linear(x, q, config=config)[::2], config)


@pytest.mark.parametrize("activations", [False, True])
def test_the_bits_do_not_depend_on_the_threads(activations, set_threads):
    x = torch.randn(3, 101, 300)[:, :97]
    q = st.quantize(torch.randn(500, 300), "int4", activations=activations)
    for y, config in results(x, q):
        for threads in (1, 5):
            set_threads(threads)
            assert_equal(st.linear(x, q, config=config), y, config)


@pytest.mark.parametrize("shape", [(0, 8, 16), (4, 0, 16), (4, 8, 0)])
def test_empty_axes(device, shape):
    m, n, k = shape
    q = st.quantize(torch.ones(n, k, device=device), "int4", activations=True)
    bias = torch.randn(n, device=device)
    assert_equal(st.linear(torch.ones(m, k, device=device), q, bias), bias.expand(m, n))
    assert q.to_dense().shape == (n, k)


def test_a_sparsified_result(device):
    x, q = torch.randn(9, 64, device=device), st.quantize(torch.randn(72, 64).to(device), "int8")
    sparse = st.linear(x, q, epilogue=st.sparsify)
    torch.testing.assert_close(
        sparse.to_dense(), st.sparse.prune(st.linear(x, q), "2:4").to_dense()
    )


def test_tuning_tells_the_formats_apart(device, tmp_path, monkeypatch):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    x, w = torch.randn(20, 128, device=device), torch.randn(128, 128, device=device)
    q = st.quantize(w, "int4")
    with st.tuning():
        assert_within(st.linear(x, q), quantized_product(x, q, device=device))
    assert st.explain(st.linear, x, q).tuned
    assert not st.explain(st.linear, x, st.quantize(w, "int8")).tuned


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("activations", [False, True])
def test_a_filter_with_one_tap(device, stride, layout, activations):
    x = torch.randn(2, 24, 7, 9, device=device).contiguous(memory_format=layout)
    q = st.quantize(torch.randn(70, 24, 1, 1, device=device), "int8", activations=activations)
    bias = torch.randn(70)
    pixels = x[:, :, ::stride, ::stride].permute(0, 2, 3, 1)
    y = quantized_product(pixels, q, bias, device).relu()
    result = st.conv2d(x, q, bias.to(device), stride=stride, epilogue=st.relu)
    assert_within(result, Bounded(y.value.permute(0, 3, 1, 2), y.error.permute(0, 3, 1, 2)))
    assert result.is_contiguous(memory_format=layout)


def test_one_tap_in_one_dimension(device):
    x, w = torch.randn(24, 11), torch.randn(1, 24, 1)
    q = st.quantize(w.to(device), "int4")
    torch.testing.assert_close(st.conv1d(x.to(device), q).cpu(), F.conv1d(x, q.to_dense().cpu()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, q: st.conv2d(x, q, padding=1), ValueError, "quantised weight takes no padding"),
        (lambda x, q: st.conv2d(x.repeat(1, 2, 1, 1), q, groups=2), ValueError, "groups"),
        (lambda x, q: st.conv_transpose2d(x, q), ValueError, "transposition"),
        (lambda x, q: st.linear(x, q), ValueError, "it must have two axes"),
        (lambda x, q: st.matmul(x, q), TypeError, r"QuantizedTensor; pass its .to_dense\(\)"),
    ],
)
def test_other_uses_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(1, 8, 8, 8), st.quantize(torch.ones(8, 8, 1, 1), "int8"))


def test_sparse_tokens_are_refused():
    x = torch.ones(8, 8)
    with pytest.raises(TypeError, match="x is sparse and weight is quantised"):
        st.linear(st.sparse.prune(x, "2:4"), st.quantize(x, "int8"))
