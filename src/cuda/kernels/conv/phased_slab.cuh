// Writes a slab of a convolution whose columns are the filters of several phases. Each phase goes
// to a pixel of its own; see cuda/conv/phases.h.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/slab.cuh"

namespace sateen::kernels {

template <int kColumns, class Config>
SATEEN_INLINE void flush_phases(const Arguments<Config>& args, StagedSlab<kColumns> slab,
                                typename Config::UnsignedIndex first_row, u32 first_column) {
  using Unsigned = typename Config::UnsignedIndex;
  constexpr int kPieces = kColumns / 8;
  const auto& phases = args.conv.phases;
  const int within = lane_index() % kPieces * 8;
  const u32 column = first_column + within;
  const u32 phase = column / u32(phases.filters);
  const u32 down = phase / u32(phases.width.count);
  const int top = down - int(phases.height.crop);
  const int left = phase - down * u32(phases.width.count) - int(phases.width.crop);
  char* const filter = args.ports[0].data + 2 * (column - phase * u32(phases.filters));
#pragma unroll 2
  for (int i = lane_index() / kPieces; i < kSlabRows; i += 32 / kPieces) {
    const Unsigned row = first_row + i;
    const Unsigned lines = row / Unsigned(args.conv.width.results);
    const Unsigned image = lines / Unsigned(args.conv.height.results);
    const u32 y =
        (lines - image * Unsigned(args.conv.height.results)) * u32(phases.height.count) + top;
    const u32 x =
        (row - lines * Unsigned(args.conv.width.results)) * u32(phases.width.count) + left;
    const uint4 piece = load_shared_vector(slab.at(i, within));
    if (row < Unsigned(args.m) && column < u32(args.n) && y < u32(phases.height.results) &&
        x < u32(phases.width.results)) {
      *reinterpret_cast<uint4*>(filter + image * phases.image_stride + y * phases.height.stride +
                                x * phases.width.stride) = piece;
    }
  }
}

}  // namespace sateen::kernels
