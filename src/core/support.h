// Small helpers for every layer.
#pragma once

#include <cstdint>
#include <sstream>
#include <string>

#include "sateen/tensor.h"

namespace sateen::detail {

/// The most elements that an array may have or span: more than any address space, and far enough
/// below 2^63 that sizes in bytes and sums of offsets cannot overflow.
inline constexpr double kMaxArrayExtent = 0x1p56;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// Joins strings, numbers, shapes, types and devices into one string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const auto append = [&text](const auto& part) {
    if constexpr (requires { text << part; }) {
      text << part;
    } else {
      text << to_string(part);
    }
  };
  (append(parts), ...);
  return text.str();
}

}  // namespace sateen::detail
