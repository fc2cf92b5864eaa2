#include "quant/codes.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace sateen::detail {
namespace {

constexpr std::int64_t kDefaultInt4Group = 128;
/// So that an order's entries, and a kernel's counts, have 32 bits.
constexpr std::int64_t kMostColumns = std::int64_t{1} << 30;
/// A broadcast array can have more elements than any memory.
constexpr double kMostCodes = 0x1p40;
/// Positions 0 and 1, in both halves of a byte.
constexpr std::uint8_t kFirstPositions = 0x44;

[[noreturn]] void fault(const auto&... parts) { throw ValueError(concat(parts...)); }

std::int64_t checked_group_size(std::int64_t columns, const Quantization& quantization) {
  const std::int64_t all = std::max<std::int64_t>(columns, 1);
  const bool four_bits = quantization.format == QuantizedFormat::int4;
  const std::int64_t size = quantization.group_size.value_or(four_bits ? kDefaultInt4Group : all);
  const bool tiles = size >= 8 && size % 8 == 0 &&
                     (columns % size == 0 || std::has_single_bit(static_cast<std::uint64_t>(size)));
  if (size != all && !tiles) {
    fault("group_size is ", size, ", which does not fit ", columns,
          " columns; pass a power of two from 8, a multiple of 8 that divides the columns, or "
          "their number");
  }
  return std::min(size, all);
}

bool is_zero_code(QuantizedFormat format, unsigned code) {
  return code == code_type(format).zero || (format == QuantizedFormat::fp8 && code == 0x80);
}

bool is_finite_code(QuantizedFormat format, unsigned code) {
  const unsigned all_set = format == QuantizedFormat::fp8       ? 0x7F
                           : format == QuantizedFormat::float16 ? 0x7C00
                                                                : 0x7F80;
  return (code & all_set) != all_set;
}

/// The column of a "2:4" row's kept code.
std::int64_t column_of(const std::uint8_t* positions, std::int64_t kept) {
  return kept / 2 * 4 + (positions[kept / 4] >> (kept % 4 * 2) & 3);
}

void check_finite(std::string_view name, const std::vector<float>& values, std::int64_t groups) {
  const auto bad = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
  if (bad == values.end()) return;
  const std::int64_t at = bad - values.begin();
  fault(name, Dims{at / groups, at % groups}, " is ", *bad, "; each must be finite");
}

void check_order(const std::vector<std::int32_t>& order) {
  std::vector<bool> seen(order.size());
  for (const std::int32_t column : order) {
    if (column < 0 || column >= std::ssize(order) || seen[column]) {
      fault("order has ", column, " where it must name each of the ", order.size(),
            " columns once");
    }
    seen[column] = true;
  }
}

void check_positions(const Codes& codes, std::int64_t row) {
  const QuantizedForm& form = codes.form;
  const std::uint8_t* positions = &codes.positions[row * form.position_bytes()];
  for (std::int64_t i = 0; i < 4 * form.position_bytes(); i += 2) {
    if (column_of(positions, i) >= column_of(positions, i + 1))
      fault("the positions in group ", i / 2, " of row ", row, " do not ascend");
  }
  for (std::int64_t i = form.kept() - 2; i < form.kept(); ++i) {
    const unsigned code = code_at(&codes.codes[row * form.row_bytes()], form.type().bits, i);
    if (column_of(positions, i) >= form.columns && code != form.type().zero)
      fault("row ", row, " has a code past its last column");
  }
}

}  // namespace

QuantizedFormat parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kCodeTypes, name, &CodeType::name);
  if (found == kCodeTypes.end()) {
    fault("the format is \"", name,
          R"("; Sateen has "int8", "fp8" (E4M3), "int4", "float16" and "bfloat16")");
  }
  return static_cast<QuantizedFormat>(found - kCodeTypes.begin());
}

QuantizedForm form_for(const Dims& shape, const Quantization& quantization) {
  const auto& [format, group_size, activations, activation_scale] = quantization;
  if (static_cast<std::size_t>(format) >= kCodeTypes.size()) fault("the format is not known");
  const auto is_one = [](std::int64_t size) { return size == 1; };
  if (shape.size() < 2 || shape.size() > 4 || shape[0] < 0 || shape[1] < 0 ||
      !std::all_of(shape.begin() + 2, shape.end(), is_one)) {
    fault("the weight has shape ", shape, "; it must be [N, K], or a filter with one tap");
  }
  if (shape[1] > kMostColumns || static_cast<double>(shape[0]) * (shape[1] + 1.0) > kMostCodes) {
    fault("the weight has shape ", shape, "; it may have 2^30 columns and 2^40 elements");
  }
  if (activations && code_type(format).bits == 16) {
    fault("activations are rounded only beside int8, fp8 and int4, and not ",
          code_type(format).name);
  }
  if (activation_scale &&
      !(activations && std::isnormal(*activation_scale) && *activation_scale > 0)) {
    fault("activation_scale is ", *activation_scale,
          "; it must be positive and finite, and needs activations to be rounded");
  }
  return {format,      shape[0],
          shape[1],    checked_group_size(shape[1], quantization),
          activations, activation_scale.value_or(0)};
}

