"""`sparsify(model, "auto")`. The choice is tested on given times, since real ones vary."""

import warnings

import pytest
import torch
from torch import nn

from sateen.torch import sparsify
from sateen.torch._pruning import auto
from sateen.torch._pruning.selection import block_shape


class Branches(nn.Module):
    """`faint` hardly reaches the output, and `q` and `k` read one tensor."""

    def __init__(self):
        super().__init__()
        self.faint, self.slow, self.q, self.k = (nn.Linear(64, 64) for _ in range(4))
        self.head = nn.Linear(64, 5)

    def forward(self, x):
        x = self.slow(x + 1e-3 * self.faint(x))
        return self.head(self.q(x) * self.k(x))


class GivenTimes:
    """A layer takes 100 us, times 3 / M if it is pruned; `slow` never gains."""

    def __init__(self, *_):
        self.dense = dict.fromkeys(("faint", "slow", "q", "k"), 100.0)

    def use(self, patterns):
        self.pruned = self.dense | {
            name: 110 if name == "slow" else 300 / block_shape(pattern)[1]
            for name, pattern in patterns.items()
        }

    def layer_times(self):
        return self.dense, self.pruned

    def model_times(self):
        return sum(self.dense.values()), sum(self.pruned.values())


def outcome(report):
    return {layer.name: layer.pattern or layer.reason for layer in report.layers}


@pytest.fixture
def batches():
    return torch.randn(2, 100, 64).unbind()


def test_the_least_damaging_layer_goes_first(monkeypatch, batches):
    monkeypatch.setattr(auto, "Trial", GivenTimes)
    report = sparsify(Branches(), "auto", calibration=batches, speedup=1.15)
    found = outcome(report)
    assert 1.15 <= report.speedup < 1.25
    assert found["faint"].startswith("16:2:")
    assert found["q"] == found["k"] == "not needed for the speedup"
    assert found["slow"] == "no pattern is faster here"
    assert f"measured speedup of {report.speedup:.2f}" in str(report)


def test_out_of_reach_is_said_and_fixed_patterns_stay(monkeypatch, batches):
    monkeypatch.setattr(auto, "Trial", GivenTimes)
    with pytest.warns(UserWarning, match="speedup of 9 is out of reach.* reach 1.78"):
        report = sparsify(Branches(), {"*": "auto", "faint": "2:4"}, calibration=batches, speedup=9)
    found = outcome(report)
    assert (found["faint"], found["q"], found["k"]) == ("2:4", "16:2:12", "16:2:12")
    assert found["slow"] == "no pattern is faster here"


def test_on_real_times_it_changes_only_what_it_reports(device):
    model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256), nn.Linear(256, 5))
    with warnings.catch_warnings(action="ignore"):
        report = sparsify(model.to(device), "auto", calibration=[torch.randn(64, 256).to(device)])
    assert report.speedup >= 1
    assert model.training
    for layer in report.layers:
        assert model.get_submodule(layer.name).weight.all() == (layer.pattern is None)


def test_bad_arguments(batches):
    for pattern, options, message in (
        ("auto", {}, "on calibration"),
        ("auto", {"calibration": batches, "speedup": 1}, "above 1"),
        ("auto", {"calibration": batches, "speedup": float("nan")}, "above 1"),
        ("2:4", {"speedup": 2}, "for the pattern 'auto'"),
    ):
        with pytest.raises(ValueError, match=message):
            sparsify(Branches(), pattern, **options)
