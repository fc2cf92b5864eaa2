// Maps that run in attention's own blocks, before those read q, k and v: in a decoding step, the
// rotary embedding and the appends to the caches.
//
// A block runs the share of each map that its batch entry reads, so no block waits for another.
// Those that divide an entry's keys all write the same values to the same places.
#pragma once

#include "cuda/kernels/attention/unit.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/map/map_part.h"

namespace sateen::kernels {

/// For all threads of a block that has one unit. They must then meet at a barrier.
template <class Config>
SATEEN_INLINE void run_prologue(const Arguments<Config>& args) {
  const u32 entry = Unit<Config>::entry_of(args, blockIdx.x);
  // Each map has whole warps, so that their loads are in flight together.
  const auto threads = [](MapPart part) { return (part.count + 31) / 32 * 32; };
  u32 all = 0;
  args.prologue.for_each([&](auto, const auto&, MapPart part) { all += threads(part); });

  wait_for_predecessor();
  if constexpr (Config::kLengths) prefetch_to_l1(args.lengths.entry(locate_entry(args, entry)));
#pragma unroll 1
  for (u32 thread = threadIdx.x; thread < all; thread += Config::kThreads) {
    u32 own = thread;
    args.prologue.for_each([&](auto map, const auto& map_args, MapPart part) {
      if (own < part.count) map.run_place(map_args, entry / part.entries * part.count + own);
      own -= threads(part);
    });
  }
}

}  // namespace sateen::kernels
