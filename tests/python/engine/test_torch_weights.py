"""Weights keep the model's names through folding, merging, tying, pruning and saving."""

import copy
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from transformers.pytorch_utils import Conv1D

import sateen as st
from sateen.torch import build, sparsify
from streams import STALL_CYCLES
from torch_engines import Model, assert_agrees, checked


def test_update_weights_takes_a_whole_state_dict(device):
    def forward(self, image, tokens):
        x = self.norm(self.conv(image)).relu().flatten(2).mT + self.embed(tokens)
        return self.head(F.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x)))

    def made():
        linear = {name: nn.Linear(16, 16) for name in ("q", "k", "v", "spare")}
        convolution = {"conv": nn.Conv2d(3, 16, 3), "norm": nn.BatchNorm2d(16)}
        tied = {"embed": nn.Embedding(32, 16), "head": nn.Linear(16, 32, bias=False)}
        tied["head"].weight = tied["embed"].weight
        convolution["norm"].running_var.uniform_(0.5, 2)
        return Model(forward, **linear, **convolution, **tied).to(device)

    first, second = made(), made()
    inputs = torch.randn(2, 3, 4, 4, device=device), torch.randint(32, (2, 4), device=device)
    engine = checked(first, *inputs)
    engine.update_weights(second.state_dict())
    assert_agrees(engine, second, *inputs)

    for name in "norm.running_mean", "k.weight", "head.weight":
        second.state_dict()[name].normal_()
        engine.update_weights({name: second.state_dict()[name]})
        assert_agrees(engine, second, *inputs)


def test_the_engine_has_its_own_weights(device):
    model, x = nn.Linear(16, 16, device=device), torch.randn(4, 16, device=device)
    engine, before = build(model, x), copy.deepcopy(model)
    model.weight.data.mul_(20)
    assert_agrees(engine, before, x)


def test_weights_at_odd_addresses_as_in_a_mapped_checkpoint():
    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    mapped = torch.frombuffer(bytearray(17), dtype=torch.float32, offset=1)
    model.bias = nn.Parameter(mapped.copy_(model.bias.detach()))
    checked(model, x).update_weights(model.state_dict())


def test_pruned_layers_stay_compressed_in_the_file(device, tmp_path):
    model = nn.Sequential(nn.Linear(128, 128), nn.GELU(), Conv1D(128, 128)).eval()
    sparsify(model, {"0": "2:4", "2": "2:4"})
    model.to(device, torch.float16)
    x = torch.randn(8, 128, device=device).half()
    checked(model, x).save(tmp_path / "pruned.engine")
    assert (tmp_path / "pruned.engine").stat().st_size < 1.25 * model[0].weight.nbytes

    loaded = st.Engine.load(tmp_path / "pruned.engine", device=device)
    assert_agrees(loaded, model, x)
    for layer in model[0], model[2]:
        layer.weight.data.neg_()
    loaded.update_weights(model.state_dict())
    assert_agrees(loaded, model, x)


def test_a_quarter_of_the_weights_take_under_three_tenths_of_the_bytes(tmp_path):
    x, file = torch.randn(1, 512, 2, 3), tmp_path / "pruned.engine"
    pruned = nn.Conv2d(512, 512, 1).eval()
    sparsify(pruned, "64:2:8")
    del pruned.sparsity  # as if something else had pruned it
    checked(pruned, x).save(file)
    assert file.stat().st_size < 0.3 * pruned.weight.nbytes

    loaded = st.Engine.load(file)
    pruned.weight.data.neg_()
    loaded.update_weights(pruned.state_dict())
    assert_agrees(loaded, pruned, x)
    with pytest.raises(ValueError, match="must have the zeros of 64:2:8"):
        loaded.update_weights({"weight": torch.ones(512, 512, 1, 1)})


def test_mutated_buffers_are_state(device):
    def forward(self, x, place):
        self.cache[:, place] = x
        self.recent[:, 1:] = self.recent[:, :-1].clone()
        self.recent[:, 0] = x[:, 0]
        before = self.calls.clone()
        self.calls += 1
        return self.cache.sum(1), self.recent * 1, before

    buffers = {"cache": torch.zeros(2, 6, 4), "recent": torch.zeros(2, 3, 4)}
    model = Model(forward, **buffers, calls=torch.tensor(0)).to(device)
    start = copy.deepcopy(model.state_dict())

    def inputs(step):
        return torch.randn(2, 1, 4, device=device), torch.tensor([step], device=device)

    engine = build(model, inputs(0))
    assert model.calls == 0
    for step in range(4):
        assert_agrees(engine, model, *inputs(step))
    engine.update_weights(start)
    model.load_state_dict(start)
    assert_agrees(engine, model, *inputs(5))
    with pytest.raises(ValueError, match="caches"):
        engine.update_weights({"caches": start["cache"]})


def test_a_cache_object_is_state_only_if_its_tensors_are_buffers():
    def forward(self, x):
        self.cache.keys[:2].add_(x)
        return self.cache.keys * 1

    cache, x = SimpleNamespace(keys=torch.zeros(4)), torch.randn(2)
    with pytest.raises(ValueError, match="register_buffer"):
        build(Model(forward, cache=cache), x)
    model = Model(forward, cache=cache, keys=cache.keys)
    assert_agrees(checked(model, x), model, x)


def test_a_buffer_that_is_assigned_is_state():
    def forward(self, x):
        self.total = self.total + x
        return self.total * 2

    model, x = Model(forward, total=torch.zeros(2)), torch.randn(2)
    assert_agrees(checked(model, x), model, x)


@pytest.mark.gpu
def test_a_filter_is_used_again_before_the_device_has_laid_it_out():
    x = torch.randn(1, 64, 16, 16, device="cuda")
    for _ in range(2):  # the first round loads the kernels, which waits for the device
        conv = nn.Conv2d(64, 64, 3, padding=1, device="cuda")
        model = Model(lambda self, x: self.conv(self.conv(x)), conv=conv)
        engine = build(model, x)
        torch.cuda._sleep(STALL_CYCLES)
        assert_agrees(engine, model, x)
