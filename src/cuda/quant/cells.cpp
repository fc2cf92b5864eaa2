#include "cuda/quant/cells.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "quant/codes.h"

namespace sateen::detail::cuda {
namespace {

using kernels::CodeLayout;

/// The first two of four columns.
constexpr unsigned kPaddingPositions = 0b0100;

std::int64_t cells_across(const QuantizedForm& form) {
  return ceil_div(form.columns, CodeLayout::kColumns);
}

/// The power of two that brings the scales of a row's groups, and their products with the zero
/// points, into the range of float16. It is 1 if dividing by it would lose a bit.
float common_scale(const Codes& codes, std::int64_t row) {
  const std::int64_t groups = codes.form.groups();
  const auto scales = std::span(codes.scales).subspan(row * groups, groups);
  double most = 0;
  for (std::int64_t i = 0; i < groups; ++i) {
    const double zero_point = codes.form.has_zero_points ? codes.zero_points[row * groups + i] : 0;
    most = std::max(most, std::abs(scales[i]) * std::max(1.0, std::abs(zero_point) / 128));
  }
  if (most == 0) return 1;
  // A lone scale is there only beside its zero point, and then need not be rounded at all.
  if (groups == 1 && most <= 2.0 * std::abs(scales[0])) return scales[0];
  const float common = std::ldexp(1.0F, std::clamp(std::ilogb(most) + 1, -126, 127));
  const auto is_exact = [common](float scale) { return scale / common * common == scale; };
  return std::ranges::all_of(scales, is_exact) ? common : 1;
}

/// Finds the elements of one row.
class RowInCells {
 public:
  RowInCells(const QuantizedForm& form, const CodeLayout& layout, std::int64_t row)
      : layout_(layout),
        row_(static_cast<int>(row % CodeLayout::kRows)),
        first_(row / CodeLayout::kRows * cells_across(form) * layout.cell_bytes()) {}

  /// Calls visit(i, place) for the first `count` codes, with the place in units of a code.
  void for_each_code(std::int64_t count, auto visit) const {
    std::array<int, CodeLayout::kColumns> places{};
    const int kept = 2 * layout_.kept();
    for (int i = 0; i < kept; ++i) places[i] = layout_.code(row_, i) / layout_.bits;
    for (std::int64_t first = 0; first < count; first += kept) {
      const std::int64_t start = 8 * cell(first / kept) / layout_.bits;
      const auto last = static_cast<int>(std::min<std::int64_t>(kept, count - first));
      for (int i = 0; i < last; ++i) visit(first + i, start + places[i]);
    }
  }
  /// In nibbles.
  [[nodiscard]] std::int64_t positions(std::int64_t four) const {
    constexpr int kFours = CodeLayout::kColumns / 4;
    return 2 * cell(four / kFours) + layout_.positions(row_, static_cast<int>(four % kFours)) / 4;
  }
  /// In bytes.
  [[nodiscard]] std::int64_t scale(std::int64_t column) const {
    return cell(column / CodeLayout::kColumns) +
           layout_.scale(row_, static_cast<int>(column % CodeLayout::kColumns));
  }
  [[nodiscard]] std::int64_t zero_point(std::int64_t column) const {
    return scale(column) + CodeLayout::kZeroPointOffset;
  }

 private:
  [[nodiscard]] std::int64_t cell(std::int64_t across) const {
    return first_ + across * layout_.cell_bytes();
  }

