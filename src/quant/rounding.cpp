#include "quant/rounding.h"

#include <span>

#include "core/floats.h"
#include "quant/codes.h"

namespace sateen::detail {
namespace {

using Format = QuantizedFormat;

struct Grid {
  float scale = 1;
  float zero_point = 0;
};

/// Zero is always on it, and no code's element exceeds `limit`.
Grid grid_for(std::span<const float> values, const QuantizedForm& form, float limit) {
  const float largest = form.type().largest;
  if (largest == 0) return {};
  float low = 0;
  float high = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  Grid grid{std::max(high, -low) / largest};
  float reach = largest;
  if (form.has_zero_points && high > low) {
    const double step = (double{high} - low) / (2 * largest + 1);
    const auto below = static_cast<float>(std::rint(-low / step));
    grid = {static_cast<float>(step), below - largest - 1};
    reach = std::max(below, 2 * largest + 1 - below);
  }
  grid.scale = std::min(grid.scale, std::nextafter(limit / reach, 0.0F));
  return grid;
}

/// Rounds to nearest even below 2^22, with no call of the library.
float nearest(float value) {
  constexpr float kNoFraction = 0x1.8p23;
  return value + kNoFraction - kNoFraction;
}

void encode(std::span<const float> values, Grid grid, Format format, std::uint16_t* codes) {
  const CodeType& type = code_type(format);
  const float scale = grid.scale != 0 ? grid.scale : 1;
  const auto each = [&](auto code_of) {
    for (const float value : values) *codes++ = static_cast<std::uint16_t>(code_of(value / scale));
  };
  if (type.integer) {
    each([&](float x) {
      const float code = std::clamp(nearest(x) + grid.zero_point, -type.largest - 1, type.largest);
      return (static_cast<int>(code) + static_cast<int>(type.zero)) & 0xFF;
    });
  } else if (format == Format::fp8) {
    each([&](float x) { return Fp8::encode(std::clamp(x, -type.largest, type.largest)); });
  } else {
    each(format == Format::float16 ? Half::encode : to_bfloat16);
  }
}

/// The least magnitude that cannot be held.
float bound_of(Format format) {
  if (format == Format::float16) return 65520;
  return format == Format::bfloat16 ? 0x1.ffp127F : INFINITY;
}

void read_row(const TensorView& weight, std::int64_t row, Format format, std::span<float> values) {
  const std::int64_t first = row * weight.strides[0];
  const std::int64_t stride = weight.strides[1];
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = float_at(weight.data, weight.dtype, first + i * stride);
  const float bound = bound_of(format);
  const auto bad = std::ranges::find_if(values, [=](float x) { return !(std::abs(x) < bound); });
  if (bad == values.end()) return;
  const Dims place = {row, bad - values.begin()};
  if (std::isfinite(*bad)) {
    throw ValueError(concat("element ", place, " of the weight is ", *bad,
                            ", which is too large for ", code_type(format).name));
  }
  throw ValueError(concat("element ", place, " of the weight is ",
                          std::isnan(*bad) ? "NaN" : "infinite", "; each must be finite"));
}

}  // namespace

Codes round_to_codes(const TensorView& weight, const QuantizedForm& form) {
  Codes result = blank_codes(weight.shape, weight.dtype, form);
  const auto limit = static_cast<float>(element_type(weight.dtype).largest);
  const int bits = form.type().bits;
  std::vector<float> values(form.columns);
  std::vector<std::uint16_t> codes(form.columns);
  for (std::int64_t row = 0; row < form.rows && form.columns > 0; ++row) {
    read_row(weight, row, form.format, values);
    for (std::int64_t group = 0; group < form.groups(); ++group) {
      const std::int64_t first = group * form.group_size;
      const auto own =
          std::span(values).subspan(first, std::min(form.group_size, form.columns - first));
      const Grid grid = grid_for(own, form, limit);
      encode(own, grid, form.format, &codes[first]);
      result.scales[row * form.groups() + group] = grid.scale;
      if (form.has_zero_points) result.zero_points[row * form.groups() + group] = grid.zero_point;
    }
    std::uint8_t* const to = &result.codes[row * form.row_bytes()];
    for (std::int64_t i = 0; i < std::ssize(codes); ++i) set_code(to, bits, i, codes[i]);
  }
  return result;
}

}  // namespace sateen::detail
