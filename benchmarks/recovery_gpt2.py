"""What `recover` gives back to a pruned GPT-2. docs/pruning.md has the data and the results."""

import argparse
import copy
import math
import time
from pathlib import Path
from typing import Any

import torch
import transformers

import sateen.torch

NAME = "openai-community/gpt2"
WINDOW = 512  # tokens


def windows(text: Path) -> list[torch.Tensor]:
    """In an order that is shuffled, but the same each time."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    ids = tokenizer(text.read_text(encoding="utf-8-sig"), return_tensors="pt").input_ids[0]
    rows = ids.unfold(0, WINDOW, WINDOW)
    return list(rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0)), None])


@torch.no_grad()
def perplexity(model: Any, held_out: list[torch.Tensor]) -> float:
    return math.exp(sum(float(model(x, labels=x).loss) for x in held_out) / len(held_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("learn", type=Path, help="a text to calibrate and train on")
    parser.add_argument("score", type=Path, help="another, to score on")
    parser.add_argument("--pattern", default="2:4")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    learn, held_out = windows(arguments.learn), windows(arguments.score)[:32]
    teacher = transformers.AutoModelForCausalLM.from_pretrained(NAME, use_cache=False)
    print(f"dense      {perplexity(teacher, held_out):.1f}", flush=True)
    model = copy.deepcopy(teacher)
    sateen.torch.sparsify(model, arguments.pattern, calibration=learn[:32])
    print(f"one shot   {perplexity(model, held_out):.1f}", flush=True)
    start = time.monotonic()
    sateen.torch.recover(model, teacher, learn, steps=arguments.steps)
    minutes = (time.monotonic() - start) / 60
    print(f"recovered  {perplexity(model, held_out):.1f} in {minutes:.0f} minutes")


if __name__ == "__main__":
    main()
