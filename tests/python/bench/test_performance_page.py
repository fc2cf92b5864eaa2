"""benchmarks/performance_page.py."""

import importlib
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from sateen.bench._results import Measurement, Results, SuiteResult, Untuned

PAGE = """# Performance
## GPU
<!-- cuda summary -->
old summary
<!-- end -->
### dense
<!-- cuda dense -->
old dense
<!-- end -->
### random
<!-- cuda random -->
old random
<!-- end -->
## CPU
<!-- cpu summary -->
<!-- end -->
### dense
<!-- cpu dense -->
<!-- end -->
"""
ROW = Measurement(
    "8,16,32", False, 1, "a:b", False, 2.0, {"slow": 9.0, "fast": 3.0}, None, None, {}
)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("performance_page")


@pytest.fixture
def update(script, monkeypatch, tmp_path):
    monkeypatch.setattr(script, "PAGE", tmp_path / "page.md")
    monkeypatch.setattr(script, "RESULTS", tmp_path / "results")
    script.PAGE.write_text(PAGE)

    def run(results):
        (tmp_path / "run.json").write_text(results.to_json())
        monkeypatch.setattr(sys, "argv", ["page", str(tmp_path / "run.json")])
        script.main()
        return script.PAGE.read_text()

    return run


def suite_of(name, *rows, family=None):
    return SuiteResult(name, "float32", "tokens,K,N", family, False, False, list(rows))


def test_the_page_shows_the_saved_results(script):
    page = script.PAGE.read_text(encoding="utf-8")
    saved = script.saved_results(page)
    assert sorted(map(script.path_of, saved)) == sorted(script.RESULTS.glob("*/*.json"))
    assert script.document.filled(page, saved) == page


def test_a_run_fills_its_own_devices_blocks(update):
    rows = ROW, replace(ROW, shape="1,2,3", sateen_us=0.5), replace(ROW, neighbour=True, shape="x")
    page = update(Results({"device": "A CPU"}, [suite_of("dense", *rows)]))
    assert page.partition("## CPU")[0] == PAGE.partition("## CPU")[0]
    assert (
        "| `8,16,32` | fast | 3.0 | 2.0 | 1.50 |\n| `1,2,3` | fast | 3.0 | 0.5 | 6.00 |\n\n" in page
    )
    assert "| [dense](#dense-1) | 3.00 | 1.50 at `8,16,32` |" in page


def test_a_summary_waits_for_all_its_suites(update):
    card = {"device": "A card", "driver": "13.0"}
    page = update(Results(card, [suite_of("dense", ROW)]))
    assert "old dense" not in page
    assert "old summary" in page
    tuned = replace(ROW, tuned=True, untuned=Untuned("a:c", 4.0))
    page = update(Results(card, [suite_of("random", tuned)]))
    assert "old" not in page
    assert "| [dense](#dense) | 1.50 |" in page
    assert "| Untuned | 0.75 |" in page


def test_a_suites_own_family_is_no_forced_one(script):
    run = Results({}, [suite_of("mma-dense", ROW, family="mma")])
    assert list(script.document.by_suite(run)) == ["mma-dense"]
    with pytest.raises(ValueError, match="--family"):
        script.document.by_suite(Results({}, [suite_of("mma-dense", ROW, family="wgmma")]))


def test_dense_and_pruned_models_share_a_row(script):
    rows = replace(ROW, shape="m fp8"), replace(ROW, shape="m fp8 2:4", pattern="2:4", sateen_us=1)
    suite = suite_of("engine-fp8", *rows)
    assert list(suite.groups()) == ["listed dense", "listed 2:4"]
    table = script.document.tables.table_of(Results({}, [suite]))
    assert "| `m fp8` | 1.50 (2.0) | 3.00 (1.0) |" in table


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        (Results({}, [suite_of("dense", ROW)], failed={"fused": "wrong"}), "fused failed"),
        (Results({}, [suite_of("dense", replace(ROW, tuned=True))]), "--tune"),
        (Results({}, [suite_of("dense", ROW, family="mma")]), "--family"),
    ],
)
def test_a_misleading_run_changes_nothing(script, update, results, cause):
    with pytest.raises(SystemExit, match=cause):
        update(results)
    assert script.PAGE.read_text() == PAGE
    assert not script.RESULTS.exists()
