// Writes a kernel's result as the FP8 tokens of the next product.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/quant/token_codes.cuh"

namespace sateen::kernels {

/// Two staged slabs, one after the other, hold a block of 128 features for 16 tokens. Four lanes
/// take a token, unless it is `end_token` or a later one.
///
/// A block that cannot be rounded gets codes that are NaN, since its scale cannot be.
template <Type kType, class Config>
SATEEN_INLINE void flush_rounded(const Arguments<Config>& args, const TokenLayout& layout,
                                 u32 slabs, int first_feature, int first_token, int end_token) {
  constexpr u32 kInfinity = 0x7f800000u;
  const float fixed = args.token_scale;
  char* const out = args.ports[0].data;
  const int part = lane_index() % 4;
#pragma unroll
  for (int down = 0; down < kSlabRows; down += 8) {
    const int line = down + lane_index() / 4;
    uint4 pieces[4];
    Peak<kType> peak;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      pieces[i] = load_shared_vector(slabs + i / 2 * slab_bytes(64) +
                                     swizzle<128>(128 * line + 32 * part + i % 2 * 16));
      const u32 words[] = {pieces[i].x, pieces[i].y, pieces[i].z, pieces[i].w};
      for (const u32 word : words) peak.add(word);
    }
    const u32 most = peak.template over_lanes<4>();
    const u32 scale =
        max((__float_as_uint(__uint_as_float(most) * (1 / 448.0f)) + 0xffffff) >> 24, 1u);
    float inverse = fixed != 0 ? __fdividef(1, fixed) : __uint_as_float((127 - scale) << 24);
    if (most > kInfinity || (most == kInfinity && fixed == 0)) inverse = __uint_as_float(~0u >> 1);

    const int token = first_token + line;
    if (token >= end_token) continue;
    if (part == 0 && fixed == 0)
      out[layout.block_scales(first_feature / TokenLayout::kBlock) + TokenLayout::place(token)] =
          min(scale, 127u);
    if (part == 0 && fixed != 0 && first_feature == 0)
      reinterpret_cast<float*>(out + layout.scales())[token] = fixed;
    const auto four = [inverse](u32 first, u32 second) {
      const float2 a = unpack_pair<kType>(first), b = unpack_pair<kType>(second);
      return fp8_codes(a.x * inverse, a.y * inverse, b.x * inverse, b.y * inverse);
    };
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      *reinterpret_cast<uint4*>(out + token * layout.features + first_feature + 32 * i +
                                16 * part) = {
          four(pieces[i].x, pieces[i].y), four(pieces[i].z, pieces[i].w),
          four(pieces[i + 1].x, pieces[i + 1].y), four(pieces[i + 1].z, pieces[i + 1].w)};
    }
  }
}

}  // namespace sateen::kernels
