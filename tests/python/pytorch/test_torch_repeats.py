"""Blocks that repeat are lowered once, and blocks that only look alike are not."""

import copy

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

from sateen.torch import _private as private
from sateen.torch import optimize, report
from sateen.torch._optimize import OptimizedModel

pytestmark = pytest.mark.usefixtures("inference")

DEPTH = 4


@pytest.fixture
def lowered(monkeypatch):
    """The number of linear layers in each graph that PyTorch is asked to lower."""
    counts, lower = [], private.lower

    def noted(module, *args, **kwargs):
        counts.append(sum(x.target is nn.functional.linear for x in module.graph.nodes))
        return lower(module, *args, **kwargs)

    monkeypatch.setattr(private, "lower", noted)
    return counts


class Block(nn.Module):
    def __init__(self, ending, index):
        super().__init__()
        self.ending, self.index = ending, index
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)
        self.norm = nn.BatchNorm1d(8)
        self.register_buffer("state", torch.zeros(8, 8))

    def forward(self, x):
        hidden = (self.up(x.sin() * 2).tanh() + 1).square()
        return self.ending(self, x, self.down(hidden).cos() - 0.5)


def stack(ending, depth=DEPTH):
    return nn.Sequential(*(Block(ending, index) for index in range(depth))).eval()


def residual(block, x, y):
    return x + y


def assert_alike(model, x, **tolerances):
    """In two calls, with what they write to the input and to buffers."""
    eager, fast, twin = copy.deepcopy(model), OptimizedModel(model), x.clone()
    for _ in range(2):
        assert_close(fast(x), eager(twin), check_stride=True, **tolerances)
        assert_close((x, model.state_dict()), (twin, eager.state_dict()), **tolerances)
    assert report(fast).share == 1


def test_blocks_are_lowered_once_and_keep_their_weights_and_names(device, lowered):
    model = stack(residual).to(device)
    fast = optimize(model, (torch.randn(5, 8, device=device),))
    for rows in (5, 7, 9):
        model[2].up.weight.neg_()
        assert_close(fast(x := torch.randn(rows, 8, device=device)), model(x))
    assert lowered == [2, 0] * 2
    names = [f"{index}.{name}" for index in range(DEPTH) for name in ("up", "down")]
    assert [layer.name for layer in report(fast).layers] == names


def test_a_language_models_blocks_are_lowered_once_around_their_caches(device, lowered):
    sizes = {"vocab_size": 50, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=3, initializer_range=0.3)
    model = transformers.LlamaForCausalLM(config).to(device).eval()
    fast, ids = OptimizedModel(model), torch.randint(3, 50, (1, 5), device=device)
    assert torch.equal(*(x.generate(ids, max_new_tokens=5) for x in (fast, model)))
    # For the prompt and for a step: a block before and after its cache is written, and the head.
    assert lowered == [3, 4, 1] * 2
    assert all(step.kernel for step in report(fast).steps)


def writes_its_own(block, x, y):
    y[:, :4].mul_(2)
    return y.add_(x).relu_()


def writes_its_input(block, x, y):
    return x.add_(y)


def is_written_later(block, x, y):
    y[0] = block.state.add_(y)[1]
    return y


def writes_through_a_view(block, x, y):
    row, turned = block.state[1], y.t()
    block.state.add_(y)
    y[0] = 3
    return turned + row


def reshapes_its_input(block, x, y):
    x.t_()
    return x + y


@pytest.mark.parametrize(
    "ending",
    [writes_its_own, writes_its_input, is_written_later, lambda block, x, y: (x + y).t()],
)
def test_writes_and_views_around_a_shared_stretch(lowered, ending):
    assert_alike(stack(ending, 6), torch.randn(8, 8))
    assert sum(lowered) < 2 * 6


def reshapes_after_a_cut(block, x, y):
    kept = y * 2
    block.state.add_(1)
    kept.t_()
    z = (((y.sin() + 1).cos() * 2).tanh() - 1).exp()
    block.state.add_(1)
    z = kept + z
    block.state.add_(1)
    kept.t_()
    return z


def moves_statistics(block, x, y):
    mean, variance = block.norm.running_mean, block.norm.running_var
    earlier = mean[None]
    y = nn.functional.batch_norm(y, mean, variance, training=True, eps=1)
    block.state.add_(mean)
    return y + earlier


@pytest.mark.parametrize(
    "ending",
    [
        lambda block, x, y: y + block.index // 3,
        lambda block, x, y: y.sin() if block.index < 3 else y.cos(),
        lambda block, x, y: y + ((y > 0) + (True if block.index < 3 else 1)),
        lambda block, x, y: y + torch.tensor([block.index] * 8),
        writes_through_a_view,
        reshapes_its_input,
        reshapes_after_a_cut,
        moves_statistics,
    ],
)
def test_blocks_that_only_look_alike(ending):
    assert_alike(nn.Sequential(nn.Tanh(), *stack(ending, 6)).eval(), torch.randn(8, 8))


def test_blocks_of_other_sizes_have_a_template_of_their_own(lowered):
    model = stack(residual, 6)
    for block in model[3:]:
        block.up, block.down = nn.Linear(8, 24), nn.Linear(24, 8)
    assert_alike(model.eval(), torch.randn(8, 8))
    assert lowered == [2, 2, 0]


def test_autocast_that_the_model_turns_on_reaches_only_its_blocks(capfd):
    class Mixed(nn.Sequential):
        def forward(self, x):
            results = []
            for block in self:
                with torch.autocast("cpu", enabled=block.index >= 3):
                    results.append(block(x.bfloat16() if block.index >= 6 else x))
            return results

    assert_alike(
        Mixed(*stack(lambda block, x, y: y, 10)).eval(), torch.randn(8, 8), atol=0.05, rtol=0
    )
    assert not capfd.readouterr().err


def test_random_numbers_are_each_blocks_own():
    model, x, results = stack(lambda block, x, y: y + torch.rand_like(y)), torch.randn(8, 8), []
    for each in (OptimizedModel(model), model):
        torch.manual_seed(1)
        results.append(each(x))
    assert_close(*results)
