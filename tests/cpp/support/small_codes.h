// A random quantised weight of any form, whose elements every floating-point type holds exactly.
#pragma once

#include <algorithm>
#include <numeric>
#include <random>

#include "quant/codes.h"

namespace sateen::test {

/// The same each time. Codes are -1, 0, 1 or 2.
inline detail::Codes small_codes(const detail::QuantizedForm& form) {
  constexpr std::array<std::array<unsigned, 4>, 5> kCodes = {{{0xff, 0, 1, 2},
                                                              {0xb8, 0, 0x38, 0x40},
                                                              {7, 8, 9, 10},
                                                              {0xbc00, 0, 0x3c00, 0x4000},
                                                              {0xbf80, 0, 0x3f80, 0x4000}}};
  constexpr std::array<unsigned, 6> kPositions = {0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110};
  std::mt19937 random(1);
  const auto any_of = [&random](const auto& values) { return values[random() % values.size()]; };

  detail::Codes codes = detail::blank_codes({form.rows, form.columns}, DType::float32, form);
  const std::int64_t fours = form.columns / 4;
  for (std::int64_t row = 0; row < form.rows; ++row) {
    for (std::int64_t i = 0; i < (form.two_of_four ? 2 * fours : form.columns); ++i) {
      detail::set_code(&codes.codes[row * form.row_bytes()], form.type().bits, i,
                       any_of(kCodes[static_cast<std::size_t>(form.format)]));
    }
    for (std::int64_t i = 0; form.two_of_four && i < fours; ++i)
      detail::set_code(&codes.positions[row * form.position_bytes()], 4, i, any_of(kPositions));
  }
  for (float& scale : codes.scales) scale = any_of(std::array{0.5F, -1.0F, 2.0F});
  for (float& zero_point : codes.zero_points) zero_point = any_of(std::array{-1.0F, 0.5F, 3.0F});
  std::iota(codes.order.begin(), codes.order.end(), 0);
  std::ranges::shuffle(codes.order, random);
  return codes;
}

}  // namespace sateen::test
