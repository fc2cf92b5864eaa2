// Winograd's F(2,3) in one kernel. A block takes kTiles tiles of 2x2 results by kFilters filters,
// and for each step of channels transforms x into shared memory and multiplies it there by the
// transformed filter. It then transforms its sums back and applies the epilogue. On small maps a
// cluster of blocks divides the channels.
#pragma once

#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/conv/winograd_input.cuh"
#include "cuda/kernels/conv/winograd_products.cuh"
#include "cuda/kernels/product/split_sum.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

template <class Config>
class WinogradKernel {
  using Index = typename Config::Index;
  using Input = WinogradInput<Config>;
  static constexpr int kThreads = Config::kThreads;
  static constexpr int kTiles = Config::kTiles;
  static constexpr int kFilters = Config::kFilters;
  using Products = typename Choose<Config::kInput == Type::float32, FmaProducts<kTiles, kFilters>,
                                   MmaProducts<Config::kInput, kTiles, kFilters>>::Result;
  /// Tiles that a thread transforms on the way in, and pairs of a tile and a filter on the way out.
  static constexpr int kInputs = kTiles * Input::kWords / kThreads;
  static constexpr int kResults = kTiles * kFilters / kThreads;
  using Split = SplitSum<kThreads / 32, kResults, 4>;

  // Shared memory: two stages, each of tiles and then filters, and the barriers. The sums pass
  // through the stages, padded to spread over the banks; the cluster's inbox follows them.
  static constexpr int kTileBytes = kWinogradPositions * kTiles * kWinogradLine;
  static constexpr int kStageBytes = kTileBytes + kWinogradPositions * kFilters * kWinogradLine;
  static constexpr int kTilePitch = kFilters + 8;
  static constexpr int kPositionPitch = kTiles * kTilePitch + 4;
  static constexpr int kInboxOffset = kWinogradPositions * kPositionPitch * sizeof(float);
  static_assert(kThreads == 256 &&
                kInboxOffset + Split::inbox_bytes(2, 3, 4, 6, 8) <= 2 * kStageBytes);
  static_assert(2 * kStageBytes + Split::kBarrierBytes == Config::kSharedBytes);

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    const u32 shared = shared_address(shared_memory());
    const u32 splits = Config::kSplitK ? args.splits : 1;
    const Split split(shared + 2 * kStageBytes, splits, warp_index());
    if constexpr (Config::kSplitK) {
      if (warp_index() == 0) split.init();
      publish_barriers();
    }
    // Here a row is a tile.
    const auto at = locate_unit<kTiles, kFilters>(args, blockIdx.x / splits);
    add_channels(args, at, shared, blockIdx.x % splits, splits);

    float results[kResults][4];
#pragma unroll
    for (int i = 0; i < kResults; ++i) transform_sums(results[i], i * kThreads + threadIdx.x);
    if constexpr (Config::kSplitK) {
      if (splits > 1) split.add(results, shared + kInboxOffset);
      if (!split.finishes()) return;
    }
#pragma unroll
    for (int i = 0; i < kResults; i += 2) finish(args, at, results + i, i * kThreads + threadIdx.x);
  }

 private:
  static SATEEN_INLINE float* sum_at(int position, int tile, int filter) {
    return reinterpret_cast<float*>(shared_memory()) + position * kPositionPitch +
           tile * kTilePitch + filter;
  }

  /// Leaves the sums over this block's share of the channels in shared memory.
  static SATEEN_INLINE void add_channels(const Arguments<Config>& args, const Position<Config>& at,
                                         u32 shared, u32 share, u32 shares) {
    const u64 steps = args.conv.padded_channels * size_of(Config::kInput) / kWinogradLine;
    const int first = u32(steps) * share / shares;
    const int last = u32(steps) * (share + 1) / shares;
    const i64 group = at.batch[kGroupAxis] * steps;
    const int tile = threadIdx.x / Input::kWords;
    constexpr int kTilesAtOnce = kThreads / Input::kWords;
    Input inputs[kInputs];
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      inputs[i] = {args, locate_tile(args, at, at.row + tile + i * kTilesAtOnce)};
    }

    if (!args.constant_weight) wait_for_predecessor();
    copy_filters(shared + kTileBytes, args, at, group + first);
    wait_for_predecessor();
    for (Input& input : inputs) input.read(args, first);

    Products products;
    u32 stage = 0;
#pragma unroll 1
    for (int step = first; step < last; ++step, stage ^= kStageBytes) {
#pragma unroll
      for (int i = 0; i < kInputs; ++i) {
        const u32 line = winograd_line(tile + i * kTilesAtOnce, threadIdx.x % Input::kWords * 4);
        inputs[i].write(shared + stage + line, kTiles * kWinogradLine);
      }
      wait_for_all_copies();
      __syncthreads();
      if (step + 1 < last) {
        copy_filters(shared + (stage ^ kStageBytes) + kTileBytes, args, at, group + step + 1);
        for (Input& input : inputs) input.read(args, step + 1);
      }
      products.multiply(shared + stage, shared + stage + kTileBytes);
    }
    __syncthreads();
    products.for_each([](int p, int t, int f, float sum) { *sum_at(p, t, f) = sum; });
    __syncthreads();
  }

  /// Filters past the edge repeat the last one.
  static SATEEN_INLINE void copy_filters(u32 to, const Arguments<Config>& args,
                                         const Position<Config>& at, i64 step) {
    constexpr int kPositionsAtOnce = kThreads / 4 / kFilters;
    const int line = threadIdx.x / 4;
    const Index filter = min(at.column + line % kFilters, Index(args.n) - 1);
    const i64 pitch = args.n * kWinogradLine;
    const char* from = args.b.data + (step * kWinogradPositions + line / kFilters) * pitch +
                       i64{filter} * kWinogradLine + threadIdx.x % 4 * 16;
    to += winograd_line(line, threadIdx.x % 4 * 16);
#pragma unroll
    for (int position = 0; position < kWinogradPositions; position += kPositionsAtOnce) {
      copy_async(to + position * kFilters * kWinogradLine, from, 16);
      from = opaque(from + kPositionsAtOnce * pitch);
    }
  }

  /// Aᵀ m A.
  static SATEEN_INLINE void transform_sums(float (&results)[4], int item) {
    float half[2][4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const auto m = [&](int i) { return *sum_at(4 * i + j, item / kFilters, item % kFilters); };
      half[0][j] = m(0) + m(1) + m(2);
      half[1][j] = m(1) - m(2) - m(3);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      results[2 * i] = half[i][0] + half[i][1] + half[i][2];
      results[2 * i + 1] = half[i][1] - half[i][2] - half[i][3];
    }
  }

  /// For this item and the thread's next. Results past an odd edge are dropped.
  static SATEEN_INLINE void finish(const Arguments<Config>& args, const Position<Config>& block,
                                   const float (*results)[4], int item) {
    Position<Config> corners[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      corners[i] = locate_tile(args, block, block.row + (item + i * kThreads) / kFilters);
      corners[i].column += item % kFilters;
    }
    const auto inside = [&](const Position<Config>& at, int down, int across) {
      return at.column < Index(args.n) && at.row + across < Index(args.m) &&
             at.batch[kHeightAxis] + down < Index(args.batch[kHeightAxis]) &&
             at.batch[kImageAxis] < Index(args.batch[kImageAxis]);
    };
    finish_elements<1, 2, 2>(args, corners, inside,
                             [&](int i, int) { return &results[i / 4][i % 4]; });
  }
};

}  // namespace sateen::kernels
