"""The kinds of problem that a suite lists."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np

Pair: TypeAlias = tuple[int, int]  # height, width


def _near(rng: random.Random, size: int, step: int) -> int:
    reach = max(1, size // (8 * step))
    moved = size + rng.choice((-1, 1)) * rng.randint(1, reach) * step
    return moved if moved > 0 else size + step


@dataclass(frozen=True)
class Linear:
    """``x Wᵀ + b``, or if `fused`, ``gelu(x Wᵀ + b) * c`` with `c` as large as the result.

    With a `pattern`, the weight is pruned to it beforehand.
    """

    HEADING: ClassVar = "tokens,K,N"

    tokens: int
    k: int
    n: int
    fused: bool = False
    pattern: str | None = None
    bias: bool = field(default=True, kw_only=True)

    def __str__(self) -> str:
        return f"{self.tokens},{self.k},{self.n}" + (f" {self.pattern}" if self.pattern else "")

    @property
    def flops(self) -> int:
        return 2 * self.tokens * self.k * self.n

    @property
    def elements(self) -> int:
        """The size of both factors and the result."""
        return (self.tokens + self.n) * self.k + self.tokens * self.n

    def neighbour(self) -> Self:
        """A problem of about this size, the same on every run."""
        rng = random.Random(str(self))
        # Steps of 64 keep the rows' alignment, which decides the kernel family of every library.
        tokens, k, n = _near(rng, self.tokens, 1), _near(rng, self.k, 64), _near(rng, self.n, 64)
        return replace(self, tokens=tokens, k=k, n=n)


@dataclass(frozen=True)
class Mlp(Linear):
    """Two layers, from K features to N and back.

    With a `pattern`, both weights have it and gelu lies between them. Without one the weights are
    dense, and the squared ReLU between them is sparsified to 2:4.
    """

    @property
    def flops(self) -> int:
        return 2 * super().flops


@dataclass(frozen=True)
class Quantized(Linear):
    """A plain layer whose weight is quantised beforehand.

    With `activations`, x is rounded too: to int8 as part of the work, or to FP8 beforehand.
    """

    format: Literal["int8", "int4", "fp8"] = "int4"
    activations: bool = False

    def __str__(self) -> str:
        tokens = f", {'fp8' if self.format == 'fp8' else 'int8'} x" if self.activations else ""
        return f"{super().__str__()} {self.format}{tokens}"


@dataclass(frozen=True)
class Matmul:
    """``a @ b`` for contiguous arrays of these shapes, which have equally many axes."""

    HEADING: ClassVar = "a@b"
    pattern: ClassVar = None

    a: tuple[int, ...]
    b: tuple[int, ...]

    def __str__(self) -> str:
        return f"{list(self.a)}@{list(self.b)}".replace(" ", "")

    @property
    def flops(self) -> int:
        return 2 * self._results * self.a[-1]

    @property
    def elements(self) -> int:
        """The size of both factors and the result."""
        return math.prod(self.a) + math.prod(self.b) + self._results

    @property
    def _results(self) -> int:
        return math.prod(np.broadcast_shapes(self.a[:-2], self.b[:-2])) * self.a[-2] * self.b[-1]

    def neighbour(self) -> Matmul:
        """A problem of about this size that broadcasts alike, the same on every run."""
        rng = random.Random(str(self))
        # Steps of 8 keep the rows' alignment; a tiny side would change by too much.
        m, k, n = (
            size if size < 64 else _near(rng, size, 8) for size in (*self.a[-2:], self.b[-1])
        )
        first = max(2, _near(rng, max(self.a[0], self.b[0]), 1))
        return Matmul((*self.a[:-2], m, k), (*self.b[:-2], k, n))._with_first_axis(first)

    def cut(self, divisor: int) -> Matmul:
        """This problem with a shorter first axis."""
        return self._with_first_axis(max(self.a[0], self.b[0]) // divisor)

    def _with_first_axis(self, size: int) -> Matmul:
        a, b = (shape if shape[0] == 1 else (size, *shape[1:]) for shape in (self.a, self.b))
        return Matmul(a, b)


def _sides(pair: Pair) -> str:
    return str(pair[0]) if pair[0] == pair[1] else f"{pair[0]}x{pair[1]}"


@dataclass(frozen=True)
class Conv:
    """``conv2d(x, W)`` or its transpose, or if `fused`, ``relu(conv2d(x, W) + b)``.

    A 1-D convolution is one whose map and filter have a single row.
    """

    HEADING: ClassVar = "batch,C,K@map"
    pattern: ClassVar = None

    batch: int
    channels: int
    filters: int
    size: Pair
    taps: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    transposed: bool = False
    output_padding: Pair = (0, 0)
    fused: bool = False

    @classmethod
    def square(
        cls, batch: int, channels: int, filters: int, size: int, taps: int = 3, stride: int = 1
    ) -> Self:
        """A fused layer on a square map, padded by half of the square filter."""
        sides = (size, size), (taps, taps), (stride, stride), (taps // 2, taps // 2)
        return cls(batch, channels, filters, *sides, fused=True)

    def __str__(self) -> str:
        """Leaves out a padding of half the filter."""
        rows, columns = self.taps
        text = f"{self.batch},{self.channels},{self.filters}@{_sides(self.size)} {rows}x{columns}"
        for label, pair, usual in (
            ("/", self.stride, (1, 1)),
            (" pad ", self.padding, ((rows - 1) // 2, (columns - 1) // 2)),
            (" dilation ", self.dilation, (1, 1)),
            (" groups ", (self.groups, self.groups), (1, 1)),
            (" output pad ", self.output_padding, (0, 0)),
        ):
            text += "" if pair == usual else label + _sides(pair)
        return text + " transposed" * self.transposed

    @property
    def weight_shape(self) -> tuple[int, ...]:
        if self.transposed:
            return (self.channels, self.filters // self.groups, *self.taps)
        return (self.filters, self.channels // self.groups, *self.taps)

    @property
    def k(self) -> int:
        """The most terms of a sum."""
        return self.channels // self.groups * math.prod(self.taps)

    @property
    def flops(self) -> int:
        """By the definition, whatever the algorithm. The zeros of a transposed stride are free."""
        places = math.prod(self.size if self.transposed else self._result_size)
        return 2 * self.batch * places * math.prod(self.weight_shape)

    @property
    def elements(self) -> int:
        """The size of x, the weight and the result."""
        image = self.channels * math.prod(self.size) + self.filters * math.prod(self._result_size)
        return self.batch * image + math.prod(self.weight_shape)

    @property
    def _result_size(self) -> Pair:
        def side(axis: int) -> int:
            size, stride = self.size[axis], self.stride[axis]
            lost = self.dilation[axis] * (self.taps[axis] - 1) - 2 * self.padding[axis]
            if self.transposed:
                return (size - 1) * stride + lost + self.output_padding[axis] + 1
            return (size - lost - 1) // stride + 1

        return side(0), side(1)

    def neighbour(self) -> Self:
        """A problem of about this size, the same on every run."""
        rng = random.Random(str(self))
        # Steps of 16 keep the channels' alignment and blocks; an image's few colours stay.
        channels, filters = (
            size if size < 32 else _near(rng, size, 16 * self.groups)
            for size in (self.channels, self.filters)
        )
        height, width = self.size
        moved = _near(rng, width, 1)
        size = (moved if height == width else height, moved)
        return replace(self, channels=channels, filters=filters, size=size)


@dataclass(frozen=True)
class Crossover(Conv):
    """The same, where the planner's rivals are Sateen's own algorithms, each forced."""

    ALGORITHMS: ClassVar = ("gemm", "winograd")


@dataclass(frozen=True)
class Attention:
    """``softmax(q kᵀ / sqrt(features) + mask) v`` for contiguous arrays.

    A "bias" is added to the scores and shared by the batch. "padded" is a boolean mask that hides
    the last keys of each batch entry.
    """

    HEADING: ClassVar = "batch,heads,tokens,features"
    pattern: ClassVar = None

    batch: int
    heads: int
    tokens: int
    features: int
    mask: Literal["bias", "padded", "causal"] | None = None
    group: int = 1  # query heads for each key head
    decoding: bool = False  # one query, and `tokens` keys

    def __str__(self) -> str:
        heads = f"{self.heads}/{self.key_heads}" if self.group > 1 else self.heads
        shape = f"{self.batch},{heads},{self.tokens},{self.features}"
        return " ".join(filter(None, (shape, "one query" if self.decoding else None, self.mask)))

    @property
    def key_heads(self) -> int:
        return self.heads // self.group

    @property
    def queries(self) -> int:
        return 1 if self.decoding else self.tokens

    @property
    def flops(self) -> int:
        """Of both products. Padding counts, and what is above a causal diagonal does not."""
        hidden = self.queries * (self.queries - 1) // 2 if self.mask == "causal" else 0
        return 4 * self.batch * self.heads * (self.queries * self.tokens - hidden) * self.features

    @property
    def elements(self) -> int:
        """The size of q, k, v and the result."""
        rows = self.heads * self.queries + self.key_heads * self.tokens
        return 2 * self.batch * rows * self.features

    def neighbour(self) -> Self:
        """A problem of about this size, the same on every run."""
        rng = random.Random(str(self))
        # The head size stays: it decides the kernel of every library.
        batch = self.batch if self.batch < 8 else _near(rng, self.batch, 1)
        return replace(self, batch=batch, tokens=_near(rng, self.tokens, 1))


Problem: TypeAlias = Linear | Matmul | Conv | Attention
