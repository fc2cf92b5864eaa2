"""``sateen bench``."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from sateen.bench._model_suites import ModelSuite
from sateen.bench._results import Results, WrongResultError
from sateen.bench._suites import OVERHEADS, Suite, select, suite_names
from sateen.bench._table import error_table, overhead_table, suite_table
from sateen.cli._bench_zoo import ZOO_OPTIONS, add_zoo_arguments, check_zoo_arguments, measure_zoo
from sateen.cli._benchmarking import add_bench_arguments, check_suites, print_machine, start_results
from sateen.cli._device import choose_device
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_writable, write_atomically

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("bench", help="time Sateen beside other libraries")
    add_bench_arguments(
        parser, suite_names, "all but zoo, random, vnm-sweep, conv-crossover and the whole models"
    )
    parser.add_argument(
        "--neighbours", action="store_true", help="also measure a shape near each listed one"
    )
    parser.add_argument(
        "--autotune-peers",
        action="store_true",
        help="run torch.compile in its max-autotune mode, which compiles for minutes",
    )
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--tune", action="store_true", help="tune each shape before timing it")
    choice.add_argument(
        "--family", metavar="NAME", help="time the first candidate of a kernel family, such as mma"
    )
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the ratios (PNG, SVG, PDF)")
    parser.add_argument(
        "--load", type=Path, metavar="FILE", help="show the results that --json saved; run nothing"
    )
    add_zoo_arguments(parser)
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    _check_destinations(arguments)
    results = _load(arguments) if arguments.load else _run(arguments)
    if arguments.json and (results.suites or results.overheads):
        write_atomically(arguments.json, results.to_json().encode())
    if arguments.plot and results.suites:
        from sateen.bench._plot import plot

        write_atomically(arguments.plot, plot(results, arguments.plot.suffix[1:].lower()))
    return 1 if results.failed else 0


def _load(arguments: argparse.Namespace) -> Results:
    """Prints the tables of a saved run."""
    options = "suites", "device", "neighbours", "autotune_peers", "tune", "family", "json"
    for option in (*options, *ZOO_OPTIONS):
        if getattr(arguments, option):
            raise CommandError("--load shows a saved run as it is; give it no option but --plot")
    try:
        results = Results.from_json(arguments.load.read_text())
    except (OSError, ValueError) as error:
        raise CommandError(f"cannot read {arguments.load} as saved results: {error}") from None
    print_machine(results.machine)
    for suite in results.suites:
        print(f"\n{suite_table(suite)}")
    if results.algorithm_errors:
        print(f"\n{error_table(results.algorithm_errors)}")
    if results.overheads:
        print(f"\n{overhead_table(results.overheads)}")
    for name, why in results.failed.items():
        _print_failure(name, why)
    return results


def _run(arguments: argparse.Namespace) -> Results:
    require("bench", "torch", "tqdm")
    device = choose_device(arguments.device)
    names = list(dict.fromkeys(arguments.suites)) or suite_names(device, surveys=False)
    check_suites(names, suite_names(device), device)
    check_zoo_arguments(arguments)
    for suite in select(names, device):
        if suite.survey and arguments.family:
            raise CommandError(f"{suite.name} compares tuned and untuned choices; drop --family")
    return _measure(names, device, arguments)


def _check_destinations(arguments: argparse.Namespace) -> None:
    if arguments.json:
        check_writable(arguments.json)
    if arguments.plot:
        require("bench", "matplotlib")
        if arguments.plot.suffix.lower() not in _PLOT_SUFFIXES:
            raise CommandError(f"{arguments.plot} must end in one of {', '.join(_PLOT_SUFFIXES)}")
        if set(arguments.suites) == {OVERHEADS}:
            raise CommandError(f"{OVERHEADS} has nothing to plot; add a suite or drop --plot")
        if arguments.json and arguments.json.resolve() == arguments.plot.resolve():
            raise CommandError("--json and --plot name the same file; give each its own")
        check_writable(arguments.plot)


@contextlib.contextmanager
def _surviving_failure(name: str, results: Results) -> Iterator[None]:
    """Reports a suite that fails, so that the run goes on and keeps the others' results."""
    try:
        yield
    except Exception as error:  # each library has exception types of its own
        kind = "" if isinstance(error, WrongResultError) else f"{type(error).__name__}: "
        results.failed[name] = f"{kind}{error}"
        _print_failure(name, results.failed[name])


def _print_failure(name: str, why: str) -> None:
    print(f"sateen bench: {name} failed: {why}", file=sys.stderr)


def _measure(names: list[str], device: str, arguments: argparse.Namespace) -> Results:
    """Prints each table as soon as it is known."""
    from sateen.bench._conv import algorithm_errors
    from sateen.bench._overheads import measure_overheads
    from sateen.bench._runner import Options, empty_tuning_store, run_suite

    options = Options(
        arguments.neighbours, arguments.autotune_peers, arguments.tune, arguments.family
    )
    results = start_results(device)
    with empty_tuning_store():
        for suite in select(names, device):
            with _surviving_failure(suite.name, results):
                if isinstance(suite, Suite) and suite.zoo:
                    measure_zoo(suite, options, arguments, results)
                    continue
                results.suites.append(found := run_suite(suite, options))
                print(f"\n{suite_table(found)}", flush=True)
                if isinstance(suite, ModelSuite) and found.absent_peers:
                    reasons = (f"{model}: {why}" for model, why in found.absent_peers.items())
                    raise RuntimeError("; ".join(reasons))
        measured = any(suite.measurements for suite in results.suites)
        if arguments.family and results.suites and not measured:
            raise CommandError(
                f"no shape has a candidate of the family '{arguments.family}'; "
                "a family is the first word of a config, as a run without --family shows them"
            )
        if crossover := next((each for each in results.suites if each.crossover), None):
            with _surviving_failure(crossover.name, results):
                results.algorithm_errors = algorithm_errors(device)
                print(f"\n{error_table(results.algorithm_errors)}", flush=True)
        if OVERHEADS in names:
            print("measuring overheads", file=sys.stderr)
            with _surviving_failure(OVERHEADS, results):
                results.overheads = measure_overheads(device)
                print(f"\n{overhead_table(results.overheads)}")
    return results
