"""Which kernels a convolution runs on, and how it is tuned."""

import json

import pytest
import torch

import sateen as st
from conv_cases import Layer, layer_of
from reference import FLOATS, assert_within, type_name


def families(layer):
    return {layer.explain(config=config).kernel for config in layer.explain().candidates}


def assert_is_the_product(plan, product):
    assert (plan.config, plan.candidates, plan.launches) == (product.config, product.candidates, 1)


@pytest.mark.parametrize("packed", [False, True])
def test_a_pointwise_convolution_is_one_linear_layer(device, packed):
    layer = layer_of("pointwise", torch.bfloat16, device)
    matrix = layer.w[:, :, 0, 0]
    if packed:
        layer, matrix = layer.pack(), st.pack(matrix)
    pixels = layer.x.permute(0, 2, 3, 1)
    assert_is_the_product(layer.explain(), st.explain(st.linear, pixels, matrix, layer.bias))
    layer.check()


def test_patches_that_strides_can_fold_are_one_linear_layer(device):
    layer = Layer((3, 16, 1, 160), (40, 16, 1, 4), torch.bfloat16, device, stride=(1, 4))
    patches, matrix = layer.x.permute(0, 2, 3, 1).view(120, 64), layer.w.permute(0, 2, 3, 1)
    product = st.explain(st.linear, patches, matrix.view(40, 64), layer.bias)
    assert_is_the_product(layer.explain(), product)
    layer.check()


def test_patches_that_strides_cannot_fold_are_right_too(device):
    layer = Layer((2, 3, 64, 48), (40, 3, 16, 16), torch.bfloat16, device, stride=16).pack()
    layer.check()


@pytest.mark.parametrize(("stride", "phases"), [((2, 1), 2), (2, 4), ((2, 3), 6)])
def test_a_strided_transposed_convolution_has_a_part_for_each_phase(device, stride, phases):
    def launches(taps, stride):
        shapes = (8, 64, 40, 40), (64, 64, *taps)
        x, w = (torch.empty(shape, device=device) for shape in shapes)
        x = x.contiguous(memory_format=torch.channels_last)
        return st.explain(st.conv_transpose2d, x, st.pack(w), stride=stride).launches

    down, across = (stride, stride) if isinstance(stride, int) else stride
    assert launches((2 * down, 2 * across), stride) == phases * launches((2, 2), 1)


@pytest.mark.gpu
def test_in_16_bits_a_gpu_runs_the_phases_in_one_launch():
    x = torch.empty(8, 64, 40, 40, dtype=torch.bfloat16, device="cuda")
    x, w = x.contiguous(memory_format=torch.channels_last), x.new_empty(64, 64, 4, 6)
    assert st.explain(st.conv_transpose2d, x, st.pack(w), stride=(2, 3)).launches == 1


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_a_forced_algorithm_has_only_its_own_candidates(device, dtype):
    gemm, winograd = (families(layer_of(kind, dtype, device)) for kind in ("gemm", "winograd"))
    assert gemm
    assert winograd
    assert not any("winograd" in family for family in gemm)
    assert all("winograd" in family for family in winograd)


@pytest.mark.parametrize("dtype", FLOATS, ids=type_name)
def test_the_planner_may_choose_winograd_unless_it_would_round_to_16_bits(device, dtype):
    layer = Layer((1, 64, 28, 28), (64, 64, 3, 3), dtype, device, padding=1).pack()
    offered = any("winograd" in family for family in families(layer))
    assert offered == (device == "cpu" or dtype == torch.float32)


def test_a_config_of_another_algorithm_is_refused(device):
    config = layer_of("winograd", torch.float32, device).explain().config
    with pytest.raises(ValueError, match="is not valid"):
        layer_of("gemm", torch.float32, device)(config=config)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_convolution_is_tuned_once_and_only_for_its_own_geometry(device, tmp_path, monkeypatch):
    store = tmp_path / "tuning.json"
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(store))

    def layer(**parameters):
        return Layer((1, 64, 14, 14), (64, 64, 3, 3), torch.float32, device, **parameters).pack()

    tuned = layer(padding=1)
    with st.tuning():
        assert_within(tuned(), tuned.expected)
        tuned()
    (entry,) = json.loads(store.read_text())["entries"]
    assert (tuned.explain().tuned, tuned.explain().config) == (True, entry["config"])
    assert_within(tuned(), tuned.expected)
    assert not layer(padding=2, dilation=2).explain().tuned
    assert not layer(padding=1, stride=2).explain().tuned
    for algorithm in ("gemm", "winograd"):
        kernel = layer(padding=1, algorithm=algorithm).explain().kernel
        assert ("winograd" in kernel) == (algorithm == "winograd")


def test_a_packed_filter_keeps_few_forms():
    w = torch.randn(32, 32, 3, 3)
    packed = st.pack(w)
    for size in range(4, 40):
        st.conv2d(torch.ones(1, 32, size, size), packed, padding=1, algorithm="winograd")
    assert packed.nbytes <= (1 + 3 * 7.2) * w.nbytes


def test_maps_of_many_sizes_in_turn_settle_on_the_forms_that_are_held():
    w = torch.randn(256, 256, 3, 3) / 48
    packed, maps = st.pack(w), [torch.randn(1, 256, size, size) for size in (7, 10, 13, 16, 20, 28)]
    sizes = []
    for x in maps * 2:
        y = st.conv2d(x, packed, padding=1)
        torch.testing.assert_close(y, torch.conv2d(x, w, padding=1), atol=2e-3, rtol=0)
        sizes.append(packed.nbytes)
    assert len(set(sizes[len(maps) :])) == 1


def test_a_stride_far_beyond_the_filter_is_one_convolution(device):
    x, w = torch.ones(1, 1, 2, 2, device=device), torch.ones(1, 1, 1, 1, device=device)
    assert st.explain(st.conv_transpose2d, x, w, stride=500).launches == 1
    expected = torch.nn.functional.conv_transpose2d(x.cpu(), w.cpu(), stride=500)
    assert torch.equal(st.conv_transpose2d(x, w, stride=500).cpu(), expected)
