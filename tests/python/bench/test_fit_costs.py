"""benchmarks/fit_costs.py: its tables, its samples and its fit, on the real cost model."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import sateen as st
from sateen import _core
from sateen.bench._problems import Conv, Linear
from sateen.bench._suites import Suite

BENCHMARKS = Path(__file__).parents[3] / "benchmarks"


@pytest.fixture
def part(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"costs.{name}")


def sample_of(part, shape, device="cpu"):
    suite = Suite("costs", device, "float32" if device == "cpu" else "bfloat16", ())
    return part("samples").Sample(suite, shape, "fit")


@pytest.mark.parametrize("back_end", ["cpu", "cuda"])
def test_a_table_is_replaced_in_its_place_or_added_at_the_end(part, back_end):
    tables = part("tables")
    text = tables.path_of(back_end).read_text()
    first, *others = tables.parse(text)
    header = tables.path_of(back_end).with_name("constants.h").read_text()
    assert list(first.constants) == re.findall(r"^  double (\w+);", header, re.MULTILINE)
    assert tables.with_table(text, first) == text

    doubled = dict.fromkeys(first.constants, 2.0)
    new, again = (tables.Table(name, "kin", doubled) for name in ("A (new) card", first.device))
    changed = tables.with_table(tables.with_table(text, new), again)
    assert tables.parse(changed) == [again, *others, new]
    with pytest.raises(ValueError, match="cannot stand in a table"):
        tables.with_table(text, tables.Table('a", evil', "kin", doubled))


def test_the_library_uses_one_of_the_tables(part, device):
    known = part("tables").parse(part("tables").path_of(device).read_text())
    used = _core.costs_in_use(device == "cuda")
    assert used.constants in [list(each.constants.values()) for each in known]


def test_a_trial_leaves_no_trace_even_if_it_fails():
    x = np.ones((64, 256), np.float32)
    before = st.explain(st.linear, x, x).microseconds
    constants = _core.costs_in_use(False).constants
    ((favourite, *_),) = _core.try_costs(constants, lambda: st.explain(st.linear, x, x))
    assert favourite == (st.explain(st.linear, x, x).config, before)
    with pytest.raises(ValueError, match=f"has {len(constants)} constants, and the trial 1"):
        _core.try_costs([1.0], lambda: st.explain(st.linear, x, x))
    assert st.explain(st.linear, x, x).microseconds == before


def test_the_favourite_is_timed_once_beside_its_rivals(part, device):
    sample = sample_of(part, Linear(24, 640, 128), device)
    constants = _core.costs_in_use(device == "cuda").constants
    part("samples").measure([sample], constants)
    times = dict(sample.microseconds)
    assert sample.favourite(constants) in times
    assert len(times) > 1
    assert min(times.values()) > 0
    part("samples").measure([sample], constants)
    assert sample.microseconds == times


def test_a_fit_finds_the_choices_of_a_machine_whose_transforms_are_slow(part):
    tables, fitting = part("tables"), part("fitting")
    names = tables.parse(tables.path_of("cpu").read_text())[0].constants
    start = dict(zip(names, _core.costs_in_use(False).constants, strict=True))
    truth = {name: value * (6 if "transform" in name else 1) for name, value in start.items()}
    shapes = [Conv.square(1, c, c, size) for c in (16, 32, 64, 128) for size in (14, 28, 40)]
    samples = [sample_of(part, shape) for shape in shapes]
    for sample in samples:
        sample.microseconds = sample.estimates(truth.values())

    fitted = fitting.fit(samples, list(start.values()))
    assert fitting.mean_slowdown(samples, list(start.values())) > 1.05
    assert fitting.mean_slowdown(samples, fitted) < 1.01
    assert dict(zip(names, fitted, strict=True))["tiny_run"] == start["tiny_run"]
