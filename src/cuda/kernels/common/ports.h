// How a kernel reaches each output and epilogue operand. The host chooses; both sides include this.
#pragma once

namespace sateen::kernels {

/// In the order of sateen::DType.
enum class Type { float32, float16, bfloat16, boolean };

constexpr int size_of(Type type) {
  return type == Type::float32 ? 4 : type == Type::boolean ? 1 : 2;
}

/// In the order of sateen::detail::Reduction.
enum class Combine { none, sum, max, min };

enum class Access {
  /// Any strides: each thread reaches its own elements one by one.
  strided,
  /// Aligned pairs of neighbours in a row.
  pairs,
  /// For a kernel that works on short runs of a row: each is contiguous and aligned.
  vectors,
  /// An operand that is constant along each row, or along each column.
  per_row,
  per_column,
  /// An operand without data, whose values are its elements' offsets.
  index,
  /// An output of float32 partial results: one for each strip of 16 rows, for each warp's columns,
  /// or for both.
  reduce_rows,
  reduce_columns,
  reduce_both,
  /// A 2:4 output.
  sparse,
  /// 16-bit rows that pass through shared memory: 16 bytes at a time, an element at a time (for
  /// outputs with unaligned rows), or by TMA (for outputs).
  staged_vectors,
  staged_elements,
  staged_tma,
  /// An output whose columns are the filters of a convolution's phases.
  staged_phases,
  /// An output of 8-bit tokens, which are first rounded to the port's type.
  staged_int8,
  staged_fp8,
};

struct Port {
  Type type;
  Access access;
  /// For per_row and per_column: read before the multiply loop and held in registers through it.
  bool early;
  Combine combine;
  /// For the staged kinds: its columns, not its rows, are contiguous.
  bool transposed;

  [[nodiscard]] constexpr bool reduces_rows() const {
    return access == Access::reduce_rows || access == Access::reduce_both;
  }
  [[nodiscard]] constexpr bool reduces_columns() const {
    return access == Access::reduce_columns || access == Access::reduce_both;
  }
  [[nodiscard]] constexpr bool reduces() const { return reduces_rows() || reduces_columns(); }
  [[nodiscard]] constexpr bool rounds() const { return access >= Access::staged_int8; }
  [[nodiscard]] constexpr bool staged() const { return access >= Access::staged_vectors; }
};

/// A warp finishes its accumulators in slabs of 16 rows, each row at most one 128-byte line.
constexpr int kSlabRows = 16;
constexpr int slab_columns(int warp_columns) {
  if (warp_columns % 64 == 0) return 64;
  return warp_columns % 32 == 0 ? 32 : 16;
}
constexpr int slab_bytes(int warp_columns) { return kSlabRows * slab_columns(warp_columns) * 2; }

}  // namespace sateen::kernels
