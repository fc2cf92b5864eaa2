"""Seeded random models, with views, writes through aliases and shared weights, agree with eager."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from torch_engines import Model, checked, differences

SIDE = 8


def write_through_view(self, a, b):
    a[:, 2:5] = b[:, 1:4] * 0.5
    return a.mT


# Each takes the model and two tensors of [2, SIDE, SIDE], and gives another.
STEPS = [
    lambda self, a, b: self.fc(a),
    lambda self, a, b: self.other(a).relu_() + b,
    lambda self, a, b: F.silu(self.fc(a)) * self.other(a),
    lambda self, a, b: F.linear(a, self.fc.weight.t()),
    lambda self, a, b: self.norm(a + b),
    lambda self, a, b: self.conv(a),
    lambda self, a, b: self.batch_norm(self.conv(a)).relu(),
    lambda self, a, b: a @ b / SIDE,
    lambda self, a, b: F.scaled_dot_product_attention(a, b, self.fc(b)),
    lambda self, a, b: (a @ b.mT).softmax(-1) @ b,
    lambda self, a, b: a.mT,
    lambda self, a, b: a.flip(1),
    lambda self, a, b: a.roll(3, 2),
    lambda self, a, b: a.reshape(2, 2, 4, SIDE).transpose(1, 2).reshape(a.shape),
    lambda self, a, b: torch.cat([a[..., ::2], self.fc(b)[..., 4:]], -1),
    lambda self, a, b: F.pad(a[:, 1:], (0, 0, 0, 1)),
    lambda self, a, b: a - b.mean(1, keepdim=True),
    lambda self, a, b: a * b[:1, :, :1].sigmoid() + self.fc.weight,
    lambda self, a, b: torch.maximum(a, b).tanh(),
    lambda self, a, b: a.mul_(0.5),
    write_through_view,
]


def random_model(seed, length=24):
    choose = random.Random(seed)
    recent = 4
    program = [
        (choose.choice(STEPS), -choose.randint(1, recent), choose.randrange(recent + at))
        for at in range(length)
    ]
    returned = choose.sample(range(length), 4)

    def forward(self, x):
        values = [x * scale for scale in (1, -1, 0.5, 2)]
        for step, a, b in program:
            values.append(step(self, values[a], values[b]))
        return [*values[-2:], *(values[at] for at in returned)]

    layers = {"fc": nn.Linear(SIDE, SIDE), "other": nn.Linear(SIDE, SIDE)}
    norms = {"norm": nn.LayerNorm(SIDE), "batch_norm": nn.BatchNorm1d(SIDE)}
    return Model(forward, **layers, **norms, conv=nn.Conv1d(SIDE, SIDE, 3, padding=1))


@pytest.mark.parametrize("seed", range(4))
def test_random_models(seed):
    checked(random_model(seed), torch.randn(2, SIDE, SIDE))


def test_a_random_model_from_eight_threads(device, inference):
    model = random_model(100, length=12).to(device)
    inputs = torch.randn(8, 2, SIDE, SIDE, device=device)
    engine = checked(model, inputs[0])
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: [engine(x) for _ in range(20)], inputs))
    for x, repeats in zip(inputs, results, strict=True):
        assert not differences(engine, repeats[0], model(x))
        assert all(all(map(torch.equal, each, repeats[0])) for each in repeats)
