"""A linear layer in Triton with wgmma turned off: the peer of the mma.sync kernels."""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton  # type: ignore[import-untyped]
import triton.language as tl  # type: ignore[import-untyped]

from sateen.bench._contest import Run
from sateen.bench._linear_peers import Inputs
from sateen.bench._timing import BriefGpuTimer, interleave

_SEARCH_INPUT_SETS = 3
_SEARCH_ROUNDS = 3
# Tiles that run together span this many rows of tiles, so that they share both factors in L2.
_BAND = 8


class _Tile(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


_TILES = (
    _Tile(128, 256, 64, 8, 3),
    _Tile(256, 128, 64, 8, 3),
    _Tile(128, 256, 64, 8, 4),
    _Tile(128, 256, 32, 8, 4),
    _Tile(128, 128, 64, 4, 3),
    _Tile(128, 128, 64, 8, 3),
    _Tile(128, 128, 32, 4, 4),
    _Tile(128, 64, 64, 4, 3),
    _Tile(64, 128, 64, 4, 3),
    _Tile(64, 128, 32, 4, 4),
    _Tile(64, 64, 64, 4, 4),
)


@triton.jit(do_not_specialize=["tokens"])  # type: ignore[untyped-decorator]
def _layer(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    gate: tl.tensor,
    out: tl.tensor,
    tokens: tl.tensor,
    k: tl.tensor,
    n: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
) -> None:
    """For contiguous arrays, and a K that is a multiple of `DEPTH`."""
    per_band = BAND * tl.cdiv(n, COLUMNS)
    first, place = tl.program_id(0) // per_band * BAND, tl.program_id(0) % per_band
    height = tl.minimum(tl.cdiv(tokens, ROWS) - first, BAND)
    rows = (first + place % height) * ROWS + tl.arange(0, ROWS)
    columns = place // height * COLUMNS + tl.arange(0, COLUMNS)

    # Past an edge the loads wrap around, so that the loop needs no mask.
    left = x + (rows % tokens)[:, None] * k + tl.arange(0, DEPTH)[None, :]
    right = weight + (columns % n)[None, :] * k + tl.arange(0, DEPTH)[:, None]
    y = tl.zeros((ROWS, COLUMNS), tl.float32)
    for _ in range(k // DEPTH):
        y = tl.dot(tl.load(left), tl.load(right), y)
        left += DEPTH
        right += DEPTH

    offsets = rows[:, None] * n + columns[None, :]
    inside = (rows < tokens)[:, None] & (columns < n)[None, :]
    if bias is not None:
        y += tl.load(bias + columns, columns < n).to(tl.float32)[None, :]
    if gate is not None:
        y *= 0.5 + 0.5 * tl.erf(y * 0.7071067811865476)
        y *= tl.load(gate + offsets, inside).to(tl.float32)
    tl.store(out + offsets, y.to(out.dtype.element_ty), inside)


def _launch(tile: _Tile, inputs: Inputs, out: torch.Tensor, *, compile_only: bool = False) -> Any:
    (tokens, k), n = inputs.x.shape, len(inputs.weight)
    return _layer.run(
        *(*inputs, out, tokens, k, n, tile.rows, tile.columns, tile.depth, _BAND),
        grid=(triton.cdiv(tokens, tile.rows) * triton.cdiv(n, tile.columns),),
        warmup=compile_only,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )


def _new_result(inputs: Inputs) -> torch.Tensor:
    return inputs.x.new_empty(len(inputs.x), len(inputs.weight))


def _compiled(inputs: Inputs) -> dict[_Tile, Any]:
    """The kernel of each tile that divides K. Triton keeps them for later launches."""
    tiles = [tile for tile in _TILES if inputs.x.shape[1] % tile.depth == 0]
    compile_tile = partial(_launch, inputs=inputs, out=_new_result(inputs), compile_only=True)
    with mock.patch.dict(os.environ, DISABLE_MMA_V3="1", DISABLE_MMA_V5="1"):
        with ThreadPoolExecutor() as pool, triton.AsyncCompileMode(pool):
            for tile in tiles:
                compile_tile(tile)
        kernels = {tile: compile_tile(tile) for tile in tiles}
    if not all("mma.sync" in kernel.asm["ptx"] for kernel in kernels.values()):
        raise RuntimeError("this Triton cannot be held to mma.sync")
    return kernels


class TritonSearch:
    """Times every tile once, on one problem."""

    def __init__(self, sets: list[Inputs]) -> None:
        self._sets = sets

    def best(self, most_shared_bytes: int | None = None) -> Run:
        for tile, shared_bytes in self._ranking:
            if most_shared_bytes is None or shared_bytes <= most_shared_bytes:
                return partial(self._run, tile)
        raise ValueError("no tile divides K and fits the shared memory")

    def _run(self, tile: _Tile, index: int) -> torch.Tensor:
        out = _new_result(self._sets[index])
        _launch(tile, self._sets[index], out)
        return out

    @cached_property
    def _ranking(self) -> list[tuple[_Tile, int]]:
        """The tiles that the card can run, the fastest first, each with its shared memory."""
        card: Any = torch.cuda.get_device_properties(self._sets[0].x.device)
        fitting = {
            str(tile): (tile, kernel.metadata.shared)
            for tile, kernel in _compiled(self._sets[0]).items()
            if kernel.metadata.shared <= card.shared_memory_per_block_optin
        }
        input_sets = min(len(self._sets), _SEARCH_INPUT_SETS)
        timers = {
            name: BriefGpuTimer(partial(self._run, tile), input_sets)
            for name, (tile, _) in fitting.items()
        }
        times = interleave(timers, _SEARCH_ROUNDS)
        return [fitting[name] for name in sorted(times, key=times.__getitem__)]
