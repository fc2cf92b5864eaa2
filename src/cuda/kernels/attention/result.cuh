// What a warp does with its 16 rows at the end of a unit: the epilogue, or if the keys are split,
// a partial result for merge_kernel.cuh.
#pragma once

#include "cuda/kernels/attention/softmax.cuh"
#include "cuda/kernels/common/finisher.cuh"

namespace sateen::kernels {

template <class Config>
class AttentionResult {
  using Epilogue = Finisher<Config, 64>;
  static constexpr int kColumns = Config::kWarpColumns;

 public:
  static constexpr int kWarpBytes = Epilogue::kWarpBytes;

  SATEEN_INLINE AttentionResult(const Arguments<Config>& args, u32 staging,
                                const TensorMap* maps = nullptr)
      : args_(args), epilogue_(args, staging, maps) {}

  /// Starts to fetch the epilogue's operands. `row` is the warp's first.
  SATEEN_INLINE void begin(const Unit<Config>& unit, int row) {
    Position<Config> corner = unit.at;
    corner.row = row;
    if constexpr (!Config::kSplit) epilogue_.begin(corner);
  }

  SATEEN_INLINE void finish(const Unit<Config>& unit, int row, Accumulators<Config>& sums,
                            const Softmax<Config>& softmax) {
    const float totals[2] = {softmax.total(0), softmax.total(1)};
    if constexpr (Config::kSplit) {
      const i64 place = ((unit.entry * args_.m + row) << args_.split_bits) + unit.share;
      write_partial(place, remaining(args_.m, row), sums, softmax, totals);
    } else {
      const Mean means[2] = {Mean(totals[0]), Mean(totals[1])};
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) sums[0][i] = means[i / 2 % 2].of(sums[0][i]);
      epilogue_.finish(sums);
    }
  }

  SATEEN_INLINE void drain() { epilogue_.drain(); }

 private:
  SATEEN_INLINE void write_partial(i64 place, int rows, const Accumulators<Config>& sums,
                                   const Softmax<Config>& softmax, const float (&totals)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int down = lane_index() / 4 + 8 * half;
      if (down >= rows) break;
      const i64 own = place + (down << args_.split_bits);
      float2* const to = reinterpret_cast<float2*>(args_.partial_sums + own * kColumns);
#pragma unroll
      for (int group = 0; group < kColumns / 8; ++group) {
        const float* const pair = &sums[0][4 * group + 2 * half];
        to[4 * group + lane_index() % 4] = {pair[0], pair[1]};
      }
      if (lane_index() % 4 != 0) continue;
      reinterpret_cast<float2*>(args_.partial_weights)[own] = {softmax.largest(half), totals[half]};
    }
  }

  const Arguments<Config>& args_;
  Epilogue epilogue_;
};

}  // namespace sateen::kernels
