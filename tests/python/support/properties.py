"""Runs a seeded random case on its candidates."""

import pytest

import sateen as st
from candidates import GPU_KERNELS, draw
from reference import assert_within


def seeds(first, cpu, gpu):
    """Each test has seeds of its own, so that its cases differ from the others' in every way."""
    return pytest.mark.parametrize(
        ("device", "seed"),
        [("cpu", first + i) for i in range(cpu)]
        + [pytest.param("cuda", first + i, marks=pytest.mark.gpu) for i in range(gpu)],
    )


def check(case, seed, kernels=GPU_KERNELS):
    args, outs = case.arguments(), tuple(map(case.array, case.outs))
    keywords = {"epilogue": case.epilogue, "out": outs, **case.parameters}
    candidates = st.explain(case.operation, *args, **keywords).candidates
    for config in draw(candidates, case.device, seed, kernels):
        for out in case.outs:
            out.clear()
        results = case.operation(*args, **keywords, config=config)
        assert list(map(id, results)) == list(map(id, outs))
        for i, (out, expected) in enumerate(zip(case.outs, case.expected, strict=True)):
            note = f"result {i} of {config}; {case}"
            assert_within(out.read(), expected, note)
            out.assert_guards_intact(note)
