// An AsyncTile whose rows are a convolution's patches. Each 16-byte piece is channels of one tap,
// and a thread copies the same piece of all its rows, so it finds the tap once in each step.
#pragma once

#include "cuda/kernels/conv/patches.cuh"
#include "cuda/kernels/product/async_tile.cuh"

namespace sateen::kernels {

template <class Config, int kRows>
class PatchTile : public AsyncTile<Config, kRows, false> {
  using Base = AsyncTile<Config, kRows, false>;
  static constexpr int kSize = size_of(Config::kInput);
  static constexpr int kRowsAtOnce = Config::kThreads / 8;
  static_assert(kRows % kRowsAtOnce == 0);

 public:
  SATEEN_INLINE PatchTile(const Arguments<Config>& args, const Position<Config>& tile)
      : Base(args.a, nullptr, nullptr), group_(tile.batch[kGroupAxis]) {
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) patches_[i] = {args, tile, row(i)};
  }

  /// Copies the step that starts at `k`. Returns the `skip` with which this thread copies b's.
  SATEEN_INLINE i64 copy(u32 to, const Arguments<Config>& args, typename Config::Index k) const {
    const int along = threadIdx.x % 8 * 16 / kSize;
    const Tap tap = Tap::at(args, k + along);
    const bool in_filter = along < remaining(args.k, k);
#pragma unroll
    for (int i = 0; i < kRows / kRowsAtOnce; ++i) {
      const char* from;
      const bool inside = patches_[i].find(args, tap, from) && in_filter;
      copy_async_cached(to + Base::offset(row(i), along), from + tap.channel * kSize,
                        inside ? 16 : 0);
    }
    return tap.in_filter(args, group_) + (tap.channel - along) * kSize;
  }

 private:
  static SATEEN_INLINE int row(int i) { return i * kRowsAtOnce + threadIdx.x / 8; }

  PatchReader<Config> patches_[kRows / kRowsAtOnce];
  typename Config::Index group_;
};

}  // namespace sateen::kernels
