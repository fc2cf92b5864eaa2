"""Run as a fresh process: times its first GPU call and prints the findings as JSON."""

from __future__ import annotations

import json
import sys
import time

import torch

import sateen as st

# 1000 token counts: all the small ones, where plans change fastest, then up to 16000.
_TOKEN_COUNTS = (*range(1, 501), *range(531, 16001, 31))


def main() -> None:
    x, weight, bias = (
        torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for shape in ((max(_TOKEN_COUNTS), 768), (3072, 768), (3072,))
    )
    torch.cuda.synchronize()  # starting CUDA is the framework's cost

    start = time.perf_counter()
    st.linear(x, weight, bias)
    torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    counts = st.kernel_counts()
    found = {
        "seconds": seconds,
        "compiled": counts.compiled,
        "read_from_disk": counts.read_from_disk,
    }

    if "--sweep" in sys.argv:
        for tokens in _TOKEN_COUNTS:
            st.linear(x[:tokens], weight, bias)
        torch.cuda.synchronize()
        found["compiled_by_sweep"] = st.kernel_counts().compiled
    print(json.dumps(found))


if __name__ == "__main__":
    main()
