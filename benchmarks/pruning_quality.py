"""What one-shot pruning costs GPT-2 and ViT. docs/pruning.md has the data and the results."""

import argparse
import copy
import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

import sateen.torch

PATTERNS = ("2:4", "64:2:5", "64:2:8")
WINDOW = 512  # tokens


def compare(
    model: torch.nn.Module, calibration: Sequence[Any], score: Callable[[Any], str]
) -> None:
    """Prints a row for the dense model, and one for each pattern and method."""
    print(f"{'dense':<20}{score(model)}", flush=True)
    for pattern in PATTERNS:
        for method, batches in (("magnitude", None), ("calibrated", calibration)):
            pruned, start = copy.deepcopy(model), time.process_time()
            sateen.torch.sparsify(pruned, pattern, calibration=batches, permute=False)
            seconds = time.process_time() - start
            print(f"{pattern:<8}{method:<12}{score(pruned)}  ({seconds:.0f} CPU s)", flush=True)


def gpt2(text: Path, calibration_tokens: int, held_out_tokens: int) -> None:
    """Calibrates on windows from the first half of the text, and scores on the second half."""
    name = "openai-community/gpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    # Hard line breaks are the file's, not the language's.
    words = " ".join(text.read_text(encoding="utf-8-sig").split())
    ids = transformers.AutoTokenizer.from_pretrained(name)(words, return_tensors="pt").input_ids[0]
    first, second = ids.unfold(0, WINDOW, WINDOW).chunk(2)

    def spread(windows: torch.Tensor, tokens: int) -> torch.Tensor:
        if not WINDOW <= tokens <= windows.numel():
            raise SystemExit(f"ask for {WINDOW} to {windows.numel()} tokens of half of {text}")
        return windows[torch.linspace(0, len(windows) - 1, tokens // WINDOW).long()]

    held_out = spread(second, held_out_tokens)

    def perplexity(model: Any) -> str:
        losses = [float(model(each, labels=each).loss) for each in torch.split(held_out, 1)]
        return f"perplexity {math.exp(sum(losses) / len(losses)):9.1f}"

    compare(model, torch.split(spread(first, calibration_tokens), 4), perplexity)


def vit(photographs: list[Path], calibration_crops: int, held_out_crops: int) -> None:
    """Calibrates on every second photograph, and scores on the others."""
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    loader: Any = transformers.AutoImageProcessor
    processor = loader.from_pretrained(name)
    generator = random.Random(0)

    def crop(path: Path) -> Image.Image:
        with Image.open(path) as image:
            side = int(min(image.size) * generator.uniform(0.5, 1))
            left, top = (generator.randint(0, size - side) for size in image.size)
            return image.crop((left, top, left + side, top + side)).convert("RGB")

    def batches(paths: list[Path], count: int) -> Sequence[torch.Tensor]:
        crops = [crop(paths[index % len(paths)]) for index in range(count)]
        pixels: torch.Tensor = processor(images=crops, return_tensors="pt").pixel_values
        return torch.split(pixels, 8)

    calibration = batches(photographs[0::2], calibration_crops)
    held_out = batches(photographs[1::2], held_out_crops)

    def predict(model: Any) -> torch.Tensor:
        return torch.cat([model(each).logits for each in held_out]).log_softmax(1)

    dense = predict(model)

    def agreement(other: Any) -> str:
        ours = dense if other is model else predict(other)
        same = int((ours.argmax(1) == dense.argmax(1)).sum())
        divergence = float((dense.exp() * (dense - ours)).sum(1).mean())
        return f"top-1 {same:3} of {len(dense)}  KL {divergence:.3f}"

    compare(model, calibration, agreement)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    models = parser.add_subparsers(dest="model", required=True)
    text = models.add_parser("gpt2", help="perplexity on held-out text")
    text.add_argument("data", type=Path, metavar="TEXT")
    text.add_argument("--calibration", type=int, default=8192, metavar="TOKENS")
    text.add_argument("--held-out", type=int, default=8192, metavar="TOKENS")
    text.set_defaults(measure=gpt2)
    images = models.add_parser("vit", help="agreement with the dense model on held-out photographs")
    images.add_argument("data", type=Path, nargs="+", metavar="PHOTOGRAPH")
    images.add_argument("--calibration", type=int, default=24, metavar="CROPS")
    images.add_argument("--held-out", type=int, default=48, metavar="CROPS")
    images.set_defaults(measure=vit)
    arguments = parser.parse_args()
    if arguments.model == "vit" and len(arguments.data) < 2:
        parser.error("give at least two photographs, so that one can be held out")
    with torch.no_grad():
        arguments.measure(arguments.data, arguments.calibration, arguments.held_out)


if __name__ == "__main__":
    main()
