"""What torchao makes on a GPU: int4 in tiles or in pairs, and FP8 with rounded activations."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torchao import quantization as ao
from torchao.float8.inference import Float8MMConfig
from torchao.quantization.quantize_.workflows import QuantizeTensorToFloat8Kwargs

from sateen.torch import _private as private
from sateen.torch import build, optimize, report
from sateen.torch._quantization.foreign import torchao_tensors

pytestmark = pytest.mark.usefixtures("inference")

BF16 = torch.bfloat16
# Else torchao changes the precision of float32 products for the whole process.
QUIET = {"set_inductor_config": False}


def tile_words(codes):
    """Each word as the thread of PyTorch's packing kernel for NVIDIA makes it."""
    codes = codes.tolist()
    words = np.zeros((len(codes) // 8, len(codes[0]) // 128, 32, 4), np.uint32)
    for tile, outer, lane, inner in itertools.product(*map(range, words.shape)):
        row, first = codes[8 * tile + lane // 4], 128 * outer + 32 * inner + 2 * (lane % 4)
        steps = 0, 8, 16, 24, 1, 9, 17, 25
        words[tile, outer, lane, inner] = sum(
            row[first + step] << 4 * at for at, step in enumerate(steps)
        )
    return torch.from_numpy(words.view(np.int32))


def random_int4(rows, columns, group):
    """Codes from 0 to 15, scales and offsets [groups, N], and the weight that they stand for."""
    codes = torch.randint(16, (rows, columns))
    scales = (0.01 + 0.02 * torch.rand(columns // group, rows)).to(BF16)
    offsets = (0.02 * torch.randn(columns // group, rows)).to(BF16)
    # Groups of equal elements. torchao gives them the least scale that bfloat16 has.
    scales[0, :2], offsets[0, :2] = torch.tensor([0, torch.finfo(BF16).tiny]), 5
    scale, offset = (x.float().T.repeat_interleave(group, 1) for x in (scales, offsets))
    return codes, scales, offsets, (codes - 8) * scale + offset


def in_tiles(rows, columns, group, tile_rows=8):
    """The padding is random too, so that reading it would show."""
    padded = rows + -rows % tile_rows, columns + -columns % 1024
    codes, scales, offsets, dense = random_int4(*padded, group)
    parts = tile_words(codes), torch.stack((scales, offsets), 2)
    return ao.Int4TilePackedTo4dTensor(*parts, [1, group], (rows, columns)), dense[:rows, :columns]


def in_pairs(rows, columns, group):
    codes, scales, offsets, dense = random_int4(rows, columns, group)
    data = np.zeros((rows, columns // 2), np.uint8)
    for (row, column), code in np.ndenumerate(codes.numpy()):
        data[row, column // 2] |= int(code - 8) % 16 << 4 * (column % 2)
    data = torch.from_numpy(data.view(np.int8))
    return ao.Int4Tensor(data, scales, offsets, [1, group], (rows, columns)), dense


@pytest.fixture(autouse=True)
def _mslk(monkeypatch):
    """Tracing an `Int4Tensor` asks mslk for the shape of the result. Its values are no numbers."""

    def product(x, codes, *_):
        return x.new_full((len(x), len(codes)), torch.nan)

    monkeypatch.setattr(torch.ops.mslk, "bf16i4bf16_rowwise", product, raising=False)


def layer_with(weight, device="cpu"):
    layer = nn.Linear(*weight.shape[::-1], dtype=weight.dtype, device=device)
    layer.weight = nn.Parameter(weight.to(device), requires_grad=False)
    return nn.Sequential(layer).eval()


def error(found, expected):
    """That of the worst output, beside its own size, or the typical one if that is more."""
    found, expected = found.float().cpu(), expected.float().cpu()
    assert found.shape == expected.shape
    sizes = expected.norm(dim=0)
    return ((found - expected).norm(dim=0) / sizes.clamp(min=sizes.median())).max().item()


def check(model, x, expected, tolerance, format, activations=False):
    """Both ways of running it are right, and every layer is on a kernel that reads the codes."""
    fast = optimize(model, (x,))
    assert error(fast(x), expected) < tolerance
    assert error(build(model, x)(x), expected) < tolerance
    found = report(fast)
    names = [name for name, each in model.named_children() if isinstance(each, nn.Linear)]
    assert [(each.name, each.format, each.activations, each.reason) for each in found.layers] == [
        (name, format, activations, None) for name in names
    ]
    # On a GPU, that would write the weight as floats in each call.
    assert not [each for each in found.layers if x.is_cuda and "decoded" in each.config]
    assert not [each for each in found.steps if each.reason]
    return fast


@pytest.mark.parametrize(
    ("make", "shape", "group"),
    [
        (in_tiles, (16, 1024), 128),
        (in_tiles, (21, 96), 32),
        (in_tiles, (43, 1280), 256),
        (in_pairs, (24, 256), 128),
        (in_pairs, (21, 96), 32),
    ],
)
def test_int4_from_its_parts(device, make, shape, group):
    weight, dense = make(*shape, group)
    model, x = layer_with(weight, device), torch.randn(16, shape[1]).to(BF16)
    expected = x.float() @ dense.T + model[0].bias.cpu()
    fast = check(model, x.to(device), expected, 0.02, "int4")
    if device == "cpu":  # the repacking is folded, and so is no step of a call
        assert not report(fast).steps


@pytest.mark.parametrize("make", [in_tiles, in_pairs])
def test_int4_is_read_exactly_and_its_changes_are_seen(make):
    (weight, dense), (other, changed) = make(21, 96, 32), make(21, 96, 32)
    weight.act_pre_scale = other.act_pre_scale = factors = torch.rand(96) + 0.5
    model, x = layer_with(weight), torch.randn(16, 96)
    model[0].bias = None
    fast = check(model, x, x * factors @ dense.T, 1e-5, "int4")
    model.load_state_dict({"0.weight": other})
    assert error(fast(x), x * factors @ changed.T) < 1e-5


def refuses(weight, reason):
    with pytest.raises(ValueError, match=f"build: in 0, Sateen lacks {reason}"):
        build(layer_with(weight), torch.zeros(1, weight.shape[1], dtype=BF16))


def test_tiles_of_rocm_are_refused(monkeypatch):
    reason = "this packing of torchao's Int4TilePackedTo4dTensor"
    refuses(in_tiles(21, 96, 32, tile_rows=16)[0], reason)
    weight, _ = in_tiles(16, 96, 32)
    assert torchao_tensors.refusal(weight) is None
    monkeypatch.setattr(torch.version, "hip", "7.0")
    refuses(weight, reason)


@pytest.mark.parametrize("differs", [False, True])
def test_pytorch_is_asked_how_it_packs_tiles(monkeypatch, request, differs):
    def pack(pairs, _):
        halves = (pairs & 15, pairs >> 4) if differs else (pairs >> 4, pairs & 15)
        return tile_words(torch.stack(halves, 2).flatten(1))

    weight, _ = in_tiles(16, 96, 32)
    monkeypatch.setattr(private, "pack_int4_for_gpu", pack)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    torchao_tensors._packs_known_tiles.cache_clear()
    request.addfinalizer(torchao_tensors._packs_known_tiles.cache_clear)
    assert (torchao_tensors.refusal(weight) is not None) == differs


@pytest.mark.parametrize(
    ("make", "part", "change"),
    [
        (in_tiles, "qdata", lambda x: x.reshape(2, 16, 32, 2)),
        (in_tiles, "qdata", lambda x: x.long()),
        (in_tiles, "scale_and_zero", lambda x: x.transpose(0, 1)),
        (in_pairs, "qdata", lambda x: x.view(torch.int32)),
        (in_pairs, "zero_point", lambda x: x.T),
        (in_pairs, "block_size", lambda _: [2, 32]),
    ],
)
def test_int4_parts_that_do_not_fit_are_refused(make, part, change):
    weight, _ = make(16, 96, 32)
    setattr(weight, part, change(getattr(weight, part)))
    refuses(weight, f"this packing of torchao's {type(weight).__name__}")


@pytest.mark.parametrize("kind", [ao.Int4PreshuffledTensor, ao.Int4PlainInt32Tensor])
def test_other_int4_layouts_are_refused_by_name(kind):
    plain, _ = in_pairs(16, 96, 32)
    zeros = "group_zero" if kind is ao.Int4PreshuffledTensor else "zero_point"
    settings = {"block_size": [1, 32], "shape": plain.shape, zeros: plain.zero_point}
    refuses(kind(plain.qdata, plain.scale, **settings), f"torchao's {kind.__name__}")


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-5),
        ({"hp_value_ub": 1.5}, 1e-5),
        # Here Sateen's rounding is finer, so the two differ by about the size of FP8's.
        ({"hp_value_lb": 20.0}, 0.08),
        ({"granularity": ao.PerTensor()}, 0.08),
        ({"granularity": ao.PerTensor(), "hp_value_ub": 1.5}, 0.08),
        ({"float8_dtype": torch.float8_e5m2}, 0.15),
    ],
)
def test_settings_of_fp8_activations(settings, tolerance):
    rounding = QuantizeTensorToFloat8Kwargs(**settings)
    weight = ao.Float8Tensor.from_hp(
        torch.randn(48, 64),
        granularity=rounding.granularity,
        mm_config=Float8MMConfig(),
        act_quant_kwargs=rounding,
    )
    model, x = layer_with(weight), torch.randn(64, 64) * torch.linspace(0.1, 2, 64)[:, None]
    tokens = ao.Float8Tensor.from_hp(x, **settings).dequantize()
    check(model, x, tokens @ weight.dequantize().T + model[0].bias, tolerance, "fp8", True)


def mlp(config, *sizes):
    first, second = (nn.Linear(*each) for each in itertools.pairwise(sizes))
    model = nn.Sequential(first, nn.GELU(), second).to("cuda", BF16).eval()
    ao.quantize_(model, config)
    return model, torch.randn(64, sizes[0], device="cuda", dtype=BF16)


@pytest.mark.gpu
def test_the_packer_of_these_tests_is_pytorchs():
    codes = torch.randint(16, (24, 1024), dtype=torch.uint8)
    found = private.pack_int4_for_gpu(codes[:, ::2] << 4 | codes[:, 1::2], torch.device("cuda"))
    assert found.equal(tile_words(codes))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("sizes", "group", "algorithm"),
    [
        ((1024, 2048, 256), 128, "tinygemm"),
        ((384, 1152, 100), 128, "tinygemm"),
        ((96, 1056, 43), 32, "tinygemm"),
        ((384, 1152, 100), 64, "hqq"),
    ],
)
def test_int4_as_torchao_makes_it(sizes, group, algorithm):
    config = ao.Int4WeightOnlyConfig(
        group,
        int4_packing_format="tile_packed_to_4d",
        int4_choose_qparams_algorithm=algorithm,
        **QUIET,
    )
    model, x = mlp(config, *sizes)
    assert {type(model[at].weight) for at in (0, 2)} == {ao.Int4TilePackedTo4dTensor}
    fast = check(model, x, model(x), 0.03, "int4")
    token = x[:1].clone()
    assert error(fast(token).T, model(token).T) < 0.1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("granularity", "bound"), [(ao.PerRow(), None), (ao.PerTensor(), None), (ao.PerRow(), 1.0)]
)
def test_fp8_as_torchao_makes_it(granularity, bound):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("torchao needs FP8 tensor cores")
    config = ao.Float8DynamicActivationFloat8WeightConfig(
        granularity=granularity, activation_value_ub=bound, **QUIET
    )
    model, x = mlp(config, 256, 512, 128)
    assert {type(model[at].weight) for at in (0, 2)} == {ao.Float8Tensor}
    # torchao's scales are rounded to bfloat16, so some elements get another code in each layer.
    check(model, x, model(x), 0.12, "fp8", True)
