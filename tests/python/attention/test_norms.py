"""layer_norm and rms_norm against float64, on every candidate."""

import math

import pytest
import torch

import sateen as st
from attention_cases import NormCase
from attention_reference import normalized
from properties import check, seeds
from reference import FLOATS, assert_equal, assert_within, type_name


@seeds(12_000, cpu=200, gpu=8)
def test_random_norm(device, seed):
    check(NormCase(seed, device, rich=False), seed, kernels=2)


@seeds(13_000, cpu=60, gpu=2)
def test_random_norm_with_chunks_and_reductions(device, seed):
    check(NormCase(seed, device, rich=True), seed, kernels=1)


def results(operation, *arguments, **keywords):
    for config in st.explain(operation, *arguments, **keywords).candidates:
        yield config, operation(*arguments, **keywords, config=config)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=type_name)
def test_a_constant_row_gives_the_bias(device, dtype):
    # The least error in the mean would be all of the variance, and so be scaled up to 1.
    x = torch.tensor([987.6, -0.1, 0, 60_000.0])[:, None].repeat(1, 768).to(device, dtype)
    ones = x.new_ones(768)
    for config, result in results(st.layer_norm, x, ones, ones, eps=1e-12):
        assert_equal(result, torch.ones_like(x), config)


def test_a_large_mean_does_not_swamp_the_variance(device):
    x = torch.randn(5, 768, device=device) + 10_000
    ones = x.new_ones(768)
    expected = normalized(x, ones, ones, eps=1e-5, centred=True).value.to(x)
    for _, result in results(st.layer_norm, x, ones, ones):
        torch.testing.assert_close(result, expected, rtol=0, atol=5e-3)


def test_nan_and_infinity_stay_in_their_rows(device):
    x, ones = torch.randn(5, 768, device=device), torch.ones(768, device=device)
    x[1, 767], x[3, 0] = math.nan, math.inf
    for config, result in results(st.layer_norm, x, ones, ones):
        assert result.isnan().sum(-1).tolist() == [0, 768, 0, 768, 0], config


@pytest.mark.parametrize(
    ("shape", "dtype", "centred"),
    [
        ((3, 197, 192), torch.bfloat16, True),
        ((2101, 776), torch.float16, True),
        ((1, 1, 1024), torch.bfloat16, False),
        ((5, 4096), torch.float32, False),
    ],
)
def test_a_feature_major_result(device, shape, dtype, centred):
    x = torch.randn(shape).add(20 * centred).to(device, dtype)
    vectors = torch.randn(1 + centred, shape[-1]).to(x)
    tokens = x.numel() // shape[-1]
    out = x.new_empty(shape[-1], tokens + -tokens % 64)[:, :tokens].T.view(*shape)
    (st.layer_norm if centred else st.rms_norm)(x, *vectors, eps=1e-5, out=out)
    assert_within(out, normalized(x, *vectors, eps=1e-5, centred=centred))


@pytest.mark.parametrize("centred", [True, False])
def test_in_place_with_the_default_eps(device, centred):
    values = 1e-3 * torch.randn(37, 200, device=device)
    operation, eps = (st.layer_norm, 1e-5) if centred else (st.rms_norm, 1e-6)
    x = values.clone()
    for config in st.explain(operation, x, out=x).candidates:
        assert operation(x.copy_(values), out=x, config=config) is x
        assert_within(x, normalized(values, eps=eps, centred=centred), config)


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0,)])
def test_an_empty_result(device, shape):
    x = torch.ones(shape, device=device)
    assert st.layer_norm(x).shape == st.rms_norm(x).shape == shape
