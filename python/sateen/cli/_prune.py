"""``sateen prune``."""

from __future__ import annotations

import argparse
import contextlib
import copy
import math
from collections.abc import Callable, Mapping
from pathlib import Path

from sateen.cli._device import add_device_option, choose_device
from sateen.cli._engine_files import ENGINE_SUFFIXES, show
from sateen.cli._errors import CommandError, require
from sateen.cli._files import check_new_folder, check_writable
from sateen.cli._options import USUAL_SAMPLES, add_dtype_option, add_model_name, positive

_USUAL_SECONDS = 180
# To recover on. All are held in memory, an image of 224 by 224 in 0.6 MB.
_MOST_SAMPLES = 4096
# By device, and by whether the inputs are images.
_TRAINING_BATCH = {("cpu", True): 8, ("cpu", False): 1, ("cuda", True): 64, ("cuda", False): 8}


def register(add_parser: Callable[..., argparse.ArgumentParser]) -> None:
    parser = add_parser("prune", help="prune a pretrained model into an engine file or a folder")
    add_model_name(parser)
    parser.add_argument(
        "--pattern",
        action="append",
        metavar="[LAYERS=]PATTERN",
        help="2:4, V:2:M, auto or dense, for all layers or a name or glob; repeat it, and the last "
        "wins (default: 2:4, or auto with --speedup)",
    )
    parser.add_argument(
        "--speedup",
        type=_speedup,
        metavar="X",
        help="choose each layer's pattern so that the model is X times as fast on this device",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="a text file, or a folder of images (default: prune by magnitude, which is far worse)",
    )
    parser.add_argument(
        "--samples",
        type=positive,
        default=USUAL_SAMPLES,
        metavar="N",
        help="the most passages or images to calibrate on (default: %(default)s)",
    )
    parser.add_argument(
        "--recover",
        type=_seconds,
        metavar="SECONDS",
        help=f"distil the dense model into the pruned one for so long (default: {_USUAL_SECONDS} "
        "for an engine file, 0 for a folder)",
    )
    parser.add_argument(
        "--batch",
        type=positive,
        metavar="N",
        help="the images or passages in a call that is timed (default: 1 on the CPU, 32 on a GPU)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="PATH",
        help="an engine file, whose name ends in .sateen; or a new folder",
    )
    add_device_option(parser)
    add_dtype_option(parser)
    parser.set_defaults(execute=_execute)


def _execute(arguments: argparse.Namespace) -> int:
    require("models", "torch", "transformers", "PIL")
    import torch

    from sateen.cli._calibration import Data, Shuffled, read_data, timed_sample
    from sateen.cli._checkpoint import Checkpoint
    from sateen.cli._compressed_engine import save_engine
    from sateen.cli._inputs import prepare_input
    from sateen.cli._model_pruning import chosen_patterns, distil, prune, save_folder
    from sateen.torch._pruning.sparsify import USUAL_SPEEDUP

    output: Path = arguments.output
    is_engine = output.suffix in ENGINE_SUFFIXES and not output.is_dir()
    patterns, seconds = _patterns(arguments), _seconds_to_recover(arguments, is_engine)
    (check_writable if is_engine else check_new_folder)(output)
    device = choose_device(arguments.device)
    checkpoint = Checkpoint(arguments.model)
    preprocessor = checkpoint.image_processor if checkpoint.takes_images else checkpoint.tokenizer()
    dtype = getattr(torch, arguments.dtype or checkpoint.default_dtype(device))

    data = held_out = Data([], "samples: pruning by magnitude, which loses far more")
    if arguments.calibration is not None:
        limit = max(arguments.samples, _MOST_SAMPLES if is_engine or seconds else 0)
        data = read_data(checkpoint, arguments.calibration, limit)
        data, held_out = data.split() if is_engine else (data, held_out)
    calibration = data.spread(arguments.samples).batches()
    sample = prepare_input(checkpoint, None)
    timed = timed_sample(checkpoint, data, sample, device, arguments.batch)
    show("Model", f"{checkpoint.name} (on {device})")
    show("Calibration", str(data.spread(arguments.samples)))

    with checkpoint.running():
        model = (checkpoint.load(torch.float32) if is_engine else checkpoint.load_whole()).to(
            device
        )
    if "auto" in patterns.values():
        batches = [each.on(device, dtype) for each in (timed, *calibration)]
        speedup = arguments.speedup or USUAL_SPEEDUP
        patterns = chosen_patterns(checkpoint, model, patterns, batches, dtype, speedup)
    dense = copy.deepcopy(model) if is_engine or seconds else model
    print(f"\n{prune(checkpoint, model, patterns, calibration, device)}", flush=True)
    if seconds:
        shuffled = Shuffled(data, _TRAINING_BATCH[device, checkpoint.takes_images])
        show("Recovery", distil(checkpoint, model, dense, shuffled, seconds))
    if is_engine:
        samples = sample, held_out.batches(1), timed
        built = save_engine(arguments, checkpoint, (dense, model), *samples, device, dtype)
        return 0 if built else 1
    save_folder(checkpoint, model, preprocessor, output)
    print(f"saved to {output}")
    return 0


def _seconds_to_recover(arguments: argparse.Namespace, is_engine: bool) -> int:
    has_data = arguments.calibration is not None
    if arguments.recover and not has_data:
        raise CommandError("--recover learns from the data of --calibration; give that too")
    usual = _USUAL_SECONDS if is_engine and has_data else 0
    return usual if arguments.recover is None else int(arguments.recover)


def _seconds(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of seconds")
    return int(text)


def _speedup(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 1 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"'{text}' is not a number above 1")


def _patterns(arguments: argparse.Namespace) -> Mapping[str, str | None]:
    from sateen.torch._pruning.selection import checked_pattern

    named = {"dense": None, "auto": "auto"}
    patterns: dict[str, str | None] = {}
    for option in arguments.pattern or ["auto" if arguments.speedup else "2:4"]:
        layers, _, pattern = option.rpartition("=")
        patterns.pop(layers := layers or "*", None)  # a repeated entry moves to the end
        try:
            patterns[layers] = named[pattern] if pattern in named else checked_pattern(pattern)
        except ValueError as error:
            raise CommandError(str(error)) from None
    if "auto" in patterns.values() and arguments.calibration is None:
        raise CommandError("patterns are chosen on the data of --calibration; give that too")
    if arguments.speedup and "auto" not in patterns.values():
        raise CommandError("--speedup is for the pattern auto; give that, or no --pattern")
    return patterns
