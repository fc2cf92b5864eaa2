// The loops of a map. Its Config is generated: `compute` gives the values of kWidth neighbours
// along the inner axis, and `store` writes them.
#pragma once

#include "cuda/kernels/common/operations.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"
#include "cuda/kernels/map/map_part.h"

namespace sateen::kernels {

/// kWidth neighbours, aligned to their size or to 16 bytes.
template <Type kType, int kWidth>
SATEEN_INLINE void load_vector(float (&values)[kWidth], const char* first) {
  constexpr int kPiece = kWidth * size_of(kType) > 16 ? 16 / size_of(kType) : kWidth;
#pragma unroll
  for (int i = 0; i < kWidth; i += kPiece) {
    const auto run = Run<kType, kPiece, true>::load(first + i * size_of(kType), 0);
#pragma unroll
    for (int j = 0; j < kPiece; ++j) values[i + j] = run[j];
  }
}

template <Type kType, int kWidth>
SATEEN_INLINE void store_vector(char* first, const float (&values)[kWidth]) {
  constexpr int kPiece = kWidth * size_of(kType) > 16 ? 16 / size_of(kType) : kWidth;
#pragma unroll
  for (int i = 0; i < kWidth; i += kPiece) {
    float piece[kPiece];
#pragma unroll
    for (int j = 0; j < kPiece; ++j) piece[j] = values[i + j];
    Run<kType, kPiece, true>::store(first + i * size_of(kType), 0, piece);
  }
}

SATEEN_INLINE float larger(float a, float b) { return Operations<true>::maximum(a, b); }
SATEEN_INLINE float smaller(float a, float b) { return Operations<true>::minimum(a, b); }
SATEEN_INLINE i64 larger(i64 a, i64 b) { return a < b ? b : a; }
SATEEN_INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }

template <class Config>
class MapKernel {
  using Arguments = typename Config::Arguments;
  using Index = typename Config::Index;
  using Count = typename Config::Count;
  using Value = typename Config::Value;
  static constexpr int kAxes = Config::kAxes;
  static constexpr int kKept = Config::kKept;
  static constexpr int kWidth = Config::kWidth;
  static constexpr bool kAlongReduced = Config::kInner >= kKept;
  /// The outputs of a thread.
  static constexpr int kOutputs = kAlongReduced ? 1 : kWidth;

 public:
  /// `block` counts among this map's, since a kernel may hold several.
  static SATEEN_INLINE void run(const Arguments& args, u32 block) {
    if constexpr (Config::kReduces) {
      reduce(args, block);
    } else {
      const Count place = Count(block) * blockDim.x + threadIdx.x;
      Index at[kAxes];
      locate<0, kKept>(at, args, place);
      wait_for_predecessor();
      if (place < Count(args.places)) write(args, at);
    }
  }

  /// For a map that does not reduce, within a kernel that has waited for its predecessor.
  static SATEEN_INLINE void run_place(const Arguments& args, Count place) {
    Index at[kAxes];
    locate<0, kKept>(at, args, place);
    write(args, at);
  }

 private:
  static SATEEN_INLINE void write(const Arguments& args, const Index (&at)[kAxes]) {
    Value values[kWidth];
    i64 offsets[kWidth];
    Config::compute(args, at, values, offsets);
    Config::store(args, at, values, offsets);
  }

  /// The arguments count the inner axis in whole vectors.
  template <int kFirst, int kEnd>
  static SATEEN_INLINE void locate(Index (&at)[kAxes], const Arguments& args, Count place) {
#pragma unroll
    for (int axis = kEnd - 1; axis >= kFirst; --axis) {
      const Count outer = axis > kFirst ? place / Count(args.extents[axis]) : 0;
      at[axis] = (place - outer * args.extents[axis]) * (axis == Config::kInner ? kWidth : 1);
      place = outer;
    }
  }

  /// Neighbouring threads follow the inner axis: the block's x runs over terms if that is reduced,
  /// and otherwise over places. The order of the sums is fixed.
  static SATEEN_INLINE void reduce(const Arguments& args, u32 block) {
    const u32 lane = kAlongReduced ? threadIdx.x % args.lanes : threadIdx.x / args.together;
    const u32 own = kAlongReduced ? threadIdx.x / args.lanes : threadIdx.x % args.together;
    const Count place = Count(block) * args.together + own;
    Index at[kAxes];
    locate<0, kKept>(at, args, min(place, Count(args.places) - 1));
    wait_for_predecessor();

    Value totals[kWidth];
    i64 offsets[kWidth];
    // There are no more lanes than terms.
    locate<kKept, kAxes>(at, args, lane);
    Config::compute(args, at, totals, offsets);
#pragma unroll 4
    for (Count term = lane + args.lanes; term < Count(args.terms); term += args.lanes) {
      Value values[kWidth];
      locate<kKept, kAxes>(at, args, term);
      Config::compute(args, at, values, offsets);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) totals[i] = Config::combine(totals[i], values[i]);
    }
#pragma unroll
    for (int i = kOutputs; i < kWidth; ++i) totals[0] = Config::combine(totals[0], totals[i]);

    Value* const shared = reinterpret_cast<Value*>(shared_memory()) + threadIdx.x;
    const u32 step = kAlongReduced ? 1 : args.together;
    for (u32 half = args.lanes / 2; half > 0; half /= 2) {
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        if (lane >= half && lane < 2 * half) shared[i * blockDim.x] = totals[i];
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        if (lane < half)
          totals[i] = Config::combine(totals[i], shared[i * blockDim.x + half * step]);
      }
    }
    if (lane == 0 && place < Count(args.places)) Config::store(args, at, totals, offsets);
  }
};

/// Each map of a generated MapList has its own blocks.
SATEEN_INLINE void run_maps(const auto& maps) {
  u32 block = blockIdx.x;
  maps.for_each([&](auto map, const auto& args, MapPart part) {
    if (block < part.count) map.run(args, block);
    block -= part.count;
  });
}

}  // namespace sateen::kernels
