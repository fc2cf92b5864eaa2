"""On a GPU, attention's own blocks turn the queries and keys and append to the caches."""

import copy
from dataclasses import dataclass

import pytest
import torch
from torch import nn

from sateen.torch import build

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("inference")]


@dataclass
class Case:
    batch: int = 1
    heads: int = 32
    key_heads: int = 8
    tokens: int = 1
    features: int = 64
    capacity: int = 512
    dtype: torch.dtype = torch.bfloat16
    interleaved: bool = False
    token_major: bool = False
    fused: bool = True


class Step(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case = case
        axes = (case.key_heads, case.capacity)[:: -1 if case.token_major else 1]
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(case.batch, *axes, case.features))
        self.to(case.dtype).eval()

    def turned(self, x, cos, sin):
        if self.case.interleaved:
            return x * cos + torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2) * sin
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat((-high, low), -1) * sin

    def appended(self, cache, position, new):
        if self.case.token_major:
            return cache.index_copy_(1, position, new.transpose(1, 2)).transpose(1, 2)
        return cache.index_copy_(2, position, new)

    def forward(self, qkv, cos, sin, position, mask):
        case = self.case
        q, k, v = qkv.transpose(1, 2).split((case.heads, case.key_heads, case.key_heads), 1)
        q = self.turned(q, cos, sin)
        keys = self.appended(self.keys, position, self.turned(k, cos, sin))
        values = self.appended(self.values, position, v)
        return nn.functional.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)


def inputs(case, first):
    """The mask leaves few keys, so a stale last one would change the result much."""
    position = first + torch.arange(case.tokens)
    angle = 6 * torch.rand(case.tokens, case.features)
    qkv = torch.randn(case.batch, case.tokens, case.heads + 2 * case.key_heads, case.features)
    age = position[:, None] - torch.arange(case.capacity)
    mask = torch.zeros(age.shape).masked_fill((age < 0) | (age > 2), -torch.inf)
    qkv, cos, sin, mask = (x.to(case.dtype) for x in (qkv, angle.cos(), angle.sin(), mask))
    return qkv, cos, sin, position, mask


CASES = {
    "grouped": Case(),
    "batched": Case(batch=3, heads=9, key_heads=3, dtype=torch.float16),
    "wide": Case(batch=2, heads=8, features=128, capacity=2048),
    "one key head": Case(heads=8, key_heads=1, features=256),
    "short cache": Case(capacity=60),
    "several tokens": Case(batch=2, heads=8, key_heads=2, tokens=3),
    "interleaved": Case(interleaved=True),
    "token-major cache": Case(batch=2, heads=8, key_heads=4, token_major=True),
    "unaligned": Case(heads=4, key_heads=4, features=20),
    "float32": Case(heads=4, key_heads=2, dtype=torch.float32),
    "many sequences": Case(batch=64, heads=8, capacity=300, fused=False),
    "a prompt": Case(heads=8, key_heads=2, tokens=128, fused=False),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_step_reads_what_it_and_the_last_have_appended(case):
    model = Step(case)
    reference = copy.deepcopy(model).double()
    example = [x.cuda() for x in inputs(case, 0)]
    engine = build(model.cuda(), tuple(example))
    last = case.capacity - case.tokens
    for first in (0, 1, 2, last // 2, last // 2 + 1, last - 1, last, 1):
        given = inputs(case, first)
        expected = reference(*(x.double() if x.is_floating_point() else x for x in given))
        result = engine(*(x.cuda() for x in given)).cpu().double()
        torch.testing.assert_close(
            result, expected, rtol=0, atol=6 * torch.finfo(case.dtype).eps + 1e-5
        )
    kernels = [step.kernel for step in engine.report(*example).steps if step.operation == "scatter"]
    assert [kernel.endswith("-in-attention") for kernel in kernels] == [case.fused] * 2


def test_a_position_past_the_cache_is_refused_and_writes_nothing():
    case = Case()
    good, bad = (tuple(x.cuda() for x in inputs(case, first)) for first in (1, case.capacity))
    engine = build(Step(case).cuda(), good)
    before = engine(*good)
    engine(*bad)
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match="outside its axis"):
        engine(*good)
    # The key 0 of the next head lies just past the end.
    assert torch.equal(engine(*good), before)
