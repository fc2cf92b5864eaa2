// Multiplies 8-bit codes with 8-bit tokens.
//
// The tensor cores keep only about 14 bits of a sum of FP8 products. So the sums of 128 products
// are made a piece at a time in registers of their own, and then promoted: added to the float32
// sums, with the scales of their group and of their block of tokens. Another warpgroup has the
// tensor cores meanwhile. Integers that need no such scales are added up exactly over all of k.
#pragma once

#include "cuda/kernels/quant/code_stage.cuh"
#include "cuda/kernels/quant/code_wgmma.cuh"

namespace sateen::kernels {

template <class Config, int kTileRows>
class ByteStage : public CodeStage<Config, kTileRows> {
  using Base = CodeStage<Config, kTileRows>;
  using Sum = typename Choose<Code(Config::kCode) == Code::int8, int, float>::Result;
  static constexpr CodeLayout kLayout = Base::kLayout;
  static constexpr int kWidth = Config::kPieceColumns;
  static constexpr int kAcross = Config::kParts * Config::kWarpColumns / kWidth;
  static constexpr int kPieces = Config::kFragments * kAcross;
  static constexpr bool kScaled = kLayout.group > 0 || Config::kTokenBlocks;

  using Piece = Sum[kWidth / 2];

  /// Those of a piece's step, which its instructions read until they are complete.
  struct Positions {
    u32 words[2] = {};

    SATEEN_INLINE void load(u32 cell) {
#pragma unroll
      for (int half = 0; kLayout.sparse && half < 2; ++half) {
        words[half] = FragmentDecoder<Config>::positions(cell + half * kLayout.half_bytes(),
                                                         threadIdx.x % 128);
      }
    }
    SATEEN_INLINE void retire(const Arguments<Config>& args) const {
#pragma unroll
      for (int half = 0; kLayout.sparse && half < 2; ++half)
        keep_until_here(words[half], args.units);
    }
  };

  /// Those of a piece's step. They are read while the tensor cores work.
  struct Scales {
    u32 of_rows[2];
    uint4 of_tokens[at_least_one(kWidth / TokenLayout::kTokensTogether)];

    SATEEN_INLINE void load(u32 cell, u32 tokens) {
      if constexpr (kLayout.group > 0)
        load_shared_pair(of_rows, cell + 2 * kLayout.half_bytes() + threadIdx.x % 128 / 4 * 8);
#pragma unroll
      for (int i = 0; Config::kTokenBlocks && i < kWidth / TokenLayout::kTokensTogether; ++i)
        of_tokens[i] =
            load_shared_vector(tokens + TokenLayout::kTokensTogether * i + threadIdx.x % 4 * 16);
    }
    SATEEN_INLINE float of_token(int i) const {
      const uint4& four = of_tokens[i / 16];
      const u32 words[] = {four.x, four.y, four.z, four.w};
      return __uint_as_float(__byte_perm(words[i / 4 % 4], 0, i % 4 << 12 | 0x444));
    }
  };

 public:
  using Base::Base;
  static constexpr bool kLanesRead = kScaled || kLayout.sparse;

  /// All of a tile's steps. It calls `issued` once the tensor cores have the last of their work.
  static SATEEN_INLINE void multiply(Accumulators<Config>& sums, const Arguments<Config>& args,
                                     auto& queue, u32 shared, int steps, int row, auto issued) {
    if constexpr (Config::kPromotes) {
      // A sparse step has only 64 products. The producer needs two more stages to keep ahead.
      constexpr int kTogether = kLayout.sparse && !kScaled && Config::kStages >= 4 ? 2 : 1;
      Piece piece = {};
      pin(piece);
#pragma unroll
      for (int i = 0; i < kPieces * kWidth / 2; ++i)
        sums[i / (kAcross * kWidth / 2)][i % (kAcross * kWidth / 2)] = 0;
#pragma unroll 1
      for (; steps >= kTogether; steps -= kTogether)
        add_steps<kTogether>(sums, piece, args, queue, shared, row);
      if (kTogether > 1 && steps > 0) add_steps<1>(sums, piece, args, queue, shared, row);
      issued();
    } else {
      multiply_exactly(sums, args, queue, shared, steps, row, issued);
    }
  }

