"""``sateen bench-models``."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace

from sateen.bench._model_runner import ModelOptions, run_model_suites
from sateen.bench._model_suites import ModelSuite, model_suites
from sateen.bench._table import suite_table
from sateen.cli._benchmarking import add_bench_arguments, check_suites, start_results
from sateen.cli._device import choose_device
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_writable, write_atomically


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("bench-models", help="time several suites of whole models in one go")
    add_bench_arguments(parser, model_suites, "all")
    parser.add_argument("--only", metavar="TEXT", default="", help="only models named with TEXT")
    parser.add_argument("--tune", action="store_true", help="tune each layer before timing")
    parser.add_argument("--profile", action="store_true", help="also print the longest kernels")
    parser.add_argument(
        "--timeout",
        type=float,
        default=ModelOptions.compile_seconds,
        metavar="SECONDS",
        help="give up on models that have not compiled by then, and time the others",
    )
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    require("bench", "torch", "tqdm")
    from sateen.bench._runner import empty_tuning_store

    if not 0 < arguments.timeout < 1e6:
        raise CommandError(f"--timeout is {arguments.timeout:g}; give a positive number of seconds")
    if arguments.json:
        check_writable(arguments.json)
    device = choose_device(arguments.device)
    suites = _select(arguments.suites, arguments.only, device)

    results = start_results(device)
    options = ModelOptions(
        tune=arguments.tune, profile=arguments.profile, compile_seconds=arguments.timeout
    )
    with empty_tuning_store():
        results.suites, results.failed = run_model_suites(suites, options)
    for suite in results.suites:
        print(f"\n{suite_table(suite)}")
    if arguments.json:
        write_atomically(arguments.json, results.to_json().encode())
    return 1 if results.failed else 0


def _select(names: list[str], text: str, device: str) -> list[ModelSuite]:
    known, suites = model_suites(device), []
    check_suites(names, known, device)
    for name in dict.fromkeys(names or known):
        if models := tuple(each for each in known[name].models if text in str(each)):
            suites.append(replace(known[name], models=models))
    if not suites:
        raise CommandError(f"no model of these suites has '{text}' in its name; change --only")
    return suites
