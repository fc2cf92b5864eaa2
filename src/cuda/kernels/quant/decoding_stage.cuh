// Multiplies codes with 16-bit tokens. A warpgroup decodes half a cell into one set of registers
// while the tensor cores read the other.
#pragma once

#include "cuda/kernels/quant/code_stage.cuh"
#include "cuda/kernels/quant/code_wgmma.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows>
class DecodingStage : public CodeStage<Config, kTileRows> {
  using Base = CodeStage<Config, kTileRows>;
  using Decoder = FragmentDecoder<Config>;
  using Piece = float[Config::kWarpColumns / 2];
  static constexpr CodeLayout kLayout = Base::kLayout;
  static constexpr int kPieces = Config::kFragments * Config::kParts;

 public:
  using Base::Base;
  static constexpr bool kLanesRead = true;

  /// All of a tile's steps. It calls `issued` once the tensor cores have the last of their work.
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Arguments<Config>& args,
                                     auto& queue, u32 shared, int steps, int row, auto issued) {
    const u32 thread = threadIdx.x % 128;
    Decoder decoders[kPieces];
    u32 held[2][Decoder::kSlices][4];
    u32 positions[2] = {};
    int previous = 0;
    for (auto& fragment : sums) declare(fragment);
#pragma unroll 1
    for (int step = 0; step < steps; ++step, queue.advance()) {
      const u32 stage = shared + queue.stage() * Base::kBytes;
      queue.wait_until_full();
      static_for<2 * kPieces>([&](auto turn) {
        constexpr int kHalf = turn / kPieces, kSet = turn % 2;
        constexpr int kFragment = turn % kPieces / Config::kParts, kPart = turn % Config::kParts;
        const u32 cell = Base::cell(stage, row, kFragment, kPart);
        const u32 half = cell + kHalf * kLayout.half_bytes();
        decoders[turn % kPieces].decode(held[kSet], half, cell + 2 * kLayout.half_bytes(),
                                        kHalf * CodeLayout::kHalfColumns, thread,
                                        kHalf == 0 || kLayout.group < CodeLayout::kColumns);
        if constexpr (kLayout.sparse) positions[kSet] = Decoder::positions(half, thread);
        for (auto& fragment : held[kSet]) pin(fragment);

        Piece& piece = reinterpret_cast<Piece*>(sums[kFragment])[kPart];
        const u64 b = matrix_descriptor(stage + kHalf * Base::Tokens::kBytes);
        wgmma_fence();
        static_for<Decoder::kSlices>([&](auto slice) {
          const bool accumulate = step > 0 || kHalf > 0 || slice > 0;
          if constexpr (kLayout.sparse) {
            wgmma_sparse_registers<Config::kInput, slice>(piece, held[kSet][slice], b + 4 * slice,
                                                          accumulate, positions[kSet]);
          } else {
            wgmma_registers<Config::kInput, false>(piece, held[kSet][slice], b + 2 * slice,
                                                   accumulate);
          }
        });
        wgmma_commit();
        wgmma_wait<1>();
        if constexpr (kLayout.sparse) keep_until_here(positions[1 - kSet], args.units);
        if constexpr (turn == 0) queue.release(previous, step > 0);
      });
      previous = queue.stage();
    }
    issued();
    wgmma_wait<0>();
    if constexpr (kLayout.sparse) keep_until_here(positions[1], args.units);
    for (auto& fragment : sums) pin(fragment);
    queue.release(previous);
  }
};

}  // namespace sateen::kernels
