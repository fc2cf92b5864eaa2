// A stage of the Hopper kernel for a convolution: 64 channels of one tap. TMA's im2col mode walks
// the tile's pixels through the rows and images of x, and fills the padding with zeros.
#pragma once

#include "cuda/kernels/conv/patches.cuh"
#include "cuda/kernels/product/dense_stage.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows, int kDepth = kStep>
class PatchStage : public DenseStage<Config, kTileRows, kDepth> {
  using Dense = DenseStage<Config, kTileRows, kDepth>;

 public:
  SATEEN_INLINE PatchStage(const Arguments<Config>& args, const OperandMaps* maps,
                           const Position<Config>& tile, int first_step)
      : Dense(args, maps, tile, first_step),
        args_(args),
        patch_(Patch<Config>::of(args, tile, Dense::TileA::first_line())),
        group_(tile.batch[kGroupAxis]),
        next_a_(Tap::at(args, first_step * kStep)),
        next_b_(next_a_) {}

  /// Each is for consecutive steps, from the first.
  SATEEN_INLINE void load_a(u32 stage, int, Barrier full) {
    const PixelBox at{group_ * int(args_.conv.channels) + next_a_.channel,
                      patch_.left,
                      patch_.top,
                      int(patch_.image),
                      u16(next_a_.across * int(args_.conv.width.dilation)),
                      u16(next_a_.down * int(args_.conv.height.dilation))};
    this->a_.load_box(stage, at, full);
    advance(next_a_);
  }
  SATEEN_INLINE void load_b(u32 stage, int, Barrier full) {
    this->b_.load_entry(stage + Dense::TileA::kBytes, next_b_.channel,
                        next_b_.in_filter(args_, group_), full);
    advance(next_b_);
  }

 private:
  SATEEN_INLINE void advance(Tap& tap) const {
    tap.channel += kDepth;
    if (tap.channel < int(args_.conv.channels)) return;
    tap.channel = 0;
    if (++tap.across < int(args_.conv.width.taps)) return;
    tap.across = 0;
    // An odd half at the end lies past the channels, where TMA gives zeros.
    if (++tap.down == int(args_.conv.height.taps) && kDepth < kStep)
      tap = {0, 0, int(args_.conv.padded_channels)};
  }

  const Arguments<Config>& args_;
  Patch<Config> patch_;
  int group_;
  Tap next_a_;
  Tap next_b_;
};

}  // namespace sateen::kernels
