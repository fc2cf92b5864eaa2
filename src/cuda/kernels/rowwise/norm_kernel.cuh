// LayerNorm and RMSNorm. kLanes threads hold a row in registers, so it is read once and its
// variance is taken about its true mean. A row too long for that is read again for each pass.
#pragma once

#include "cuda/kernels/common/element_finisher.cuh"
#include "cuda/kernels/quant/token_codes.cuh"
#include "cuda/kernels/rowwise/norm_job.h"
#include "cuda/kernels/rowwise/turned_rows.cuh"

namespace sateen::kernels {

template <class Config>
class NormKernel {
  static constexpr int kLanes = Config::kLanes;
  static constexpr int kHeld = Config::kHeld;
  static constexpr int kWidth = Config::kWarpColumns;
  static constexpr bool kTurned = Config::kPorts[0].transposed;
  static constexpr Type kType = Config::kInput;
  static constexpr Port kLastOutput = Config::kPorts[Config::kOutputs - 1];
  using Piece = Run<kType, kWidth, (kWidth > 1)>;
  using Index = typename Config::Index;

 public:
  struct Maps {};

  static SATEEN_INLINE void run(const Arguments<Config>& args, const Maps&) {
    NormKernel(args).run();
  }

 private:
  SATEEN_INLINE explicit NormKernel(const Arguments<Config>& args)
      : args_(args),
        lane_(Config::kAcross ? threadIdx.x / 32 : threadIdx.x % kLanes),
        down_(Config::kAcross ? threadIdx.x % 32 : threadIdx.x / kLanes) {
    const u32 block = in_order(args, blockIdx.x, gridDim.x);
    const u32 entry = Config::kBatchAxes > 0 ? block / args.tiles : 0;
    corner_ = locate_entry(args, entry);
    corner_.row = Index(block - entry * args.tiles) * (blockDim.x / kLanes);
    // Rows past the edge repeat the last one.
    const Index row = min(corner_.row + down_, Index(args.m) - 1);
    row_ = args.x.entry(corner_) + row * args.x.row_stride;
  }

  SATEEN_INLINE void run() {
    const float share = 1.0f / float(args_.n);
    wait_for_predecessor();
    // The mean is taken about the first element, so that it is exact for a constant row.
    const float first = Config::kCentred ? to_float<kType>(load_bits<kType>(row_)) : 0.0f;
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held_[i] = exists(i) ? load(column_of(i)) : Piece{};
    prefetch_vectors();

    float shift = 0.0f;
    if constexpr (Config::kCentred) shift = sum<0>([=](float x) { return x - first; }) * share;
    const float mean = first + shift;
    const float squares = sum<1>([=](float x) { return (x - mean) * (x - mean); });
    const float scale = rsqrtf(squares * share + args_.epsilon);
    // What the mean lost in rounding.
    const float correction = (mean - first - shift) * scale;
    finish(
        [=](float x) { return Config::kCentred ? fmaf(x - mean, scale, correction) : x * scale; });
  }

  SATEEN_INLINE int column_of(int held) const { return (lane_ + held * kLanes) * kWidth; }
  SATEEN_INLINE bool exists(int held) const {
    return held + 1 < kHeld || column_of(held) < Index(args_.n);
  }
  SATEEN_INLINE Piece load(Index column) const {
    return Piece::load(row_ + column * (kWidth > 1 ? size_of(kType) : args_.x.column_stride), 0);
  }

  /// Calls visit(piece, column, its place among those held) for this thread's share of the row.
  SATEEN_INLINE void for_each_piece(auto visit) const {
    if constexpr (kHeld > 0) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        if (exists(i)) visit(held_[i], column_of(i), i);
      }
    } else {
#pragma unroll 2
      for (Index column = column_of(0); column < Index(args_.n); column += kLanes * kWidth) {
        visit(load(column), column, 0);
      }
    }
  }

  /// The weight and the bias are needed only once the sums are known, and would then arrive late.
  SATEEN_INLINE void prefetch_vectors() const {
    static_for<Config::kOutputs + Config::kOperands, Config::kOutputs>([&](auto port) {
      constexpr Port kPort = Config::kPorts[port];
      const View<Config>& view = args_.ports[port];
      if (kHeld == 0 || kPort.access != Access::vectors || view.row_stride != 0) return;
      const int bytes = int(args_.n) * size_of(kPort.type);
#pragma unroll 1
      for (int line = 128 * threadIdx.x; line < bytes; line += 128 * blockDim.x) {
        prefetch_to_l1(view.entry(corner_) + line);
      }
    });
  }

  /// Of term(x) over the row, in a fixed order.
  template <int kPass>
  SATEEN_INLINE float sum(auto term) {
    float sums[2] = {};
    for_each_piece([&](const Piece& x, Index, int) {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) sums[i % 2] += term(x[i]);
    });
    // Each pass unpacks the row again, which takes half the registers of keeping it as floats.
    // Adding a zero that the compiler cannot know is what makes it do so.
