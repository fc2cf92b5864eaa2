"""The zoo: its harvest, its halves, and runs on a few tiny architectures."""

import json
import math
import signal
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sateen as st
from sateen.bench import _runner, _suites, _zoo_harvest, _zoo_runner
from sateen.bench._problems import Conv, Linear, Matmul
from sateen.bench._results import Results
from sateen.bench._zoo_architectures import DOMAINS, Architecture, _floats
from sateen.bench._zoo_shapes import Harvest, Selection, Use
from sateen.cli import _bench_zoo, main


class Attending(nn.Linear):
    def forward(self, x):
        heads = super().forward(x).unflatten(-1, (2, -1)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads)


def convolutions():
    return nn.Sequential(
        nn.Conv2d(16, 16, (1, 3), stride=(2, 1), padding=(0, 2), dilation=(1, 2)),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.ConvTranspose2d(16, 8, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.Flatten(2),
        nn.Conv1d(8, 4, 5, stride=3),
    )


def missing():
    raise ModuleNotFoundError(name="pictures")


TINY = {
    "text": {
        "b": Architecture(lambda: Attending(24, 16), _floats(x=(5, 24))),
        "a": Architecture(lambda: nn.Linear(24, 16), _floats(input=(5, 24))),
    },
    "vision": {
        "c": Architecture(missing, _floats()),
        "d": Architecture(convolutions, _floats(input=(16, 9, 6))),
    },
}


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(_zoo_harvest, "DOMAINS", TINY)


@pytest.fixture
def zoo(tiny, tmp_path):
    """Runs the zoo at batch 1, and returns its part of the JSON."""

    def run(*options, device="cpu", status=0):
        data = tmp_path / "run.json"
        options = [*options, "--device", device, "--batch", "1", "--json", str(data)]
        assert main(["bench", "zoo", *options]) == status
        (suite,) = json.loads(data.read_text())["suites"]
        return suite

    return run


@pytest.mark.usefixtures("tiny")
def test_each_layer_is_harvested_once_and_a_shared_one_is_not_held_out():
    found = _zoo_harvest.harvest()
    shapes = found.shapes()
    assert found.absent == {"c": "pictures is not installed"}
    assert {str(shape): (o.half, str(o)) for shape, o in shapes.items() if o.batches == [1]} == {
        "5,24,16": ("fit", "few-tokens: a, b"),
        "[2,5,8]@[2,8,5]": ("held-out", "small-batched: b"),
        "[2,5,5]@[2,5,8]": ("held-out", "small-batched: b"),
        "1,16,16@9x6 1x3/2x1 pad 0x2 dilation 1x2": ("held-out", "dilated: d"),
        "1,16,16@5x6 3x3 pad 0 groups 16": ("held-out", "depthwise: d"),
        "1,16,8@3x4 3x3/2 groups 2 output pad 1 transposed": ("held-out", "transposed: d"),
        "1,8,4@1x48 1x5/1x3 pad 0": ("held-out", "1-d: d"),
    }
    assert len(shapes) == 14
    assert {Linear(160, 24, 16, bias=False), Matmul((64, 5, 8), (64, 8, 5))} < shapes.keys()

    with FlopCounterMode(display=False) as counter:
        convolutions()(torch.zeros(32, 16, 9, 6))
    layers = [shape for shape in shapes if isinstance(shape, Conv) and shape.batch == 32]
    assert sum(each.flops for each in layers) == counter.get_total_flops()


def test_a_real_architecture_of_each_library_is_harvested(monkeypatch):
    assert len({name for members in DOMAINS.values() for name in members}) >= 30
    monkeypatch.setitem(sys.modules, "diffusers", None)
    names = {"vision": ("vgg-16", "deit-small"), "text": ("gpt2",), "diffusion": ("dit-xl",)}
    some = {domain: {name: DOMAINS[domain][name] for name in names[domain]} for domain in names}
    monkeypatch.setattr(_zoo_harvest, "DOMAINS", some)
    found = _zoo_harvest.harvest()
    assert found.absent == {"dit-xl": "diffusers is not installed"}
    expected = {"32,512,512@14 3x3", "[192,197,64]@[192,64,197]", "256,768,50257"}
    assert expected < set(map(str, found.shapes()))


def test_a_sample_is_spread_over_kinds_and_sizes():
    layers = [Linear(tokens, 8, 8) for tokens in range(100, 400)]
    layers += [Conv.square(1, 8, 8, size) for size in range(10, 110)]
    shapes = Harvest({"all": ["a"]}, [Use("a", 1, each) for each in layers]).shapes()
    sample = Selection(sample=4).of(shapes)
    assert sorted(map(str, sample)) == ["1,8,8@60 3x3", "150,8,8", "250,8,8", "350,8,8"]
    assert len(Selection(kind="convolutions", sample=1000).of(shapes)) == 100
    assert len(Selection(kind="linear", half="fit", batch=1).of(shapes)) == 300
    assert not Selection(half="held-out").of(shapes)
    assert not Selection(batch=32).of(shapes)


def test_every_peer_runs_every_kind_and_the_run_is_shown_again(zoo, device, tmp_path, capsys):
    suite = zoo(device=device)
    table = capsys.readouterr().out
    assert (suite["absent_peers"], suite["unmeasured"], suite["unreached"]) == ({}, [], 0)
    assert "NOT MEASURED: the architecture c (pictures is not installed)" in table
    assert "[depthwise: d]" in table
    counts = {name: each["measured"] for name, each in suite["summary"].items()}
    assert counts == {"held-out products": 2, "held-out convolutions": 4, "fit products": 1}

    ratios = [
        row["ratio"] for row in suite["measurements"] if "d" in row["origin"]["architectures"]
    ]
    summary = suite["summary"]["held-out convolutions"]
    assert summary["geometric_mean"] == pytest.approx(math.prod(ratios) ** 0.25)
    assert summary["level_share"] == sum(ratio >= 0.95 for ratio in ratios) / 4
    assert [kind["worst_ratio"] for kind in summary["kinds"].values()] == sorted(ratios)

    picture = tmp_path / "run.svg"
    assert main(["bench", "--load", str(tmp_path / "run.json"), "--plot", str(picture)]) == 0
    assert capsys.readouterr().out == table
    assert "7 shapes timed, and 0 not" in picture.read_text()


def test_a_refused_and_a_wrong_shape_cost_only_themselves(zoo, monkeypatch, tmp_path, capsys):
    def pack(weight, pack=st.pack):
        if weight.shape[1] == 1:
            raise ValueError("not today")
        return pack(weight * 2 if weight.shape[-1] == 5 else weight)

    def times(timers, rounds):
        return dict.fromkeys(timers, 1.0)

    monkeypatch.setattr(st, "pack", pack)
    monkeypatch.setattr(_runner, "interleave", times)
    suite = zoo("--kind", "convolutions", status=1)
    reasons = {each["origin"]["kind"]: each["why"] for each in suite["unmeasured"]}
    assert reasons["depthwise"] == "ValueError: not today"
    assert "is wrong: element" in reasons["1-d"]
    summary = suite["summary"]["held-out convolutions"]
    assert (summary["measured"], summary["failed"], summary["level_share"]) == (2, 2, 0.5)
    out, err = capsys.readouterr()
    assert out.count("FAILED: ") == 2
    assert "2 of its shapes failed" in err
    text = (tmp_path / "run.json").read_text()
    assert Results.from_json(text).to_json() == text


def test_a_shape_that_would_not_fit_is_listed(zoo, monkeypatch, capsys):
    monkeypatch.setattr(_zoo_runner, "_memory_bytes", lambda device: 100_000)
    suite = zoo("--kind", "products")
    assert len(suite["measurements"]) == 2
    assert "NOT MEASURED: 5,24,16 [fit, few-tokens: a, b] (too large" in capsys.readouterr().out


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_keeps_its_results(ending, zoo, monkeypatch, tmp_path, capsys):
    saved = []

    def measure(suite, shape, options, result, **more):
        if len(result.measurements) == 2:
            saved.extend(Results.from_json((tmp_path / "run.json").read_text()).suites)
            (tmp_path / "run.json").unlink()
            signal.raise_signal(ending)
        _runner.measure(suite, shape, options, result, **more)

    monkeypatch.setattr(_zoo_runner, "measure", measure)
    monkeypatch.setattr(_bench_zoo, "_SAVE_SECONDS", 0)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        suite = zoo(status=130)
    finally:
        signal.signal(signal.SIGINT, before)
    assert (len(suite["measurements"]), suite["unreached"]) == (2, 5)
    assert (len(saved[0].measurements), saved[0].unreached) == (2, 5)
    assert "5 more shapes (the run ended early)" in capsys.readouterr().out


def test_tuning_also_times_the_untuned_choice(zoo, capsys):
    suite = zoo("--half", "fit", "--tune")
    (row,) = suite["measurements"]
    untuned = min(row["peers_us"].values()) / row["untuned"]["sateen_us"]
    assert row["tuned"]
    assert suite["summary"]["fit products"]["untuned_geometric_mean"] == pytest.approx(untuned)
    assert f"untuned: {untuned:.3f}" in capsys.readouterr().out


def test_compiling_ahead_calls_each_shape_and_outlives_a_refusal(device, monkeypatch):
    called = []

    def matmul(a, b, config, matmul=st.matmul):
        called.append(matmul(a, b, config=config).shape[0])

    monkeypatch.setattr(st, "matmul", matmul)
    shapes = [Matmul((2, 4, 8), (2, 9, 4)), *(Matmul((n, 4, 8), (n, 8, 4)) for n in (3, 4, 5))]
    (suite,) = _suites.select(["zoo"], device)
    _zoo_runner.compile_ahead(suite, shapes, _runner.Options(False, False, False, None))
    assert sorted(called) == [3, 4, 5]


def test_results_from_before_the_zoo_still_load():
    row = {"shape": "1,2,3", "neighbour": False, "flops": 12, "config": "", "tuned": False}
    row |= {"sateen_us": 1, "peers_us": {"a": 2}, "untuned": None, "pattern": None, "others_us": {}}
    suite = {"name": "dense", "dtype": "float32", "heading": "", "forced_family": None}
    suite |= {"sweep": False, "crossover": False, "absent_peers": {}, "skipped": []}
    document = {"format": 1, "machine": {}, "overheads": [], "algorithm_errors": [], "failed": {}}
    text = json.dumps(document | {"suites": [suite | {"measurements": [row]}]})
    (loaded,) = Results.from_json(text).suites
    assert loaded.groups()["listed"][0].ratio == 2


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["dense", "--half", "fit"], 2, "name zoo"),
        (["--sample", "3"], 2, "name zoo"),
        (["zoo", "--sample", "0"], 2, "positive number"),
        (["zoo", "--half", "fit", "--kind", "grouped"], 1, "no shape is left"),
    ],
)
def test_a_bad_choice_leaves_earlier_results(arguments, status, message, tmp_path, capsys):
    earlier = tmp_path / "run.json"
    earlier.write_text("kept")
    assert main(["bench", *arguments, "--device", "cpu", "--json", str(earlier)]) == status
    assert message in capsys.readouterr().err
    assert earlier.read_text() == "kept"
