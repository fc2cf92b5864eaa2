"""Traces that `optimize` keeps for later processes."""

import copy
import gc
import json
import os
import pickle
import subprocess
import sys
import weakref

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._dynamo.utils import counters
from torch.testing import assert_close

from sateen.torch import optimize, quantize, report, sparsify

pytestmark = [
    pytest.mark.usefixtures("inference"),
    pytest.mark.filterwarnings("error:Sateen cannot keep"),
]

NET = """
import collections, types, torch, torch.nn.functional as F
from torch import nn

GAIN = 1.5

def scaled(by):
    return lambda x, plus=1: x * by + plus

class Net(nn.Module):
    power = 2

    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)
        self.config, self.shift = types.SimpleNamespace(scale=2.0), 1
        self.act, self.last, self.terms = torch.sin, scaled(3), collections.deque([1])

    def finish(self, x):
        return x.tanh() + 1

    def forward(self, x):
        y = self.act(F.gelu(self.norm(self.layer(x)))) * self.config.scale + self.shift
        y = y + len(self.terms) + hasattr(self, "extra")
        return self.last(self.finish(y / 8) ** self.power * GAIN)
"""
# Each is run with `model` and `x` at hand. What it patches is restored afterwards.
CHANGES = {
    "method": "patch(net.Net, 'finish', lambda self, x: x)",
    "method of the instance": "model.finish = torch.cos",
    "PyTorch's method": "patch(nn.Linear, 'forward', lambda self, x: x)",
    "__call__": "patch(nn.Linear, '__call__', lambda self, x: x)",
    "functional": "patch(F, 'gelu', F.relu)",
    "what a functional calls": "patch(torch, 'layer_norm', lambda x, *rest: x)",
    "tensor's method": "patch(torch.Tensor, 'tanh', lambda x: x * 2)",
    "attribute": "model.shift = 2",
    "new attribute": "model.extra = None",
    "class attribute": "patch(net.Net, 'power', 3)",
    "config": "model.config.scale = 3.0",
    "global": "patch(net, 'GAIN', 2.5)",
    "hidden builtin": "undo.enter_context(mock.patch.dict(vars(net), len=lambda x: 5))",
    "native function": "model.act = torch.cos",
    "closure": "model.last = net.scaled(4)",
    "default": "model.last.__defaults__ = (2,)",
    "length": "model.terms.append(1)",
    "submodule": "model.norm = nn.RMSNorm(8).eval()",
    "submodule's setting": "model.norm.eps = 0.5",
    "hook": "model.layer.register_forward_hook(lambda module, args, y: -y)",
    "pre-hook": "model.register_forward_pre_hook(lambda module, args: -args[0])",
    "dtype": "model, x = model.double(), x.double()",
    "shape": "x = torch.randn(5, 8)",
    "strides": "x = x.T.contiguous().T",
    "autocast": "undo.enter_context(torch.autocast('cpu'))",
}
PROGRAM = """
import contextlib, json, sys, torch, torch.nn.functional as F, net
from unittest import mock
from torch import nn
from torch._dynamo.utils import counters
from sateen.torch import optimize
from sateen.torch._optimize import kept_traces

kept_traces._MOST_ENTRIES = 100
torch.set_grad_enabled(False)
for change in json.loads(sys.argv[1]):
    with contextlib.ExitStack() as undo:
        patch = lambda *given: undo.enter_context(mock.patch.object(*given))
        model, x = net.Net().eval(), torch.randn(3, 8)  # each process has weights of its own
        exec(change)
        counters.clear()
        error = (optimize(model, (x,), keep_traces=True)(x) - model(x)).abs().max().item()
        print(json.dumps([counters["stats"]["unique_graphs"], error]))
"""


