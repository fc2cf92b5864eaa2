"""Arrays with any strides and alignment, inside guard bands."""

import ml_dtypes
import numpy as np
import pytest
import torch

from reference import type_name

# Elements on either side. A multiple of 256, so that it leaves the alignment as it is.
GUARD = 4096


def random_strides(rng, shape, *, negative, broadcast):
    """Permuted, padded, stepped, reversed or broadcast axes, in any combination."""
    axes = list(reversed(range(len(shape))))
    if rng.random() < 0.3:
        rng.shuffle(axes)
    strides = [0] * len(shape)
    step = rng.choice([1, 1, 1, 1, 2, 3])
    for axis in axes:
        if broadcast and rng.random() < 0.08:
            continue
        strides[axis] = -step if negative and rng.random() < 0.3 else step
        step = step * max(shape[axis], 1) + rng.choice([0, 0, 1, 8])
    return strides


class Placed:
    """An array amid NaN, which spoils a result that reads it and shows a write beside the array."""

    def __init__(self, shape, dtype, device, strides=None, offset=0):
        self.shape = tuple(shape)
        self.strides = tuple(strides or torch.empty(self.shape, device="meta").stride())
        reach = [(size - 1) * step for size, step in zip(shape, self.strides, strict=True) if size]
        self.start = GUARD + offset - sum(r for r in reach if r < 0)
        length = self.start + sum(r for r in reach if r > 0) + 1 + GUARD
        self.memory = torch.empty(length, dtype=dtype, device=device)
        self.clear()

        index = torch.tensor(self.start)
        for size, step in zip(shape, self.strides, strict=True):
            index = index[..., None] + step * torch.arange(size)
        self.index = index

    def __repr__(self):
        kind = type_name(self.memory.dtype)
        return f"{kind}{list(self.shape)} strides {list(self.strides)} at {self.start - GUARD}"

    def clear(self):
        self.memory.fill_(True if self.memory.dtype == torch.bool else torch.nan)

    def write(self, values):
        memory = self.memory.cpu()
        memory[self.index] = values.to(memory.dtype)
        self.memory.copy_(memory)
        return self

    def read(self):
        return self.memory.cpu()[self.index]

    def assert_guards_intact(self, note=""):
        touched = ~self.memory.cpu().isnan()
        touched[self.index] = False
        offsets = (touched.nonzero().flatten() - self.start).tolist()
        assert not offsets, f"{len(offsets)} writes outside the array, from {offsets[0]}. {note}"

    def tensor(self):
        return self.memory.as_strided(self.shape, self.strides, self.start)

    def ndarray(self):
        """A NumPy or CuPy array: unlike a tensor, it can have negative strides."""
        name = type_name(self.memory.dtype)
        dtype = np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
        offset = self.start * dtype.itemsize
        strides = tuple(step * dtype.itemsize for step in self.strides)
        if self.memory.is_cpu:
            raw = self.memory.view(torch.uint8).numpy()
            return np.ndarray(self.shape, dtype, raw, offset, strides)
        cupy = pytest.importorskip("cupy")
        raw = cupy.cuda.UnownedMemory(self.memory.data_ptr(), self.memory.nbytes, self.memory)
        return cupy.ndarray(self.shape, dtype, cupy.cuda.MemoryPointer(raw, offset), strides)


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)
