#include "sparse/compress.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "core/support.h"
#include "sparse/pattern.h"
#include "sparse/portable.h"

namespace sateen::detail {
namespace {

/// Writes the `count` places to keep, ascending: the used ones, and the first unused ones to fill
/// up. Returns how many are used, and writes nothing if that is too many.
int choose_places(const std::uint8_t* used, int size, std::uint8_t* kept, int count) {
  const auto needed = static_cast<int>(std::count(used, used + size, 1));
  int spare = count - needed;
  if (spare < 0) return needed;
  for (int place = 0; place < size; ++place) {
    if (used[place] == 1 || spare-- > 0) *kept++ = static_cast<std::uint8_t>(place);
  }
  return needed;
}

class Compression {
 public:
  Compression(std::string_view operation, const TensorView& dense, Pattern pattern)
      : operation_(operation),
        dense_(dense),
        form_{pattern, rows_of(dense.shape), dense.shape.back()} {}

  Portable finish() && {
    matrix_.dtype = dense_.dtype;
    matrix_.form = form_;
    if (dense_.shape.product() == 0) return std::move(matrix_);
    matrix_.values.resize(values_shape(form_).product() * element_bytes_);
    matrix_.positions.resize(positions_shape(form_).product());
    if (form_.pattern.gathers()) {
      matrix_.columns.resize(columns_shape(form_).product());
      for (std::int64_t block = 0; block < form_.row_blocks(); ++block) choose_columns(block);
    }
    for (std::int64_t row = 0; row < form_.rows; ++row) compress_row(row);
    return std::move(matrix_);
  }

 private:
  void choose_columns(std::int64_t block) {
    const auto [v, m] = form_.pattern;
    const std::int64_t end = std::min((block + 1) * v, form_.rows);
    std::vector<std::uint8_t> used(groups_ * m);
    for (std::int64_t row = block * v; row < end; ++row) {
      const std::byte* start = row_start(row);
      for (std::int64_t column = 0; column < form_.columns; ++column) {
        used[column] |= is_zero(start + column * step_, dense_.dtype) ? 0 : 1;
      }
    }
    for (std::int64_t group = 0; group < groups_; ++group) {
      std::uint8_t* kept = &matrix_.columns[(block * groups_ + group) * 4];
      if (const int needed = choose_places(&used[group * m], m, kept, 4); needed > 4) {
        refuse(concat("the block of rows ", block * v, " to ", end - 1, " and ", name(group),
                      " has non-zeros in ", needed, " columns"),
               4);
      }
    }
  }

  void compress_row(std::int64_t row) {
    const std::byte* start = row_start(row);
    std::uint8_t* positions = &matrix_.positions[row * ((groups_ + 1) / 2)];
    if (groups_ % 2 == 1) positions[groups_ / 2] = kSparePositions << 4;
    for (std::int64_t group = 0; group < groups_; ++group) {
      std::array<const std::byte*, 4> elements{};
      std::array<std::uint8_t, 4> used{};
      for (int place = 0; place < 4; ++place) {
        const std::int64_t column = column_of(row, group, place);
        if (column >= form_.columns) break;
        elements[place] = start + column * step_;
        used[place] = is_zero(elements[place], dense_.dtype) ? 0 : 1;
      }
      std::array<std::uint8_t, 2> kept{};
      if (const int needed = choose_places(used.data(), 4, kept.data(), 2); needed > 2) {
        refuse(concat("row ", row, " has ", needed, " non-zeros in the block of ", name(group)), 2);
      }
      positions[group / 2] |= (kept[0] | kept[1] << 2) << (group % 2 * 4);
      std::byte* value = &matrix_.values[(row * groups_ + group) * 2 * element_bytes_];
      for (const int place : kept) {
        if (elements[place] != nullptr) std::memcpy(value, elements[place], element_bytes_);
        value += element_bytes_;
      }
    }
  }

  [[nodiscard]] std::int64_t column_of(std::int64_t row, std::int64_t group, int place) const {
    if (!form_.pattern.gathers()) return 4 * group + place;
    const auto [v, m] = form_.pattern;
    return group * m + matrix_.columns[(row / v * groups_ + group) * 4 + place];
  }

  [[nodiscard]] const std::byte* row_start(std::int64_t row) const {
    std::int64_t offset = 0;
    for (int axis = dense_.rank() - 2; axis >= 0; --axis) {
      offset += row % dense_.shape[axis] * dense_.strides[axis];
      row /= dense_.shape[axis];
    }
    return static_cast<const std::byte*>(dense_.data) + offset * element_bytes_;
  }

  [[nodiscard]] std::string name(std::int64_t group) const {
    const int m = form_.pattern.m;
    return concat("columns ", group * m, " to ", std::min((group + 1) * m, form_.columns) - 1);
  }

  [[noreturn]] void refuse(const std::string& cause, int most) const {
    throw ValueError(concat(operation_, ": ", cause, ", and \"", pattern_name(form_.pattern),
                            "\" keeps ", most, "; use prune to drop the smallest"));
  }

  std::string_view operation_;
  const TensorView& dense_;
  SparseForm form_;
  std::int64_t groups_ = form_.groups();
  std::int64_t element_bytes_ = size_of(dense_.dtype);
  std::int64_t step_ = form_.columns > 1 ? dense_.strides.back() * element_bytes_ : 0;
  Portable matrix_;
};

}  // namespace

Portable compress(std::string_view operation, const TensorView& dense, Pattern pattern) {
  return Compression(operation, dense, pattern).finish();
}

}  // namespace sateen::detail
