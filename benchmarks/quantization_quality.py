"""What quantising costs DeiT and a language model, on Sateen's kernels.

docs/quantizing-models.md has the data and the results.
"""

import argparse
import copy
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from recovery_deit import DEVICE, deit, read_photographs

import sateen.torch

WINDOW = 512  # tokens
PICTURES = 10  # in a batch


def compare(
    model: torch.nn.Module,
    schemes: Sequence[str],
    calibration: Sequence[torch.Tensor],
    held_out: Sequence[torch.Tensor],
    score: Callable[[Callable[[torch.Tensor], torch.Tensor]], str],
) -> None:
    """Prints a row for each scheme, scored on its engine."""
    for scheme in schemes:
        format, *options = scheme.split(",")
        if unknown := set(options) - {"activations", "calibrated"}:
            raise SystemExit(f"a scheme has no option {unknown.pop()}")
        changed, start = copy.deepcopy(model), time.process_time()
        if format != "dense":
            sateen.torch.quantize(
                changed,
                format,
                activations="activations" in options,
                calibration=calibration if "calibrated" in options else None,
            )
        seconds = time.process_time() - start
        engine = sateen.torch.build(changed, held_out[0])
        print(f"{scheme:<30}{score(engine)}  ({seconds:.0f} CPU s to quantise)", flush=True)


def photographs(arguments: argparse.Namespace) -> None:
    model = deit("small", None)
    learn = read_photographs(arguments.learn)[0]
    pictures, labels = read_photographs(arguments.score)
    batch = math.gcd(len(pictures), PICTURES)
    held_out = torch.split(pictures, batch)
    dense = torch.cat([model(x) for x in held_out]).log_softmax(1)

    def agreement(engine: Callable[[torch.Tensor], torch.Tensor]) -> str:
        ours = torch.cat([engine(x) for x in held_out]).log_softmax(1)
        same, right = (int((ours.argmax(1) == x).sum()) for x in (dense.argmax(1), labels))
        divergence = float((dense.exp() * (dense - ours)).sum(1).mean())
        return f"top-1 as dense {same} of {len(dense)}  KL {divergence:.4f}  right {right}"

    calibration = torch.split(spread(learn, arguments.calibration), PICTURES)
    compare(model, arguments.schemes, calibration, held_out, agreement)


def text(arguments: argparse.Namespace) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32, use_cache=False
    )

    def windows(path: Path, tokens: int) -> torch.Tensor:
        ids = tokenizer(path.read_text(encoding="utf-8-sig"), return_tensors="pt").input_ids[0]
        if not WINDOW <= tokens <= len(ids):
            raise SystemExit(f"ask for {WINDOW} to {len(ids)} tokens of {path}")
        return spread(ids.unfold(0, WINDOW, WINDOW), tokens // WINDOW).to(DEVICE)

    calibration = torch.split(windows(arguments.learn, arguments.calibration), 4)
    held_out = torch.split(windows(arguments.score, arguments.held_out), 1)

    def perplexity(engine: Callable[[torch.Tensor], torch.Tensor]) -> str:
        losses = [torch.nn.functional.cross_entropy(engine(x)[0, :-1], x[0, 1:]) for x in held_out]
        return f"perplexity {math.exp(torch.stack(losses).mean()):.2f}"

    compare(model.to(DEVICE), arguments.schemes, calibration, held_out, perplexity)


def spread(items: torch.Tensor, count: int) -> torch.Tensor:
    return items[torch.linspace(0, len(items) - 1, min(count, len(items))).long()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)

    def command(measure: Any, about: str, *schemes: str) -> argparse.ArgumentParser:
        own = commands.add_parser(measure.__name__, help=about)
        own.add_argument("learn", type=Path, help="data to calibrate on")
        own.add_argument("score", type=Path, help="other data, to score on")
        own.add_argument(
            "--schemes",
            nargs="+",
            default=("dense", *schemes),
            metavar="FORMAT[,activations][,calibrated]",
        )
        own.set_defaults(measure=measure)
        return own

    images = command(
        photographs,
        "DeiT-small on folders of JPEG files, all of one size and named by their ImageNet class",
        *("fp8,activations", "int8,activations"),
        *("fp8,activations,calibrated", "int8,activations,calibrated", "int4", "int4,calibrated"),
    )
    images.add_argument("--calibration", type=int, default=64, metavar="PHOTOGRAPHS")
    words = command(text, "a language model's perplexity", "int8", "int4", "int4,calibrated")
    words.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    words.add_argument("--calibration", type=int, default=16384, metavar="TOKENS")
    words.add_argument("--held-out", type=int, default=16384, metavar="TOKENS")
    arguments = parser.parse_args()
    with torch.no_grad():
        arguments.measure(arguments)


if __name__ == "__main__":
    main()
