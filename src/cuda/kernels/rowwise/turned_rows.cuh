// Writes a block's 32 rows of 16-bit results to an output whose columns are contiguous.
#pragma once

#include "cuda/kernels/common/arguments.cuh"
#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/common/run.cuh"

namespace sateen::kernels {

/// In shared memory, row 8q + 2i + j is line 8i + 2q + j: a transposing load of four matrices then
/// leaves lane 4g + q with rows 8q to 8q + 7 of column g.
template <class Config>
class TurnedRows {
 public:
  SATEEN_INLINE explicit TurnedRows(const Arguments<Config>& args)
      : args_(args), pieces_(int(args.n) / 8), pitch_(16 * (pieces_ | 1)) {}

  /// `row` counts from the block's first.
  SATEEN_INLINE void collect(u32 row, int column, const float (&values)[8]) const {
    char* const line = shared_memory() + (row / 2 % 4 * 8 + row / 8 * 2 + row % 2) * pitch_;
    Run<Config::kPorts[0].type, 8, true>::store(line + 2 * column, 0, values);
  }

  /// For the whole block, whose first row is the corner's.
  SATEEN_INLINE void flush(const Position<Config>& corner) const {
    const View<Config>& out = args_.ports[0];
    const auto row = corner.row + lane_index() % 4 * 8;
    const int rows = remaining(args_.m, row);
    char* const first = out.entry(corner) + 2 * i64{row} + lane_index() / 4 * out.column_stride;
    __syncthreads();
    for (int piece = threadIdx.x / 32; piece < pieces_; piece += blockDim.x / 32) {
      u32 words[4];
      load_matrices_transposed(
          words, shared_address(shared_memory()) + lane_index() * pitch_ + 16 * piece);
      char* const to = first + 8 * piece * out.column_stride;
      if (Config::kAlignedColumns && rows >= 8) {
        *reinterpret_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
        continue;
      }
      // Each store is a partial write to every column, so there are as few as the alignment allows.
      const int whole = Config::kAlignedColumns && rows >= 4 ? 4 : 0;
      if (whole > 0) *reinterpret_cast<uint2*>(to) = {words[0], words[1]};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i >= whole && i < rows) reinterpret_cast<u16*>(to)[i] = words[i / 2] >> i % 2 * 16;
      }
    }
  }

 private:
  const Arguments<Config>& args_;
  int pieces_;
  /// An odd number of pieces, so that eight lines meet every bank.
  int pitch_;
};

}  // namespace sateen::kernels
