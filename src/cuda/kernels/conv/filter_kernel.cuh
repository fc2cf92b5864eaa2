// Copies a filter into the layout that a kernel reads, or transforms it for Winograd's F(2,3).
// A thread takes all taps of one channel of one filter.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/conv/filter_job.h"

namespace sateen::kernels {

/// G g, for three taps that are `step` apart; the result's four values are as far apart.
SATEEN_INLINE void transform_taps(float* g, int step) {
  const float ends = g[0] + g[2 * step];
  g[3 * step] = g[2 * step];
  g[2 * step] = 0.5f * (ends - g[step]);
  g[step] = 0.5f * (ends + g[step]);
}

template <Type kType, bool kWinograd>
SATEEN_INLINE void lay_out_filter(const FilterJob& job) {
  constexpr int kSize = size_of(kType);
  const i64 count = job.groups * job.filters * job.padded_channels;
  wait_for_predecessor();
  for (i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x; at < count;
       at += i64(gridDim.x) * blockDim.x) {
    const i64 channel = at % job.padded_channels;
    const i64 filter = at / job.padded_channels % job.filters;
    const i64 group = at / job.padded_channels / job.filters;
    const auto offset = [&](const FilterStrides& s, int down, int across) {
      return kSize * (group * s.group + filter * s.filter + channel * s.channel + down * s.down +
                      across * s.across);
    };
    const auto read = [&](int down, int across) {
      return channel < job.channels ? load_bits<kType>(job.from + offset(job.source, down, across))
                                    : 0;
    };

    if constexpr (kWinograd) {
      float g[kWinogradPositions];
#pragma unroll
      for (int i = 0; i < 9; ++i) g[i / 3 * 4 + i % 3] = to_float<kType>(read(i / 3, i % 3));
#pragma unroll
      for (int i = 0; i < 3; ++i) transform_taps(g + i, 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) transform_taps(g + 4 * i, 1);
      const i64 step = (group * job.padded_channels + channel) * kSize / kWinogradLine;
      char* to = job.to + (step * kWinogradPositions * job.filters + filter) * kWinogradLine +
                 channel * kSize % kWinogradLine;
#pragma unroll
      for (int i = 0; i < kWinogradPositions; ++i) {
        store_element<kType>(to + i * job.filters * kWinogradLine, g[i]);
      }
    } else {
      using Element = typename Choose<kSize == 4, u32, u16>::Result;
      for (int down = 0; down < int(job.taps_down); ++down) {
        for (int across = 0; across < int(job.taps_across); ++across) {
          const int tall = job.phases_down, wide = job.phases_across;
          const i64 phase = tall * wide - 1 - (down % tall * wide + across % wide);
          *reinterpret_cast<Element*>(job.to + kSize * phase * job.target.group +
                                      offset(job.target, down / tall, across / wide)) =
              read(down, across);
        }
      }
    }
  }
}

}  // namespace sateen::kernels
