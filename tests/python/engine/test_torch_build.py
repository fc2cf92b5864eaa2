"""What `build` takes, how it names things, and what it refuses."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sateen.torch import build
from torch_engines import Model, checked


class Keywords(nn.Module):
    def forward(self, x, scale=1.0, mask=None, extra=None):
        return {"sum": x * scale + extra["bias"], "none": None, "parts": (x[0], ~mask)}


def test_inputs_and_outputs_have_the_models_names_and_order():
    x, mask = torch.randn(2, 3), torch.tensor([True, False])
    engine = build(Keywords(), {"extra": {"bias": x}, "mask": mask, "scale": 3.0, "x": x})
    assert [each.name for each in engine.inputs] == ["x", "mask", "extra_bias"]
    assert engine.outputs == ("sum", "parts_0", "parts_1")
    total, _, hidden = engine(x, extra_bias=torch.ones(2, 3), mask=mask)
    torch.testing.assert_close(total, x * 3 + 1)
    assert hidden.tolist() == [False, True]


def test_steps_are_named_by_module_and_can_be_tuned(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SATEEN_TUNING_FILE", str(tmp_path / "tuning.json"))
    model = Model(lambda self, x: self.block(x), block=nn.Sequential(nn.Linear(24, 8)))
    x = torch.randn(3, 24)
    engine = checked(model, x, tune=True)
    assert "tuning: 100%" in capsys.readouterr().err
    assert "block.0" in [step.name for step in engine.report(x).steps]


def test_writes_are_seen_through_views():
    def forward(_, x):
        y = x * 2
        row, whole = y[0], y.contiguous()
        y[:, 1:3] += 1
        row.neg_()
        y[y > 1] = 0
        return y, row, whole.view(-1)

    checked(Model(forward), torch.randn(3, 4))


def test_autocast_and_grad_mode_inside_the_model():
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            y = self.fc(x)
        with torch.enable_grad():
            return y, x + 1

    checked(Model(forward, fc=nn.Linear(8, 8)), torch.randn(3, 8))


def test_every_missing_operator_is_listed_with_its_place():
    model = Model(
        lambda self, x: (self.ranks(x), self.volume(x), self.exact(x), x.nonzero().sum(0)),
        ranks=Model(lambda _, x: (x.topk(2).values, F.max_pool2d(x[0], 2, return_indices=True))),
        volume=nn.Conv3d(1, 1, 1),
        exact=Model(lambda _, x: x.double().sin().float()),
    )
    with pytest.raises(ValueError, match="the engine lacks") as refusal:
        build(model, torch.randn(1, 1, 2, 2, 2))
    assert [line.strip() for line in str(refusal.value).splitlines()[1:]] == [
        "aten.topk, in ranks",
        "result 1 of aten.max_pool2d_with_indices, in ranks",
        "aten.conv3d in 3-D, in volume",
        "the type float64, in exact",
        "aten.nonzero (a size or a Python number that depends on a tensor's values), in forward",
    ]


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nn.Sequential(nn.Dropout()), r"dropout in 0 is in training mode; call .* eval\(\)"),
        (nn.Sequential(nn.BatchNorm1d(4)), "batch_norm in 0 is in training mode"),
        (Model(lambda _, x: x.add_(1)), "writes to its input x_0"),
        (Model(lambda _, x: x if x.sum() > 0 else -x), "torch.export cannot trace"),
        (Model(lambda _, x: None), "returns no tensor"),
        (Model(lambda self, x: x * self.w.float(), w=torch.ones(4).double()), "float64, in w"),
    ],
    ids=["dropout", "batch norm", "input", "branch", "no output", "weight"],
)
def test_refused_models(model, message):
    with pytest.raises(ValueError, match=message):
        build(model, torch.randn(2, 4))


def test_refused_arguments():
    model, x = nn.Linear(4, 2), torch.randn(2, 4)
    with pytest.raises(TypeError, match="model is a function"):
        build(lambda x: x, x)
    with pytest.raises(TypeError, match="example_inputs is a list"):
        build(model, [x])
    with pytest.raises(TypeError, match="does not fit the model's forward"):
        build(model, {"image": x})
    with pytest.raises(ValueError, match="holds no tensor"):
        build(model, (3,))
    with pytest.raises(ValueError, match="dynamic_shapes does not fit"):
        build(model, x, dynamic_shapes={"image": {0: torch.export.Dim("n")}})
    with pytest.raises(ValueError, match="conv_algorithm"):
        build(model, x, conv_algorithm="fft")


def test_casts_and_comparisons_round_as_in_pytorch(device):
    def forward(self, ones, x):
        y = self.fc(ones).float()
        return (y + 2**-10).bfloat16().float(), (y * 1e5).half().float(), self.fc(x) >= 0.7

    model = Model(forward, fc=nn.Linear(16, 16, bias=False)).to(device, torch.bfloat16)
    nn.init.eye_(model.fc.weight)
    ones = torch.ones(4, 16, dtype=torch.bfloat16, device=device)
    rounded, overflowed, reached = build(model, (ones, ones * 0.7))(ones, ones * 0.7)
    assert (rounded == 1).all()
    assert overflowed.isinf().all()
    assert reached.all()


def test_zeros_of_a_convolution_are_exact_before_a_comparison_or_a_root(device):
    def forward(self, mask, x):
        return self.conv(mask) > 0, torch.sqrt(self.conv(x) + 1e-6)

    model = Model(forward, conv=nn.Conv2d(64, 64, 3, padding=1, bias=False)).to(device)
    nn.init.ones_(model.conv.weight)
    mask = torch.ones(1, 64, 28, 28, device=device)
    mask[..., 5:18, 7:20] = 0
    x = mask * torch.rand_like(mask) * 100
    covered, root = build(model, (mask, x))(mask, x)
    assert torch.equal(covered, F.max_pool2d(mask, 3, 1, 1) > 0)
    torch.testing.assert_close(root[~covered], torch.full_like(root[~covered], 1e-3))


def test_as_strided_sees_pytorchs_strides(device):
    def forward(self, x):
        y = self.norm(x)
        turned = x.transpose(0, 2) * 2
        return y[:, 0].as_strided((2, 16), (16, 1)), turned[1:].as_strided((3, 5), (7, 2))

    model = Model(forward, norm=nn.LayerNorm(16)).to(device)
    checked(model, torch.randn(2, 4, 16, device=device))


def test_layer_norm_of_a_constant_row(device):
    model = nn.LayerNorm(768, eps=1e-12, device=device)
    nn.init.ones_(model.bias)
    x = torch.full((2, 768), 987.6, device=device)
    assert (build(model, x)(x) == 1).all()


def test_a_negative_token_number_is_refused():
    engine = build(nn.Embedding(9, 8).eval(), torch.tensor([1]))
    with pytest.raises(ValueError, match="index was outside its axis"):
        engine(torch.tensor([-1]))


def test_dynamic_shapes_name_inputs_that_forward_takes_as_kwargs():
    class Sum(nn.Module):
        def forward(self, x, **kwargs):
            return x + kwargs["y"]

    axes = {0: torch.export.Dim("batch")}
    example = {"y": torch.ones(2, 3), "x": torch.ones(2, 3)}
    engine = build(Sum(), example, dynamic_shapes={"y": axes, "x": axes})
    assert engine(x=torch.ones(5, 3), y=torch.ones(5, 3)).sum() == 30
