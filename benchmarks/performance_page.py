"""Saves runs of `sateen bench --json` in benchmarks/results, and writes the tables of
docs/performance.md from all that is saved there."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from page import document

from sateen.bench._results import Results
from sateen.cli._files import write_atomically

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
RESULTS = Path(__file__).with_name("results")


def path_of(key: document.Key) -> Path:
    device, suite = key
    return RESULTS / device / f"{suite.replace(':', '-')}.json"


def saved_results(page: str) -> dict[document.Key, Results]:
    paths = {key: path_of(key) for key in document.keys_of(page)}
    return {
        key: Results.from_json(each.read_text()) for key, each in paths.items() if each.exists()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path, metavar="RUN.json")
    arguments = parser.parse_args()

    page = PAGE.read_text(encoding="utf-8")
    new = {}
    for path in arguments.runs:
        try:
            suites = document.by_suite(Results.from_json(path.read_text()))
        except (OSError, ValueError) as error:
            sys.exit(f"cannot use {path}: {error}")
        for name, results in suites.items():
            device = "cuda" if "driver" in results.machine else "cpu"
            if (device, name) in document.keys_of(page):
                new[device, name] = results
            else:
                print(f"The page has no block for {name} on {device}; it is left out.")

    page = document.filled(page, saved_results(page) | new)
    for key, results in new.items():
        path_of(key).parent.mkdir(parents=True, exist_ok=True)
        compact = json.dumps(json.loads(results.to_json()), separators=(",", ":"))
        write_atomically(path_of(key), f"{compact}\n".encode())
    write_atomically(PAGE, page.encode())


if __name__ == "__main__":
    main()
