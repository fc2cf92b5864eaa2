// Where the parts of a sparse matrix lie. Rows are interleaved in bands of 16, so that one vector
// load reads the same value, or the same positions, of consecutive rows:
//
//   values     [band][group][2][row]
//   positions  [band][group / 8][row]     32 bits: four a group, as in Portable
//   columns    [row block][group][4]      as in Portable
//
// The last band is only as wide as the rows that are left. No target's vector size shapes any of
// it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "core/problem.h"
#include "core/support.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

static_assert(std::endian::native == std::endian::little, "positions are bytes and words at once");

/// The two kept positions of a group, or its two kept columns; ascending.
using Pair = std::array<int, 2>;

/// One row, and with it the rows after it in its band, which lie one element on.
struct SparseRow {
  std::byte* values;
  std::uint32_t* positions;
  /// Null unless the pattern gathers.
  std::uint8_t* columns;
  /// Rows in the band.
  int width;
  /// Bytes in a value.
  int size;

  /// Values count two for each group.
  [[nodiscard]] std::byte* value(std::int64_t index) const { return values + index * width * size; }

  /// The positions of an even group and the next. Different bytes may be written at the same time.
  [[nodiscard]] std::uint8_t& byte(std::int64_t pair) const {
    return reinterpret_cast<std::uint8_t*>(positions + (pair >> 2) * width)[pair & 3];
  }

  /// Counted from the group's first column.
  [[nodiscard]] Pair kept_columns(std::int64_t group) const {
    const int bits = byte(group >> 1) >> (group & 1) * 4;
    const Pair kept = {bits & 3, bits >> 2 & 3};
    if (columns == nullptr) return kept;
    return {columns[4 * group + kept[0]], columns[4 * group + kept[1]]};
  }

  void set_positions(std::int64_t group, Pair kept) const {
    const auto shift = (group & 1) * 4;
    std::uint8_t& bits = byte(group >> 1);
    bits = static_cast<std::uint8_t>((bits & 0xF0 >> shift) | (kept[0] | kept[1] << 2) << shift);
  }
};

class SparseLayout {
 public:
  SparseLayout(void* data, DType dtype, const SparseForm& form)
      : data_(static_cast<std::byte*>(data)),
        form_(form),
        size_(size_of(dtype)),
        groups_(form.groups()),
        words_(ceil_div(groups_, kWordGroups)),
        positions_(form.rows * groups_ * 2 * size_),
        columns_(positions_ + form.rows * words_ * 4) {}
  explicit SparseLayout(const Sparse& sparse)
      : SparseLayout(sparse.storage.get(), sparse.dtype, sparse.form) {}
  explicit SparseLayout(const Matrix& matrix)
      : SparseLayout(matrix.data, matrix.dtype, *matrix.sparse) {}

  /// With room to read a whole vector from the last row.
  [[nodiscard]] std::int64_t bytes() const {
    return columns_ == 0 ? 0 : columns_ + column_bytes() + kCacheLine;
  }
  [[nodiscard]] std::int64_t column_bytes() const {
    return form_.pattern.gathers() ? form_.row_blocks() * groups_ * 4 : 0;
  }
  [[nodiscard]] std::uint8_t* columns() const {
    return reinterpret_cast<std::uint8_t*>(data_ + columns_);
  }

  [[nodiscard]] SparseRow row(std::int64_t index) const {
    const std::int64_t lane = index & (kBandRows - 1);
    const std::int64_t first = index - lane;
    const std::int64_t block = index >> std::countr_zero(static_cast<unsigned>(form_.pattern.v));
    return {data_ + (first * groups_ * 2 + lane) * size_,
            reinterpret_cast<std::uint32_t*>(data_ + positions_) + first * words_ + lane,
            form_.pattern.gathers() ? columns() + block * groups_ * 4 : nullptr,
            static_cast<int>(std::min<std::int64_t>(kBandRows, form_.rows - first)), size_};
  }

  /// What a whole band has of each.
  [[nodiscard]] std::int64_t band_values() const { return groups_ * 2 * kBandRows; }
  [[nodiscard]] std::int64_t band_words() const { return words_ * kBandRows; }

  /// Makes every group keep positions 0 and 1.
  void reset_positions() const { std::memset(data_ + positions_, 0x44, columns_ - positions_); }

 private:
  std::byte* data_;
  SparseForm form_;
  int size_;
  std::int64_t groups_;
  std::int64_t words_;
  /// Where those arrays start, in bytes.
  std::int64_t positions_;
  std::int64_t columns_;
};

/// Copies one value. Sizes that the compiler knows make it a move and not a call.
inline void copy_value(std::byte* to, const std::byte* from, int size) {
  if (size == 4) {
    std::memcpy(to, from, 4);
  } else {
    std::memcpy(to, from, 2);
  }
}

}  // namespace sateen::detail::cpu
