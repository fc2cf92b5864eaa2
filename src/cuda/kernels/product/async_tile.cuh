// One operand's share of a stage without TMA: how cp.async writes it and how mma.sync reads it.
#pragma once

#include "cuda/kernels/common/ptx.cuh"
#include "cuda/kernels/product/units.cuh"

namespace sateen::kernels {

/// The matrix instruction would truncate, which biases long sums.
SATEEN_INLINE u32 round_to_tf32(u32 word) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
  return word;
}

/// Lines are whole, aligned 16-byte pieces, or are padded with zeros to such.
/// kRows rows by 128 bytes of k, in swizzled lines that run along k or, if kTransposed, along rows.
template <class Config, int kRows, bool kTransposed>
class AsyncTile {
  static constexpr int kSize = size_of(Config::kInput);
  static constexpr int kLineBytes = kTransposed ? 2 * slab_columns(kRows * kSize / 2) : 128;
  /// Elements in a line, and in a 16-byte piece.
  static constexpr int kLine = kLineBytes / kSize;
  static constexpr int kPiece = 16 / kSize;
  /// The pieces of the tile, and of one of its rows or, if kTransposed, columns.
  static constexpr int kPieces = kRows * 8;
  static constexpr int kAcross = kTransposed ? kRows / kPiece : 8;

 public:
  static constexpr int kStep = 128 / kSize;
  static constexpr int kBytes = kRows * 128;

  /// `first` is the tile's first element, at k = 0.
  SATEEN_INLINE AsyncTile(const View<Config>& view, const char* first, const char* /*end*/)
      : first_(first), stride_(kTransposed ? view.column_stride : view.row_stride) {}

  /// Copies the step that is `skip` bytes further on, of which `rows` rows exist.
  SATEEN_INLINE void copy(u32 to, i64 skip, int rows, int k_left) const {
    if constexpr (Config::kThreads % kAcross != 0 || kPieces % Config::kThreads != 0) {
      copy_lines(to, rows, k_left, skip, [](int line) { return line; });
    } else {
      // One address moves down the lines. The compiler would keep one for each in registers.
      constexpr int kDown = Config::kThreads / kAcross;
      const int line = threadIdx.x / kAcross, along = threadIdx.x % kAcross * kPiece;
      const int lines =
          along < (kTransposed ? rows : k_left) ? (kTransposed ? k_left : rows) - line : 0;
      const char* from = first_ + line * stride_ + along * kSize + skip;
#pragma unroll
      for (int down = 0; down < kPieces / kAcross; down += kDown) {
        from = opaque(from + (down > 0 ? kDown * stride_ : 0));
        copy_async(to + (kTransposed ? offset(along, line + down) : offset(line + down, along)),
                   from, down < lines ? 16 : 0);
      }
    }
  }

  /// Copies the kept columns of one step of a sparse matrix.
  SATEEN_INLINE void gather(u32 to, const Arguments<Config>& args, const char* kept, int step,
                            int rows) const {
    copy_lines(to, rows, args.k, 0, [&](int line) {
      const int group = step * SparseLayout::kStepGroups + line / 4;
      return group * int(args.sparse.block_columns) + int(load_bits<Type::boolean>(kept + line));
    });
  }

  SATEEN_INLINE void copy_lines(u32 to, int rows, int k_left, i64 skip, auto source_of) const {
#pragma unroll
    for (int round = 0; round < kPieces; round += Config::kThreads) {
      const u32 piece = round + threadIdx.x;
      if (kPieces % Config::kThreads != 0 && piece >= kPieces) break;
      // With a power of two across, each round moves straight down.
      constexpr bool kRegular = Config::kThreads % kAcross == 0;
      const int line = kRegular ? round / kAcross + threadIdx.x / kAcross : piece / kAcross;
      const int along = (kRegular ? threadIdx.x : piece) % kAcross * kPiece;
      const int row = kTransposed ? along : line;
      const int k = kTransposed ? line : along;
      const int source = source_of(line);
      const char* from = first_ + skip + source * stride_;
      copy_async(to + offset(row, k), from + along * kSize,
                 row < rows && (kTransposed ? source : k) < k_left ? 16 : 0);
    }
  }

  /// 16 rows by 32 bytes of k, as one a fragment or, without kIsA, as two b fragments.
  template <bool kIsA>
  SATEEN_INLINE void read(u32 (&fragment)[4], u32 tile, int row, int k) const {
    const auto row_of = [&](int matrix) { return row + 8 * (kIsA ? matrix % 2 : matrix / 2); };
    const auto k_of = [&](int matrix) { return k + kPiece * (kIsA ? matrix / 2 : matrix % 2); };
    const int lane = lane_index();
    if constexpr (!kTransposed) {
      load_matrices(fragment, tile + offset(row_of(lane / 8) + lane % 8, k_of(lane / 8)));
    } else if constexpr (kSize == 2) {
      load_matrices_transposed(fragment,
                               tile + offset(row_of(lane / 8), k_of(lane / 8) + lane % 8));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        fragment[i] = load_shared_word(tile + offset(row_of(i) + lane / 4, k_of(i) + lane % 4));
      }
    }
    if constexpr (kSize == 4) {
      for (u32& word : fragment) word = round_to_tf32(word);
    }
  }

 protected:
  static SATEEN_INLINE u32 offset(u32 row, u32 k) {
    if constexpr (!kTransposed) return swizzle<128>(row * 128 + k * kSize);
    return row / kLine * kStep * kLineBytes +
           swizzle<kLineBytes>(k * kLineBytes + row % kLine * kSize);
  }

 private:
  const char* first_;
  i64 stride_;
};

}  // namespace sateen::kernels
