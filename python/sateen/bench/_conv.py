"""Convolutions: the inputs, the right answer, and Sateen's entries."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch

import sateen as st
from sateen.bench._contest import Call, Contest, Entries, Expected, Run, Setting
from sateen.bench._conv_peers import Layer, cpu_peers, gpu_peers
from sateen.bench._ncnn import ncnn_convolution
from sateen.bench._problems import Conv, Crossover
from sateen.bench._results import AlgorithmError

# In float32 the planner may choose Winograd, whose larger tiles round about this much more.
_WINOGRAD_SLACK = 8
# Its transforms round no less for few channels, so a 3x3 filter counts as having 64 at least.
_WINOGRAD_TERMS = 64 * 9
_ERROR_PROBLEM = Conv.square(batch=1, channels=256, filters=256, size=24)


def conv_contest(problem: Conv, setting: Setting) -> Contest:
    sets = [_layer(problem, setting) for _ in range(setting.input_sets)]
    calls = [_call(each, epilogue=st.relu if problem.fused else None) for each in sets]

    peers: Entries
    others: Entries = {}
    if isinstance(problem, Crossover):
        peers = {f"Sateen {each}": partial(_forced, calls, each) for each in problem.ALGORITHMS}
    elif setting.device == "cpu":
        peers = cpu_peers(sets[0])
        if problem.fused:
            others = {"ncnn": partial(ncnn_convolution, sets[0])}
    else:
        peers = gpu_peers(sets)
    return Contest(calls, peers, lambda i: _expected(sets[i]), others=others)


def algorithm_errors(device: str) -> list[AlgorithmError]:
    """For each kernel family and each size of Winograd's tile, in each type."""
    errors = []
    for dtype in ("float32", "float16", "bfloat16"):
        setting = Setting(device, getattr(torch, dtype), 1, autotune_peers=False)
        layer = _layer(_ERROR_PROBLEM, setting)
        exact = layer.double().convolve()
        for algorithm in Crossover.ALGORITHMS:
            call = _call(layer, algorithm=algorithm)
            explain = partial(st.explain, call.func, *call.args, **call.keywords)
            seen = set()
            for config in explain().candidates:
                family = explain(config=config).kernel
                # Only on the CPU does a family have several sizes of Winograd's tile.
                if family in seen and not (device == "cpu" and algorithm == "winograd"):
                    continue
                seen.add(family)
                error = (call(config=config) - exact).norm() / exact.norm()
                errors.append(AlgorithmError(family, config, dtype, float(error)))
    return errors


def _layer(problem: Conv, setting: Setting) -> Layer:
    normal = setting.normal
    return Layer(
        problem,
        x=normal(problem.batch, problem.channels, *problem.size),
        weight=normal(*problem.weight_shape, scale=problem.k**-0.5),
        bias=normal(problem.filters) if problem.fused else None,
    ).stored(torch.channels_last)


def _call(layer: Layer, **keywords: object) -> Call:
    problem, x, weight, bias = layer
    operation: Callable[..., object] = st.conv_transpose2d if problem.transposed else st.conv2d
    return Call(operation, x, st.pack(weight), bias, **layer.geometry, **keywords)


def _forced(calls: list[Call], algorithm: str) -> Run:
    return lambda i: calls[i](algorithm=algorithm)


def _expected(layer: Layer) -> Expected:
    value, k, dtype = layer.double().compute(), layer.problem.k, layer.x.dtype
    if dtype != torch.float32 or layer.problem.taps != (3, 3):
        return Expected.of_product(value, k, dtype)
    plain = Expected.of_product(value, max(k, _WINOGRAD_TERMS), dtype)
    return Expected(value, plain.bound * _WINOGRAD_SLACK)
