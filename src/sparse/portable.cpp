#include "sparse/portable.h"

#include <cstring>

#include "core/support.h"

namespace sateen::detail {
namespace {

template <class Bits>
bool has_only_sign(const std::byte* element) {
  Bits bits = 0;
  std::memcpy(&bits, element, sizeof bits);
  return static_cast<Bits>(bits << 1) == 0;
}

std::string find_column_fault(const Portable& matrix) {
  const SparseForm& form = matrix.form;
  for (std::int64_t block = 0; block < std::ssize(matrix.columns) / 4; ++block) {
    const std::uint8_t* kept = &matrix.columns[4 * block];
    if (kept[0] < kept[1] && kept[1] < kept[2] && kept[2] < kept[3] && kept[3] < form.pattern.m) {
      continue;
    }
    return concat("block ", Dims{block / form.groups(), block % form.groups()}, " keeps columns ",
                  Dims{kept[0], kept[1], kept[2], kept[3]}, ", which must ascend and be below ",
                  form.pattern.m);
  }
  return {};
}

std::string find_row_fault(const Portable& matrix, std::int64_t row) {
  const SparseForm& form = matrix.form;
  const std::int64_t groups = form.groups();
  const std::uint8_t* bytes = &matrix.positions[row * ((groups + 1) / 2)];
  const auto position = [bytes](std::int64_t group, int which) {
    return bytes[group / 2] >> (group % 2 * 4 + 2 * which) & 3;
  };
  for (std::int64_t group = 0; group < groups; ++group) {
    if (position(group, 0) >= position(group, 1)) {
      return concat("the positions in group ", group, " of row ", row, " do not ascend");
    }
  }
  if (groups % 2 == 1 && bytes[groups / 2] >> 4 != kSparePositions) {
    return concat("the spare positions of row ", row, " are not 0 and 1");
  }
  const std::int64_t last = groups - 1;
  for (int which = 0; which < 2; ++which) {
    int column = position(last, which);
    if (form.pattern.gathers()) {
      column = matrix.columns[(row / form.pattern.v * groups + last) * 4 + column];
    }
    const std::int64_t value = (row * groups + last) * 2 + which;
    if (last * form.pattern.m + column >= form.columns &&
        !is_zero(&matrix.values[value * size_of(matrix.dtype)], matrix.dtype)) {
      return concat("row ", row, " has a value past its last column");
    }
  }
  return {};
}

}  // namespace

bool is_zero(const std::byte* element, DType dtype) {
  return dtype == DType::float32 ? has_only_sign<std::uint32_t>(element)
                                 : has_only_sign<std::uint16_t>(element);
}

std::string find_fault(const Portable& matrix) {
  if (matrix.values.empty()) return {};
  std::string fault = find_column_fault(matrix);
  for (std::int64_t row = 0; row < matrix.form.rows && fault.empty(); ++row) {
    fault = find_row_fault(matrix, row);
  }
  return fault;
}

}  // namespace sateen::detail