 private:
  template <int kIndex>
  static SATEEN_INLINE float* first_sum(Accumulators<Config>& sums) {
    return sums[kIndex / kAcross] + kIndex % kAcross * kWidth / 2;
  }
  static SATEEN_INLINE u32 cell_of(int index, u32 stage, int row) {
    return Base::cell(stage, row, index / kAcross, index % kAcross * kWidth / Config::kWarpColumns);
  }
  static constexpr int first_token(int index) { return index * kWidth % Config::kWarpColumns; }

  static SATEEN_INLINE void issue(int index, Piece& piece, const Positions& positions, u32 stage,
                                  int row, bool accumulate) {
    const u64 a = cell_descriptor<kLayout.kept()>(cell_of(index, stage, row));
    const u64 b = matrix_descriptor(stage + 128 * first_token(index));
#pragma unroll
    for (int k = 0; k < CodeLayout::kColumns; k += kLayout.sparse ? 64 : 32) {
      wgmma_bytes<kLayout.sparse != 0>(piece, a + (k / 64 * kLayout.half_bytes() + k % 64 * 8) / 16,
                                       b + k / 16, accumulate || k > 0, positions.words[k / 64]);
    }
  }

  template <int kSteps>
  static SATEEN_INLINE void add_steps(Accumulators<Config>& sums, Piece& piece,
                                      const Arguments<Config>& args, auto& queue, u32 shared,
                                      int row) {
    int stages[kSteps] = {};
    const auto address = [&](int step) { return shared + stages[step] * Base::kBytes; };
    Positions positions[kPieces][kSteps];
#pragma unroll
    for (int step = 0; step < kSteps; ++step, queue.advance()) {
      stages[step] = queue.stage();
      queue.wait_until_full();
      positions[0][step].load(cell_of(0, address(step), row));
    }
    static_for<kPieces>([&](auto index) {
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        issue(index, piece, positions[index][step], address(step), row, step > 0);
      wgmma_commit();
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        if constexpr (index + 1 < kPieces)
          positions[index + 1][step].load(cell_of(index + 1, address(step), row));
      }
      Scales scales;
      scales.load(cell_of(index, address(0), row),
                  address(0) + Base::kBlockScalesOffset + first_token(index));
      wgmma_wait<0>();
      pin(piece);
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        positions[index][step].retire(args);
        if constexpr (index + 1 == kPieces) queue.release(stages[step]);
      }
      promote<index>(sums, piece, scales);
    });
  }

  static SATEEN_INLINE void multiply_exactly(Accumulators<Config>& sums,
                                             const Arguments<Config>& args, auto& queue, u32 shared,
                                             int steps, int row, auto issued) {
    Piece pieces[kPieces] = {};
    for (auto& piece : pieces) pin(piece);
    // Two steps are in flight, each with positions of its own.
    Positions positions[2][kPieces];
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps;) {
#pragma unroll
      for (int turn = 0; turn <= kLayout.sparse && step < steps; ++turn, ++step, queue.advance()) {
        const u32 stage = shared + queue.stage() * Base::kBytes;
        queue.wait_until_full();
#pragma unroll
        for (int i = 0; i < kPieces; ++i) positions[turn][i].load(cell_of(i, stage, row));
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < kPieces; ++i) issue(i, pieces[i], positions[turn][i], stage, row, true);
        wgmma_commit();
        wgmma_wait<1>();
        for (const Positions& done : positions[1 - turn]) done.retire(args);
        queue.release(previous, step > 0);
        previous = queue.stage();
      }
    }
    issued();
    wgmma_wait<0>();
    queue.release(previous);
    static_for<kPieces>([&](auto index) {
      for (const auto& of_step : positions) of_step[index].retire(args);
      pin(pieces[index]);
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) first_sum<index>(sums)[i] = float(pieces[index][i]);
    });
  }

  template <int kIndex>
  static SATEEN_INLINE void promote(Accumulators<Config>& sums, const Piece& piece,
                                    const Scales& scales) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) {
      float value = float(piece[i]);
      if constexpr (kLayout.group > 0) value *= __uint_as_float(scales.of_rows[i / 2 % 2]);
      if constexpr (Config::kTokenBlocks) value *= scales.of_token(i / 4 * 2 + i % 2);
      first_sum<kIndex>(sums)[i] += value;
    }
  }
};

}  // namespace sateen::kernels
