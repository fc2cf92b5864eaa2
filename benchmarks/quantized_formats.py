"""Times one linear layer on the CPU in each format of weight, and prints a Markdown table."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import sateen as st
from sateen._timing import CallTimer, interleave

SIZE = 4096
TOKENS = 1, 16, 256
FORMATS: list[tuple[Any, bool]] = [
    *((each, False) for each in ("float32", "bfloat16", "fp8", "int8", "int4")),
    ("int8", True),
    ("int4", True),
]
# The copies of a weight take turns and overflow the cache, as a model's layers do.
BYTES = 256 << 20


def copies(w: Any, format: Any, activations: bool) -> Iterator[Any]:
    def make() -> Any:
        return (
            st.pack(w) if format == "float32" else st.quantize(w, format, activations=activations)
        )

    return itertools.cycle([make() for _ in range(BYTES // make().nbytes)])


def multiply(x: Any, weights: Iterator[Any]) -> None:
    st.linear(x, next(weights))


def main() -> None:
    rng = np.random.default_rng(0)
    w = rng.standard_normal((SIZE, SIZE), np.float32)
    weights = {name + ", int8 x" * rounds: copies(w, name, rounds) for name, rounds in FORMATS}
    columns = []
    for tokens in TOKENS:
        x = rng.standard_normal((tokens, SIZE), np.float32)
        timers = {
            name: CallTimer(partial(multiply, x, each), None) for name, each in weights.items()
        }
        columns.append(interleave(timers, 3 * len(timers)))
    print("| Weight |", *(f"{tokens} |" for tokens in TOKENS))
    print("|---" * (len(TOKENS) + 1) + "|")
    for name in weights:
        print(f"| {name} |", *(f"{times[name]:.0f} |" for times in columns))


if __name__ == "__main__":
    main()
