// A PatchStage for channels that would leave half of a step empty, such as 32 or 96. Its two halves
// have 32 channels each, and may be of different taps.
#pragma once

#include "cuda/kernels/conv/patch_stage.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows>
class HalvedPatchStage : public PatchStage<Config, kTileRows, kStep / 2> {
  using Half = PatchStage<Config, kTileRows, kStep / 2>;

 public:
  static constexpr int kBytes = 2 * Half::kBytes;

  SATEEN_INLINE HalvedPatchStage(const Arguments<Config>& args, const OperandMaps* maps,
                                 const Position<Config>& tile, int first_step)
      : Half(args, maps, tile, first_step) {}

  SATEEN_INLINE int bytes() const { return 2 * Half::bytes(); }
  SATEEN_INLINE void load_a(u32 stage, int step, Barrier full) {
    for (int half = 0; half < 2; ++half) Half::load_a(stage + half * Half::kBytes, step, full);
  }
  SATEEN_INLINE void load_b(u32 stage, int step, Barrier full) {
    for (int half = 0; half < 2; ++half) Half::load_b(stage + half * Half::kBytes, step, full);
  }

  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, typename Half::InFlight&,
                                     u32 stage, int row, bool accumulate) {
    wgmma_fence();
    Half::issue(sums, stage, row, accumulate);
    Half::issue(sums, stage + Half::kBytes, row, true);
  }
};

}  // namespace sateen::kernels