def in_new_process(folder, changes):
    """The number of traces and the greatest error, after each change."""
    (folder / "program.py").write_text(PROGRAM)
    (folder / "__pycache__").touch()  # so that net.py is read anew
    done = subprocess.run(
        [sys.executable, folder / "program.py", json.dumps(changes)],
        env=os.environ | {"SATEEN_CACHE_DIR": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "cannot keep" not in done.stderr
    return [*map(json.loads, done.stdout.splitlines())]


def test_a_later_process_traces_only_what_has_changed(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    assert in_new_process(tmp_path, [""]) == [[1, pytest.approx(0, abs=1e-4)]]

    # That the entry still serves between the changes shows that each is what rules it out.
    outcomes = in_new_process(tmp_path, [x for change in CHANGES.values() for x in ("", change)])
    for name, plain, changed in zip(CHANGES, outcomes[::2], outcomes[1::2], strict=True):
        assert plain == [0, pytest.approx(0, abs=1e-4)], name
        assert changed == [1, pytest.approx(0, abs=0.5 if name == "autocast" else 1e-4)], name

    (tmp_path / "net.py").write_text(NET.replace("x.tanh() + 1", "x.tanh() + 2"))
    assert in_new_process(tmp_path, [""]) == [[1, pytest.approx(0, abs=1e-4)]]


def test_a_later_process_generates_without_tracing(run_python, cache):
    code = """
import torch, transformers
from torch._dynamo.utils import counters
from sateen.torch import optimize

config = transformers.LlamaConfig(
    vocab_size=50, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=2
)
torch.manual_seed({seed})
model = transformers.LlamaForCausalLM(config).eval()
prompts = [torch.randint(3, 50, (1, length)) for length in (6, {length})]
fast = optimize(model, (prompts[0],), keep_traces=True)
for ids in prompts:
    assert torch.equal(fast.generate(ids, max_new_tokens=4), model.generate(ids, max_new_tokens=4))
print(counters["stats"]["unique_graphs"])
"""
    assert run_python(code.format(seed=0, length=4)) == "3"
    assert run_python(code.format(seed=1, length=9)) == "0"


# A second `optimize` in one process has only the disk to go by, too.


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SATEEN_CACHE_DIR", str(tmp_path))
    return tmp_path / f"traces-{os.getuid()}"


class Net(nn.Module):
    def __init__(self, last=torch.relu):
        super().__init__()
        self.layer, self.last = nn.Linear(256, 256), last
        self.eval()

    def forward(self, x):
        return self.last(self.layer(x))


def traces(model, *batches, fast=None):
    """How many it takes to give the right results for these batch sizes."""
    device = next(model.parameters()).device
    inputs = [torch.randn(each, 256, device=device) for each in batches or (3,)]
    before = counters["stats"]["unique_graphs"]
    fast = fast or optimize(model, (inputs[0],), keep_traces=True)
    for x in inputs:
        assert_close(fast(x), model(x), rtol=1e-4, atol=1e-4)
    return counters["stats"]["unique_graphs"] - before


def test_nothing_is_kept_or_read_by_default(cache):
    model, x = Net(), torch.randn(3, 256)
    optimize(model, (x,))
    assert not cache.exists()
    assert traces(model) == 1
    before = counters["stats"]["unique_graphs"]
    optimize(model, (x,))
    assert counters["stats"]["unique_graphs"] == before + 1


def test_sizes_become_variable_as_without_keeping(device):
    assert traces(Net().to(device), 3) == 1
    assert traces(Net().to(device), 3, 4, 5) == 1
    assert traces(Net().to(device), 7, 3, 9) == 0
    assert traces(Net().to(device), 7, 1) == 1


def test_a_restored_trace_is_guarded(device):
    model = Net().to(device)
    assert traces(model) == 1
    fast = copy.copy(optimize(model, (torch.randn(3, 256, device=device),), keep_traces=True))
    assert traces(model, fast=fast) == 0
    model.layer.weight.mul_(2)
    assert traces(model, fast=fast) == 0
    model.last = torch.tanh
    assert traces(model, fast=fast) == 1
    model.layer.register_forward_hook(lambda module, args, y: -y)
    assert traces(model, fast=fast) == 1


@pytest.mark.parametrize("compress", [lambda x: sparsify(x, "2:4"), lambda x: quantize(x, "int8")])
def test_compressed_layers_run_alike(compress):
    model, x = Net(), torch.randn(3, 256)
    compress(model)
    first = optimize(model, (x,), keep_traces=True)
    before = counters["stats"]["unique_graphs"]
    second = optimize(model, (x,), keep_traces=True)
    assert counters["stats"]["unique_graphs"] == before
    assert torch.equal(first(x), second(x))
    assert str(report(first)) == str(report(second))


def test_an_entry_holds_no_weights_and_a_restored_model_is_freed(cache):
    model = Net()
    assert [traces(model), traces(model)] == [1, 0]
    (entry,) = cache.iterdir()
    assert entry.stat().st_size < model.layer.weight.nbytes / 4
    assert [x.stat().st_mode & 0o777 for x in (cache, entry)] == [0o700, 0o600]
    weight = weakref.ref(model.layer.weight)
    del model
    gc.collect()
    assert weight() is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: x.write_bytes(x.read_bytes()[:-100]),
        lambda x: x.write_bytes(b""),
        lambda x: x.write_bytes(x.read_bytes().replace(b"relu", b"tanh")),
        lambda x: x.write_bytes(pickle.dumps("something else")),
        lambda x: x.chmod(0o666),
    ],
    ids=["truncated", "empty", "altered", "foreign", "open to others"],
)
def test_a_bad_entry_is_replaced(cache, damage):
    assert traces(Net()) == 1
    damage(*cache.iterdir())
    assert [traces(Net()), traces(Net())] == [1, 0]


def test_a_folder_that_is_open_to_others_is_not_used(cache):
    assert traces(Net()) == 1
    cache.chmod(0o777)
    with pytest.warns(UserWarning, match="no access for others"):
        assert traces(Net()) == 1


@torch.compiler.assume_constant_result
def two():
    return 2


@pytest.mark.parametrize(
    "last",
    [
        lambda x: x * 2 if os.getenv("SATEEN_ABSENT") else x,
        lambda x: x * 2 if os.environ.get("SATEEN_ABSENT") else x,
        lambda x: x * 2 if dist.is_initialized() else x,
        lambda x: x * two(),
        lambda x: x * 2 if x.sum() > 0 else x,
    ],
    ids=["getenv", "environ", "distributed", "assumed constant", "graph break"],
)
def test_what_cannot_be_checked_is_not_kept(cache, last):
    with pytest.warns(UserWarning, match="cannot keep this trace"):
        assert traces(Net(last)) >= 1
    assert not [*cache.glob("*")]


def test_a_pytorch_that_lacks_a_part_traces_as_usual(monkeypatch):
    assert traces(Net()) == 1
    monkeypatch.setitem(sys.modules, "torch.fx._graph_pickler", None)
    with pytest.warns(UserWarning, match="cannot keep this trace"):
        assert traces(Net()) == 1
