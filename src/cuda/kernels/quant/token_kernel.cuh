// The pass that rounds or reorders the tokens of a quantised product. kLanes threads take a token,
// and each holds kHeld runs of eight features. Whatever a token has beyond those is read twice.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"
#include "cuda/kernels/quant/code_job.h"
#include "cuda/kernels/quant/token_codes.cuh"

namespace sateen::kernels {

/// With kWhole, every eight features are neighbours and aligned to 16 bytes.
template <Type kType, bool kWhole>
SATEEN_INLINE Run<kType, 8, true> load_features(const TokenJob& job, const char* token, int first) {
  using Eight = Run<kType, 8, true>;
  constexpr int kSize = size_of(kType);
  Eight eight = {};
  if constexpr (kWhole) {
    if (first < job.columns) eight = Eight::load(token + i64{first} * kSize, 0);
  } else {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const bool inside = first + i < job.columns;
      const int column = job.order != nullptr && inside ? job.order[first + i] : first + i;
      eight.words[i * kSize / 4] |= load_bits_if<kSize>(inside, token + column * job.column_stride)
                                    << i * kSize % 4 * 8;
    }
  }
  return eight;
}

/// Over the threads of a token, which are the block if they are more than a warp.
template <int kLanes, Type kType>
SATEEN_INLINE u32 token_peak(Peak<kType> peak) {
  u32 most = peak.template over_lanes<kLanes>();
  if constexpr (kLanes > 32) {
    u32* const exchange = reinterpret_cast<u32*>(shared_memory());
    if (lane_index() == 0) exchange[threadIdx.x / 32] = most;
    __syncthreads();
#pragma unroll
    for (int warp = 0; warp < kLanes / 32; ++warp) most = max(most, exchange[warp]);
  }
  return most;
}

template <TokenForm kForm, Code kCode, Type kType>
SATEEN_INLINE void store_features(char* out, i64 first, const Run<kType, 8, true>& x,
                                  const TokenRounder<kCode>& rounder) {
  if constexpr (kForm == TokenForm::elements) {
    *reinterpret_cast<Run<kType, 8, true>*>(out + first * size_of(kType)) = x;
  } else if constexpr (kForm == TokenForm::bytes) {
    *reinterpret_cast<uint2*>(out + first) = {rounder.bytes(x[0], x[1], x[2], x[3]),
                                              rounder.bytes(x[4], x[5], x[6], x[7])};
  } else {
    float codes[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) codes[i] = rounder.code(x[i]);
    constexpr Type kWritten = kForm == TokenForm::halves ? Type::float16 : Type::float32;
    Run<kWritten, 8, true>::store(out + size_of(kWritten) * first, 0, codes);
  }
}

template <TokenForm kForm, Code kCode, Type kType, bool kWhole, int kLanes, int kHeld>
SATEEN_INLINE void write_tokens(const TokenJob& job) {
  constexpr bool kRounds = kForm != TokenForm::elements;
  constexpr int kStride = 8 * kLanes;
  const i64 row = i64{blockIdx.x} * (blockDim.x / kLanes) + threadIdx.x / kLanes;
  const int first = threadIdx.x % kLanes * 8;
  const int pitch = TokenLayout{0, job.columns}.pitch();
  const char* token = job.x;
  i64 rest = row;
#pragma unroll 1
  for (int axis = 0; axis + 1 < job.axes; rest /= job.sizes[axis++])
    token += rest % job.sizes[axis] * job.strides[axis];
  token += rest * job.strides[job.axes - 1];
  const auto load = [&](int feature) { return load_features<kType, kWhole>(job, token, feature); };
  wait_for_predecessor();
  if (row >= job.tokens) return;

  Run<kType, 8, true> held[kHeld];
#pragma unroll
  for (int i = 0; i < kHeld; ++i) held[i] = load(first + i * kStride);
  Peak<kType> peak;
  const auto look_at = [&peak](const auto& eight) {
    for (const u32 word : eight.words) peak.add(word);
  };
  constexpr bool kHasRest = kLanes == TokenJob::kMostLanes;
  for (int at = first + kHeld * kStride; kHasRest && kRounds && at < pitch; at += kStride)
    look_at(load(at));
  for (const auto& eight : held) look_at(eight);
  const TokenRounder<kCode> rounder(kRounds ? token_peak<kLanes>(peak) : 0, job.scale);
  if (kRounds && first == 0) job.scales[row] = rounder.scale();

#pragma unroll
  for (int i = 0; i < kHeld; ++i) {
    const int at = first + i * kStride;
    if (at < pitch) store_features<kForm>(job.out, row * pitch + at, held[i], rounder);
  }
  for (int at = first + kHeld * kStride; kHasRest && at < pitch; at += kStride)
    store_features<kForm>(job.out, row * pitch + at, load(at), rounder);
}

}  // namespace sateen::kernels