#pragma unroll
    for (int e = 0; kWidth > 4 && kHeld > 3 && e < 4 * kHeld; ++e) {
      held_[e / 4].words[e % 4] += int(args_.m >> 63);
    }

    float total = sums[0] + sums[1];
#pragma unroll
    for (int bit = 1; !Config::kAcross && bit < kLanes && bit < 32; bit *= 2) {
      total += __shfl_xor_sync(~0u, total, bit);
    }
    if constexpr (Config::kAcross || kLanes > 32)
      total = over_warps<kPass>(total, [](float a, float b) { return a + b; });
    return total;
  }

  template <int kPass, class Value>
  SATEEN_INLINE Value over_warps(Value own, auto combine) const {
    constexpr int kWarps = Config::kAcross ? kLanes : kLanes / 32;
    Value* const exchange = reinterpret_cast<Value*>(shared_memory()) + 1024 * kPass;
    exchange[threadIdx.x] = own;
    __syncthreads();
    const Value* const first = exchange + (Config::kAcross ? down_ : down_ * kLanes);
    Value total = 0;
#pragma unroll 8
    for (int warp = 0; warp < kWarps; ++warp) total = combine(total, first[32 * warp]);
    return total;
  }

  SATEEN_INLINE void finish(auto normalized) const {
    const TurnedRows<Config> turned(args_);
    Position<Config> at[1] = {corner_};
    at[0].row += down_;
    Piece results[at_least_one(kHeld)] = {};
    if (at[0].row < Index(args_.m)) {
      for_each_piece([&](const Piece& x, Index column, int held) {
        float y[kWidth];
#pragma unroll
        for (int i = 0; i < kWidth; ++i) y[i] = normalized(x[i]);
        at[0].column = column;
        finish_elements<kWidth>(
            args_, at, [](const auto&, int, int) { return true; },
            [&](int, int i) { return &y[i]; },
            [&](const auto& values) {
              if constexpr (kLastOutput.rounds()) {
                Piece::store(reinterpret_cast<char*>(&results[held]), 0, values);
              } else {
                turned.collect(down_, column, values);
              }
            });
      });
    }
    if constexpr (kTurned) turned.flush(corner_);
    if constexpr (kLastOutput.rounds()) write_codes(results, at[0].row);
  }

  SATEEN_INLINE void write_codes(const auto& results, i64 token) const {
    static_assert(kWidth == 8 && kHeld > 0 && !Config::kAcross && kLastOutput.type == kType);
    Peak<kType> peak;
#pragma unroll
    for (int i = 0; i < 4 * kHeld; ++i) peak.add(results[i / 4].words[i % 4]);
    u32 most = peak.template over_lanes<kLanes>();
    if constexpr (kLanes > 32) {
      // Everyone has read the first pass's sums by now.
      most = over_warps<0>(most, [](u32 a, u32 b) { return max(a, b); });
    }
    if (token >= args_.m) return;
    const TokenRounder<code_of(kLastOutput), false> rounder(most, args_.token_scale);
    char* const out = args_.ports[Config::kOutputs - 1].data;
    if (lane_ == 0)
      reinterpret_cast<float*>(out + TokenLayout{args_.m, args_.n}.scales())[token] =
          rounder.scale();
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      const auto& words = results[i].words;
      if (exists(i)) {
        *reinterpret_cast<uint2*>(out + token * args_.n + column_of(i)) = {
            rounder.template bytes<kType>(words[0], words[1]),
            rounder.template bytes<kType>(words[2], words[3])};
      }
    }
  }

  const Arguments<Config>& args_;
  /// Among the row's threads, and among the block's rows.
  const int lane_;
  const int down_;
  Position<Config> corner_;
  const char* row_;
  Piece held_[at_least_one(kHeld)];
};

}  // namespace sateen::kernels
