// Writes a quantised weight, and tokens that are rounded to 8 bits, as ordinary floats.
#pragma once

#include "cuda/kernels/common/base.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/quant/code_job.h"

namespace sateen::kernels {

template <Code kCode>
SATEEN_INLINE float code_value(const u8* row, i64 i) {
  if constexpr (kCode == Code::int8) {
    return static_cast<signed char>(row[i]);
  } else if constexpr (kCode == Code::int4) {
    return (row[i / 2] >> (i % 2 * 4) & 15) - 8;
  } else if constexpr (kCode == Code::fp8) {
    // With one more bit of exponent it is a float16, whose bias is larger by 8.
    return to_float<Type::float16>((row[i] & 0x80) << 8 | (row[i] & 0x7F) << 7) * 256.0f;
  } else {
    return to_float < kCode == Code::float16 ? Type::float16
                                             : Type::bfloat16 > (row[2 * i] | row[2 * i + 1] << 8);
  }
}

template <Code kCode>
SATEEN_INLINE float element_of(const DecodeJob& job, i64 row, int column) {
  i64 kept = column;
  if (job.positions != nullptr) {
    const int two = job.positions[row * job.position_bytes + column / 8] >> (column / 4 % 2 * 4);
    const bool second = (two >> 2 & 3) == column % 4;
    if (!second && (two & 3) != column % 4) return 0.0f;
    kept = column / 4 * 2 + second;
  }
  const i64 group = row * job.groups + column / int(job.group_size);
  const float zero_point = job.zero_points != nullptr ? job.zero_points[group] : 0.0f;
  return (code_value<kCode>(job.codes + row * job.row_bytes, kept) - zero_point) *
         job.scales[group];
}

template <Code kCode, Type kType>
SATEEN_INLINE void decode(const DecodeJob& job) {
  wait_for_predecessor();
  for (i64 row = blockIdx.x; row < job.rows; row += gridDim.x) {
    for (int column = threadIdx.x; column < job.columns; column += DecodeJob::kThreads) {
      const i64 place = job.order != nullptr ? job.order[column] : column;
      store_element<kType>(job.out + row * job.row_stride + place * job.column_stride,
                           element_of<kCode>(job, row, column));
    }
  }
}

template <Code kCode>
SATEEN_INLINE float nearest_code(float x) {
  if constexpr (kCode == Code::int8) return rintf(fminf(fmaxf(x, -128.0f), 127.0f));
  // The last place of the carrier is that of the code, so the addition does the rounding.
  const float magnitude = fminf(fabsf(x), 448.0f);
  const float carrier =
      __uint_as_float((__float_as_uint(fmaxf(magnitude, 0x1p-6f)) & 0x7f800000u) + (20u << 23));
  return copysignf(__fsub_rn(__fadd_rn(magnitude, carrier), carrier), x);
}

/// NaN for a token that has none, or holds a NaN.
template <Code kCode, Type kType>
SATEEN_INLINE float token_scale(const TokenJob& job, const char* token) {
  constexpr u32 kInfinity = 0x7f800000u;
  // As integers, magnitudes keep their order and NaN is above infinity.
  u32 most = 0;
  for (i64 k = lane_index(); k < job.columns; k += 32) {
    const float x = to_float<kType>(load_bits<kType>(token + k * job.column_stride));
    most = max(most, __float_as_uint(x) & 0x7fffffffu);
  }
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) most = max(most, __shfl_xor_sync(~0u, most, bit));
  if (most > kInfinity || (most == kInfinity && job.scale == 0)) return __uint_as_float(~0u >> 1);
  if (job.scale != 0) return job.scale;
  return fmaxf(__uint_as_float(most) / (kCode == Code::int8 ? 127.0f : 448.0f), 0x1p-126f);
}

template <Code kCode, Type kType>
SATEEN_INLINE void round_tokens(const TokenJob& job) {
  constexpr int kWarps = TokenJob::kThreads / 32;
  wait_for_predecessor();
  for (i64 row = blockIdx.x * kWarps + threadIdx.x / 32; row < job.tokens;
       row += gridDim.x * kWarps) {
    const char* token = job.x;
    i64 rest = row;
    for (int axis = 0; axis < job.axes; rest /= job.sizes[axis++])
      token += rest % job.sizes[axis] * job.strides[axis];
    const float scale = token_scale<kCode, kType>(job, token);
    for (i64 k = lane_index(); k < job.columns; k += 32) {
      const float x = to_float<kType>(load_bits<kType>(token + k * job.column_stride));
      store_element<kType>(job.out + row * job.out_stride + k * size_of(kType),
                           nearest_code<kCode>(x / scale) * scale);
    }
  }
}

}  // namespace sateen::kernels
