// Finds accidental damage at the speed of memory: Fletcher's two sums, over 64-bit words.
#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <iomanip>
#include <optional>
#include <string>

#include "core/support.h"

namespace sateen::detail {

using Checksum = std::array<std::uint64_t, 2>;

inline Checksum checksum_of(std::string_view bytes) {
  std::uint64_t sum = 0;
  std::uint64_t sum_of_sums = 0;
  const auto add = [&](const char* first, std::size_t count) {
    std::uint64_t word = 0;
    std::memcpy(&word, first, count);
    sum_of_sums += sum += word;
  };
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) add(bytes.data(), 8);
  if (!bytes.empty()) add(bytes.data(), bytes.size());
  return {sum, sum_of_sums};
}

inline std::string to_text(const Checksum& checksum) {
  return concat(std::hex, std::setfill('0'), std::setw(16), checksum[0], std::setw(16),
                checksum[1]);
}

inline std::optional<Checksum> parse_checksum(const std::string& text) {
  Checksum checksum = {};
  for (std::size_t i = 0; text.size() == 32 && i < 2; ++i) {
    std::from_chars(text.data() + 16 * i, text.data() + 16 * (i + 1), checksum[i], 16);
  }
  return to_text(checksum) == text ? std::optional(checksum) : std::nullopt;
}

}  // namespace sateen::detail
