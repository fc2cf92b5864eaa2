"""torch.ops.sateen: values, traced shapes and strides, compilation, export and refusals."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import forward_ad

import sateen.torch  # noqa: F401

ops = torch.ops.sateen

ACTIVATIONS = {
    "relu": F.relu,
    "relu6": F.relu6,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
    "silu": F.silu,
    "sigmoid": F.sigmoid,
    "tanh": F.tanh,
    "hardswish": F.hardswish,
}

# The operator, the shapes of its tensors, and its settings.
TYPICAL = [
    ("linear", [(2, 5, 8), (6, 8), (6,)], {}),
    ("matmul", [(2, 1, 5, 8), (3, 8, 6)], {}),
    ("conv1d", [(2, 4, 11), (6, 4, 3), (6,)], {"stride": 2, "padding": 1}),
    ("conv2d", [(2, 4, 9, 7), (6, 2, 3, 2), (6,)], {"dilation": (2, 1), "groups": 2}),
    ("conv_transpose2d", [(2, 4, 5, 3), (4, 3, 3, 3)], {"stride": 2, "output_padding": (1, 0)}),
]
EDGES = [
    ("linear", [(8,), (6, 8)], {}),
    ("linear", [(0, 8), (6, 8)], {}),
    ("matmul", [(8,), (8,)], {}),
    ("matmul", [(8,), (2, 8, 3)], {}),
    ("matmul", [(2, 3, 8), (8,)], {}),
    ("conv1d", [(4, 11), (6, 4, 3)], {}),
    ("conv2d", [(0, 4, 5, 5), (6, 4, 3, 3)], {}),
    ("conv2d", [(4, 5, 6), (6, 4, 3, 3)], {"stride": (1, 2), "padding": (2, 0)}),
    ("conv2d", [(2, 1, 5, 5), (6, 1, 3, 3)], {}),
    ("conv_transpose2d", [(2, 4, 1, 1), (4, 3, 3, 3)], {"groups": 2, "dilation": 2, "padding": 1}),
]


def reference(name, tensors, settings):
    function = torch.matmul if name == "matmul" else getattr(F, name)
    return function(*(each.cpu().double() for each in tensors), **settings).float()


def second_axis_innermost(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize(("name", "shapes", "settings"), TYPICAL)
def test_fused_operators_pass_opcheck(device, name, shapes, settings):
    x, *others = (torch.randn(shape, device=device) for shape in shapes)
    tensors = (second_axis_innermost(x), *others)
    product = reference(name, tensors, settings)
    residual = torch.randn(product.shape[1:])
    keywords = settings | {"residual": residual.to(device), "activation": "relu"}
    operator = getattr(ops, name)
    torch.testing.assert_close(operator(*tensors, **keywords).cpu(), (product + residual).relu())
    torch.library.opcheck(operator, tensors, keywords)


@pytest.mark.parametrize(("name", "shapes", "settings"), EDGES)
def test_edge_shapes_pass_opcheck(name, shapes, settings):
    tensors, operator = tuple(map(torch.randn, shapes)), getattr(ops, name)
    torch.testing.assert_close(operator(*tensors, **settings), reference(name, tensors, settings))
    torch.library.opcheck(operator, tensors, settings)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(name):
    x = torch.linspace(-8, 8, 64).view(8, 8)
    torch.testing.assert_close(ops.linear(x, torch.eye(8), activation=name), ACTIVATIONS[name](x))


def test_a_convolution_follows_the_layout_of_x_or_else_of_the_weight():
    x, w = torch.randn(2, 4, 5, 5), torch.randn(6, 4, 3, 3)
    x_last, w_last = second_axis_innermost(x), second_axis_innermost(w)
    assert ops.conv2d(x, w_last).is_contiguous()
    for image, weight in [(x_last, w), (x_last[:, :, ::2], w), (x[:, :, :1, :1], w_last)]:
        assert ops.conv2d(image, weight, padding=2).is_contiguous(memory_format=torch.channels_last)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(4, 8, 3, 2, 1), nn.Linear(8, 8)

    def forward(self, x):
        image = ops.conv2d(x, self.conv.weight, self.conv.bias, 2, 1, activation="relu")
        tokens = image.flatten(2).mT
        y = ops.linear(tokens, self.linear.weight, self.linear.bias, residual=tokens)
        return ops.matmul(y, tokens.mT, activation="tanh")


def images(device="cpu"):
    shapes = [(2, 4, 9, 7), (3, 4, 12, 10)]
    return [second_axis_innermost(torch.randn(shape, device=device)) for shape in shapes]


@torch.no_grad()
def test_one_inductor_graph_serves_every_size(device):
    torch.compiler.reset()
    block = Block().to(device)
    compiled = torch.compile(block, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in images(device):
            torch.testing.assert_close(compiled(x), block(x))


@torch.no_grad()
def test_an_exported_program_serves_other_sizes_after_saving():
    block, (first, second), file = Block(), images(), io.BytesIO()
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.export.export(block, (first,), dynamic_shapes=(sizes,)).run_decompositions()
    assert ops.conv2d.default in {node.target for node in program.graph.nodes}
    torch.export.save(program, file)
    torch.testing.assert_close(torch.export.load(file).module()(second), block(second))


def test_a_weight_without_values_is_refused():
    with pytest.raises(ValueError, match="on cpu, meta"):
        ops.linear(torch.ones(2, 2), torch.ones(2, 2, device="meta"))


def test_gradients_are_refused():
    x, needy = torch.randn(4, 4), torch.randn(4, 4, requires_grad=True)
    with pytest.raises(ValueError, match="linear: weight requires a gradient"):
        ops.linear(x, needy)
    with pytest.raises(ValueError, match="matmul: residual requires a gradient"):
        ops.matmul(x, x, residual=needy)
    with pytest.raises(ValueError, match="x requires a gradient"):
        torch.func.grad(lambda each: ops.linear(each, x).sum())(x)
    with forward_ad.dual_level(), pytest.raises(ValueError, match="x requires a gradient"):
        ops.linear(forward_ad.make_dual(x, x), x)
    with pytest.raises(RuntimeError, match="weight requires a gradient"):
        torch.compile(Block(), fullgraph=True, backend="aot_eager")(images()[0])
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            torch.testing.assert_close(ops.linear(x, needy), x @ needy.T)


@pytest.mark.parametrize("where", ["cpu", "meta"])
@pytest.mark.parametrize(
    ("name", "shapes", "settings", "message"),
    [
        ("linear", [(2, 3), (4, 5)], {}, r"x has shape \[2, 3\] and weight \[4, 5\]"),
        ("linear", [(2, 3), (4, 3)], {"activation": "swish"}, "activation is 'swish'"),
        ("matmul", [(2, 3, 3), (4, 3, 3)], {}, "axes that broadcast"),
        ("conv1d", [(5,), (2, 2, 3)], {}, "must have 3 axes"),
        ("conv2d", [(1, 3, 5, 5), (2, 2, 3, 3)], {}, "must have 2 channels"),
        ("conv2d", [(1, 2, 2, 5), (2, 2, 3, 3)], {}, r"would be \[0, 3\]"),
        ("conv2d", [(1, 2, 5, 5), (2, 2, 3, 3)], {"stride": 0}, "stride is"),
    ],
)
def test_bad_arguments_are_refused_when_run_or_traced(where, name, shapes, settings, message):
    with pytest.raises(ValueError, match=message):
        getattr(ops, name)(*(torch.ones(shape, device=where) for shape in shapes), **settings)
