"""From the command line's INPUTs to an engine's arrays."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import sateen as st
from sateen._arrays.numpy_adapter import numpy_dtype
from sateen.cli._errors import CommandError, first_line

Arrays: TypeAlias = dict[str, NDArray[Any]]

_DEFAULT_SIZE = 128
_DERIVED_AXIS = re.compile(r"(?:(\d+)\*)?(.+?)([+-]\d+)?")  # such as 2*tokens+1


@dataclass
class Given:
    arrays: Arrays = field(default_factory=dict)
    sizes: dict[str, int] = field(default_factory=dict)


def parse_inputs(engine: st.Engine, words: Sequence[str]) -> Given:
    """Each word is FILE.npy for the next input, NAME=FILE.npy or SIZE=NUMBER."""
    given, dtypes = Given(), {each.name: each.dtype for each in engine.inputs}
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in engine.sizes and not value.endswith(".npy"):
            if not value.isdecimal():
                raise CommandError(f"the size {name} is '{value}'; give a whole number")
            given.sizes[name] = int(value)
        elif equals and name in dtypes:
            given.arrays[name] = _read(value, name, dtypes[name])
        elif not equals and word.endswith(".npy") and len(given.arrays) < len(dtypes):
            name = next(each for each in dtypes if each not in given.arrays)
            given.arrays[name] = _read(word, name, dtypes[name])
        else:
            sizes = f", or SIZE=NUMBER for {', '.join(engine.sizes)}" if engine.sizes else ""
            raise CommandError(
                f"cannot use '{word}'; give [NAME=]FILE.npy for {', '.join(dtypes)}{sizes}"
            )
    return given


def make_inputs(engine: st.Engine, given: Given) -> Arrays:
    """Those that were not given are random, and the same every time."""
    sizes, random = _sizes(engine, given), np.random.default_rng(0)
    arrays = {}
    for each in engine.inputs:
        shape = [_length(engine, axis, sizes) for axis in each.shape]
        if each.name in given.arrays:
            values = given.arrays[each.name]
        elif "mask" in each.name and "float" not in each.dtype:
            values = np.ones(shape, bool)
        elif "float" in each.dtype:
            values = random.standard_normal(shape, np.float32)
        else:  # 0 and 1 are inside every table that an integer may index
            values = random.integers(0, 256 if each.dtype == "uint8" else 2, shape)
        arrays[each.name] = values.astype(numpy_dtype(each.dtype))
    return arrays


def size_at(engine: st.Engine, axis: int, option: str) -> str:
    """The name of the size that `option` sets, which is on this axis of the first input."""
    first = engine.inputs[0]
    if axis >= len(first.shape) or (name := first.shape[axis]) not in engine.sizes:
        raise CommandError(f"axis {axis} of {first.name} does not vary; leave {option} out")
    return str(name)


def _sizes(engine: st.Engine, given: Given) -> dict[str, int]:
    sizes = dict(given.sizes)
    for each in engine.inputs:
        actual = given.arrays[each.name].shape if each.name in given.arrays else ()
        for axis, length in zip(each.shape, actual, strict=False):
            if isinstance(axis, str):
                name, factor, offset = _terms(engine, axis)
                found = (length - offset) // factor
                if sizes.setdefault(name, found) != found:
                    raise CommandError(
                        f"{name} is {sizes[name]}, but {found} in {each.name}; make them agree"
                    )
    for each in engine.inputs:
        for place, axis in enumerate(each.shape):
            if isinstance(axis, str):
                name, factor, offset = _terms(engine, axis)
                usual = (each.example[place] - offset) // factor if each.example else _DEFAULT_SIZE
                is_batch = place == 0 and len(each.shape) > 1
                least, most = engine.sizes[name]
                chosen = max(1 if is_batch else usual, least)
                sizes.setdefault(name, chosen if most is None else min(chosen, most))
    return sizes


def _terms(engine: st.Engine, axis: str) -> tuple[str, int, int]:
    """An axis is `factor * size + offset`."""
    if axis in engine.sizes or (match := _DERIVED_AXIS.fullmatch(axis)) is None:
        return axis, 1, 0
    return match[2], int(match[1] or 1), int(match[3] or 0)


def _length(engine: st.Engine, axis: int | str, sizes: Mapping[str, int]) -> int:
    if isinstance(axis, int):
        return axis
    name, factor, offset = _terms(engine, axis)
    return factor * sizes[name] + offset


def _read(path: str, name: str, dtype: str) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            array: NDArray[Any] = np.lib.format.read_array(file, allow_pickle=False)
    except (EOFError, OSError, ValueError) as error:
        raise CommandError(
            f"cannot read {path} ({first_line(error)}); write it with numpy.save"
        ) from None
    is_exact = array.dtype.kind in "biu" and (array.astype(numpy_dtype(dtype)) == array).all()
    if not (is_exact or ("float" in dtype and array.dtype.kind in "biuf")):
        raise CommandError(f"{path} holds {array.dtype}, and {name} is {dtype}; convert it")
    return array