Quantization quantization_of(const QuantizedForm& form) {
  return {form.format, form.group_size, form.activations,
          form.activation_scale != 0 ? std::optional(form.activation_scale) : std::nullopt};
}

void check_features(const QuantizedForm& form) {
  if (form.has_zero_points && !form.type().integer)
    fault("zero_points go with int8 and int4, and not with ", form.type().name);
  if (form.two_of_four && form.type().bits == 16)
    fault("a 2:4 weight of 16 bits is a SparseTensor; quantise it to int8, fp8 or int4");
  if (form.two_of_four && (form.has_zero_points || form.has_order))
    fault("a 2:4 weight can have no zero_points and no order");
}

Codes blank_codes(const Dims& shape, DType dtype, const QuantizedForm& form) {
  Codes codes{shape, dtype, form};
  codes.codes.assign(form.rows * form.row_bytes(), form.type().zero * 0x11);
  codes.scales.resize(form.rows * form.groups());
  codes.zero_points.resize(form.has_zero_points ? codes.scales.size() : 0);
  codes.positions.assign(form.rows * form.position_bytes(), kFirstPositions);
  codes.order.resize(form.has_order ? form.columns : 0);
  return codes;
}

Codes without_zeros(const Codes& dense) {
  QuantizedForm form = dense.form;
  form.two_of_four = true;
  check_features(form);
  Codes sparse = blank_codes(dense.shape, dense.dtype, form);
  sparse.scales = dense.scales;
  const int bits = form.type().bits;
  for (std::int64_t row = 0; row < form.rows && form.columns > 0; ++row) {
    const std::uint8_t* from = &dense.codes[row * dense.form.row_bytes()];
    for (std::int64_t group = 0; 4 * group < form.columns; ++group) {
      std::array<unsigned, 4> four{};
      unsigned kept = 0;
      for (int i = 0; i < 4; ++i) {
        const std::int64_t column = 4 * group + i;
        four[i] = column < form.columns ? code_at(from, bits, column) : form.type().zero;
        if (!is_zero_code(form.format, four[i])) kept |= 1U << i;
      }
      if (std::popcount(kept) > 2) {
        fault("the codes are not 2:4: row ", row, " has ", std::popcount(kept),
              " that are not zero among the four from column ", 4 * group);
      }
      while (std::popcount(kept) < 2) kept |= kept + 1;
      const int first = std::countr_zero(kept);
      const int second = std::countr_zero(kept & (kept - 1));
      set_code(&sparse.codes[row * form.row_bytes()], bits, 2 * group, four[first]);
      set_code(&sparse.codes[row * form.row_bytes()], bits, 2 * group + 1, four[second]);
      set_code(&sparse.positions[row * form.position_bytes()], 4, group, first | second << 2);
    }
  }
  return sparse;
}

Codes with_zeros(const Codes& sparse) {
  const QuantizedForm& form = sparse.form;
  QuantizedForm dense_form = form;
  dense_form.two_of_four = false;
  Codes dense = blank_codes(sparse.shape, sparse.dtype, dense_form);
  dense.scales = sparse.scales;
  const int bits = form.type().bits;
  for (std::int64_t row = 0; row < form.rows; ++row) {
    for (std::int64_t i = 0; i < form.kept(); ++i) {
      const std::int64_t column = column_of(&sparse.positions[row * form.position_bytes()], i);
      if (column >= form.columns) continue;
      set_code(&dense.codes[row * dense_form.row_bytes()], bits, column,
               code_at(&sparse.codes[row * form.row_bytes()], bits, i));
    }
  }
  return dense;
}

void check_codes(const Codes& codes) {
  const QuantizedForm& form = codes.form;
  check_features(form);
  check_finite("scales", codes.scales, form.groups());
  check_finite("zero_points", codes.zero_points, form.groups());
  check_order(codes.order);
  for (std::int64_t row = 0; row < form.rows && form.columns > 0; ++row) {
    if (form.two_of_four) check_positions(codes, row);
    for (std::int64_t i = 0; !form.type().integer && i < form.kept(); ++i) {
      if (!is_finite_code(form.format,
                          code_at(&codes.codes[row * form.row_bytes()], form.type().bits, i))) {
        fault("code ", i, " of row ", row, " is NaN or infinite");
      }
    }
  }
}

}  // namespace sateen::detail
