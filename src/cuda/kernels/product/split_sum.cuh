// Adds up the partial sums of a cluster whose blocks have divided one tile's k.
#pragma once

#include "cuda/kernels/common/hopper.cuh"

namespace sateen::kernels {

/// Each warp's rows are finished by one block. The others send it their sums, which it adds in a
/// fixed order: the same bits on every run, with no workspace and no counter to reset.
template <int kWarps, int kFragments, int kPerFragment>
class SplitSum {
  using Sums = float[kFragments][kPerFragment];
  static constexpr int kWarpBytes = 32 * sizeof(Sums);

 public:
  static constexpr int kBarrierBytes = 8 * kWarps;
  /// For any of the `sizes` of cluster.
  static constexpr int inbox_bytes(auto... sizes) {
    int most = 0;
    const int all[] = {sizes...};
    for (const int blocks : all) {
      const int warps = (kWarps + blocks - 1) / blocks * (blocks - 1);
      if (warps > most) most = warps;
    }
    return most * kWarpBytes;
  }

  SATEEN_INLINE SplitSum(u32 barriers, u32 blocks, u32 warp)
      : barriers_(barriers), blocks_(blocks), warp_(warp) {}

  /// For one warp, which then publishes the barriers.
  SATEEN_INLINE void init() const {
    if (!elect_one()) return;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) Barrier{barriers_ + 8 * warp}.init(1);
  }

  SATEEN_INLINE bool finishes() const { return blocks_ == 1 || warp_ % blocks_ == cluster_rank(); }

  /// Once in a block's life. `inbox` is free once every block's warps have come this far.
  SATEEN_INLINE void add(Sums& sums, u32 inbox) const {
    const Barrier arrived{barriers_ + 8 * warp_};
    const u32 owner = warp_ % blocks_;
    const u32 senders = blocks_ - 1;
    inbox += warp_ / blocks_ * senders * kWarpBytes + 16 * lane_index();
    cluster_sync();

    if (cluster_rank() != owner) {
      inbox += (cluster_rank() - (cluster_rank() > owner)) * kWarpBytes;
      for_each_four(sums,
                    [&](float* four, int at) { send_to_block(owner, inbox + at, four, arrived); });
      return;
    }
    if (lane_index() == 0) arrived.arrive_expecting(senders * kWarpBytes);
    arrived.wait(0);
#pragma unroll 1
    for (u32 sender = 0; sender < senders; ++sender, inbox += kWarpBytes) {
      for_each_four(sums, [&](float* four, int at) {
        const uint4 part = load_shared_vector(inbox + at);
        four[0] += __uint_as_float(part.x);
        four[1] += __uint_as_float(part.y);
        four[2] += __uint_as_float(part.z);
        four[3] += __uint_as_float(part.w);
      });
    }
  }

 private:
  template <class Visit>
  static SATEEN_INLINE void for_each_four(Sums& sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < kFragments * kPerFragment; i += 4) {
      visit(sums[i / kPerFragment] + i % kPerFragment, 32 * sizeof(float) * i);
    }
  }

  u32 barriers_;
  u32 blocks_;
  u32 warp_;
};

}  // namespace sateen::kernels