  CodeLayout layout_;
  int row_;
  std::int64_t first_;
};

void write_row(const Codes& codes, const CodeLayout& layout, std::int64_t row,
               std::uint8_t* cells) {
  const QuantizedForm& form = codes.form;
  const RowInCells at(form, layout, row);
  const std::int64_t fours = row < form.rows ? ceil_div(form.columns, 4) : 0;
  for (std::int64_t i = 0; form.two_of_four && i < round_up(form.columns, CodeLayout::kColumns) / 4;
       ++i) {
    set_code(cells, 4, at.positions(i),
             i < fours ? code_at(&codes.positions[row * form.position_bytes()], 4, i)
                       : kPaddingPositions);
  }
  if (row >= form.rows || form.columns == 0) return;

  const std::uint8_t* const own = &codes.codes[row * form.row_bytes()];
  at.for_each_code(form.kept(), [&, bits = layout.bits](std::int64_t i, std::int64_t place) {
    set_code(cells, bits, place, code_at(own, bits, i));
  });
  const auto write = [cells](std::int64_t place, float value) {
    std::memcpy(cells + place, &value, sizeof value);
  };
  const float common = layout.group > 0 ? common_scale(codes, row) : codes.scales[row];
  write(CellOffsets(form, layout).row_scales + 4 * row, common);
  for (std::int64_t column = 0; layout.group > 0 && column < form.columns; column += layout.group) {
    const std::int64_t group = row * form.groups() + column / form.group_size;
    write(at.scale(column), codes.scales[group] / common);
    if (form.has_zero_points) write(at.zero_point(column), codes.zero_points[group]);
  }
}

void read_row(const std::uint8_t* cells, const CodeLayout& layout, std::int64_t row, Codes& codes) {
  const QuantizedForm& form = codes.form;
  const RowInCells at(form, layout, row);
  for (std::int64_t i = 0; form.two_of_four && i < ceil_div(form.columns, 4); ++i) {
    set_code(&codes.positions[row * form.position_bytes()], 4, i,
             code_at(cells, 4, at.positions(i)));
  }
  std::uint8_t* const own = &codes.codes[row * form.row_bytes()];
  at.for_each_code(form.kept(), [&, bits = layout.bits](std::int64_t i, std::int64_t place) {
    set_code(own, bits, i, code_at(cells, bits, place));
  });
  const auto read = [cells](std::int64_t place) {
    float value = 0;
    std::memcpy(&value, cells + place, sizeof value);
    return value;
  };
  const float common = read(CellOffsets(form, layout).row_scales + 4 * row);
  for (std::int64_t i = 0; i < form.groups(); ++i) {
    const std::int64_t group = row * form.groups() + i;
    const std::int64_t column = i * form.group_size;
    codes.scales[group] = layout.group > 0 ? read(at.scale(column)) * common : common;
    if (form.has_zero_points) codes.zero_points[group] = read(at.zero_point(column));
  }
}

}  // namespace

bool multiplies_bytes(const Gpu& gpu, const QuantizedForm& form) {
  return gpu.has_wgmma() && form.activations && form.type().bits == 8 && !form.has_zero_points &&
         (form.groups() <= 1 || form.group_size % CodeLayout::kColumns == 0);
}

CodeLayout code_layout(const QuantizedForm& form, bool multiplies_bytes) {
  int group = form.has_zero_points ? CodeLayout::kColumns : 0;
  if (form.groups() > 1) group = static_cast<int>(std::gcd(form.group_size, CodeLayout::kColumns));
  return {.bits = form.type().bits,
          .sparse = form.two_of_four ? 1 : 0,
          .in_matrices = multiplies_bytes || form.type().bits == 16 ? 1 : 0,
          .group = group,
          .zero_points = form.has_zero_points ? 1 : 0};
}

CellOffsets::CellOffsets(const QuantizedForm& form, const CodeLayout& layout)
    : row_scales(ceil_div(form.rows, CodeLayout::kRows) * cells_across(form) * layout.cell_bytes()),
      order(row_scales + 4 * form.rows),
      end(order + (form.has_order ? 4 * form.columns : 0)) {}

std::vector<std::uint8_t> to_cells(const Codes& codes, const CodeLayout& layout) {
  const CellOffsets offsets(codes.form, layout);
  std::vector<std::uint8_t> cells(offsets.end);
  for (std::int64_t row = 0; row < round_up(codes.form.rows, CodeLayout::kRows); ++row)
    write_row(codes, layout, row, cells.data());
  std::ranges::copy(std::as_bytes(std::span(codes.order)),
                    reinterpret_cast<std::byte*>(cells.data()) + offsets.order);
  return cells;
}

void from_cells(std::span<const std::uint8_t> cells, const CodeLayout& layout, Codes& codes) {
  const CellOffsets offsets(codes.form, layout);
  const std::int64_t rows = codes.form.columns > 0 ? codes.form.rows : 0;
  for (std::int64_t row = 0; row < rows; ++row) read_row(cells.data(), layout, row, codes);
  std::ranges::copy(std::as_bytes(cells.subspan(offsets.order)),
                    std::as_writable_bytes(std::span(codes.order)).begin());
}

}  // namespace sateen::detail::cuda
