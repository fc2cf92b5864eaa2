"""Convolutions against float64: seeded random ones, every small map, and known hard inputs."""

import itertools

import pytest
import torch

import sateen as st
from candidates import draw, share
from conv_cases import Conv1dCase, Conv2dCase, Layer, TransposedCase, WinogradCase
from properties import check, seeds
from reference import FLOATS, type_name

each_type = pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
each_algorithm = pytest.mark.parametrize("algorithm", ["gemm", "winograd"])

SHARDS = 3
each_shard = pytest.mark.parametrize("shard", range(SHARDS))


@seeds(10000, cpu=250, gpu=60)
def test_random_conv2d(device, seed):
    check(Conv2dCase(seed, device, rich=False), seed, kernels=1)


@seeds(11000, cpu=120, gpu=30)
def test_random_winograd(device, seed):
    check(WinogradCase(seed, device, rich=False), seed, kernels=1)


@seeds(12000, cpu=100, gpu=10)
def test_random_conv_transpose2d(device, seed):
    check(TransposedCase(seed, device, rich=False), seed, kernels=1)


@seeds(13000, cpu=60, gpu=10)
def test_random_conv1d(device, seed):
    check(Conv1dCase(seed, device, rich=False), seed, kernels=1)


@seeds(14000, cpu=160, gpu=28)
def test_random_convolution_with_several_results_and_reductions(device, seed):
    kind = (Conv2dCase, WinogradCase, TransposedCase, Conv2dCase, Conv1dCase)[seed % 5]
    check(kind(seed, device, rich=True), seed, kernels=1)


@each_shard
@each_algorithm
@each_type
def test_every_map_up_to_17x17(device, dtype, algorithm, shard):
    sizes = list(itertools.product(range(1, 18), repeat=2))
    # Loading a kernel is dear on a GPU, so there a shard has some kernels and not some maps.
    for turn, size in enumerate(sizes if device == "cuda" else sizes[shard::SHARDS]):
        layer = Layer((2, 64, *size), (24, 64, 3, 3), dtype, device, padding=1, algorithm=algorithm)
        configs = layer.pack().explain().candidates
        if device == "cuda":
            own = share(configs, shard, SHARDS)
            configs = [own[turn % len(own)]]
        for config in configs:
            layer.check(config)


# Inputs that other libraries got wrong: x's shape, the filters and the padding.
HARD_3X3 = [
    ((1, 320, 3, 3), 320, 1),
    ((1, 320, 1, 168), 320, 1),
    ((1, 320, 7, 7), 320, 1),
    ((1, 320, 14, 14), 320, 1),
    ((1, 128, 23, 40), 128, 1),
    ((1, 80, 73, 73), 192, 0),
    ((1, 64, 5, 6), 64, 3),
]


@pytest.mark.parametrize(
    ("device", "shard", "shards"),
    [("cpu", 0, 1)]
    + [pytest.param("cuda", shard, SHARDS, marks=pytest.mark.gpu) for shard in range(SHARDS)],
)
@each_algorithm
@each_type
def test_every_candidate_on_ragged_maps_and_any_padding(device, dtype, algorithm, shard, shards):
    for x, filters, padding in HARD_3X3:
        w = (filters, x[1], 3, 3)
        layer = Layer(x, w, dtype, device, padding=padding, algorithm=algorithm).pack()
        for config in share(layer.explain().candidates, shard, shards):
            layer.check(config)


@each_type
def test_stride_two_with_padding_only_after(device, dtype):
    layer = Layer(
        (2, 64, 14, 16), (40, 64, 3, 3), dtype, device, stride=2, padding=((0, 1), (0, 1))
    )
    for config in draw(layer.explain().candidates, device, FLOATS.index(dtype)):
        layer.check(config)


@each_type
def test_transposed_with_output_padding_to_three_channels(device, dtype):
    keywords = {"stride": 2, "padding": 1, "output_padding": 1}
    layer = Layer((1, 16, 7, 7), (16, 3, 3, 3), dtype, device, st.conv_transpose2d, **keywords)
    assert layer.out.shape == (1, 3, 14, 14)
    for config in draw(layer.explain().candidates, device, FLOATS.index(dtype), kernels=1):
        layer.check(config)


@pytest.mark.parametrize("stride", [(2, 2), (1, 4), (3, 2)])
def test_transposed_with_as_many_taps_for_each_phase(device, stride):
    taps = stride[0], 2 * stride[1]
    for before, after, extra in itertools.product(range(4), (0, 3), (0, 1)):
        keywords = {"padding": ((0, after), (before, after)), "output_padding": (0, extra)}
        shapes = (3, 32, 5, 7), (32, 24, *taps)
        layer = Layer(
            *shapes, torch.float16, device, st.conv_transpose2d, stride=stride, **keywords
        )
        for config in draw(layer.explain().candidates, device, sum(stride), kernels=2):
            layer.check(config)


@pytest.mark.parametrize("width", [8, 16])
def test_an_infinity_stays_in_its_group_and_patches(device, width):
    x = torch.ones(2, 4 * width, 9, 9, dtype=torch.bfloat16, device=device)
    x = x.contiguous(memory_format=torch.channels_last)
    x[1, width, 4, 4] = torch.inf
    w = x.new_ones(4 * width, width, 3, 3)
    expected = x.new_full((2, 4 * width, 7, 7), 9 * width)
    expected[1, width : 2 * width, 2:5, 2:5] = torch.inf
    keywords = {"groups": 4, "algorithm": "gemm"}
    for config in st.explain(st.conv2d, x, w, **keywords).candidates:
        assert st.conv2d(x, w, config=config, **keywords).equal(expected), config


@each_algorithm
def test_float32_is_never_rounded_to_tf32(device, algorithm):
    shapes = (1, 352, 64, 64), (64, 352, 3, 3)
    layer = Layer(*shapes, torch.float32, device, padding=1, algorithm=algorithm).pack()
    exact = layer.expected.value
    for config in draw(layer.explain().candidates, device, seed=0):
        layer.check(config)
        # An element's bound is the worst case of so long a sum, and would let tf32's 3e-4 pass.
        assert (layer.out.read() - exact).norm() < 2e-5 * exact.norm(), config
