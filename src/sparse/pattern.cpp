#include "sparse/pattern.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <vector>

#include "core/support.h"

namespace sateen::detail {
namespace {

/// The numbers between the colons; none if anything else is there.
std::vector<unsigned> numbers_in(std::string_view text) {
  std::vector<unsigned> numbers;
  for (std::size_t first = 0; first <= text.size();) {
    const std::size_t last = std::min(text.find(':', first), text.size());
    const auto [end, error] =
        std::from_chars(text.data() + first, text.data() + last, numbers.emplace_back());
    if (error != std::errc{} || end != text.data() + last) return {};
    first = last + 1;
  }
  return numbers;
}

}  // namespace

Pattern parse_pattern(std::string_view operation, std::string_view text) {
  if (text == "2:4") return {};
  const auto require = [&](bool holds, const char* rule) {
    if (!holds) throw ValueError(concat(operation, ": the pattern is \"", text, "\"; ", rule));
  };
  const std::vector<unsigned> numbers = numbers_in(text);
  require(numbers.size() == 3, R"(it must be "2:4" or "V:2:M", such as "64:2:8")");
  const unsigned v = numbers[0];
  const unsigned m = numbers[2];
  require(v >= 16 && v <= 256 && std::has_single_bit(v),
          "V in V:2:M must be 16, 32, 64, 128 or 256");
  require(numbers[1] == 2, "N in V:N:M must be 2, so choose the density 2/M through M");
  require(m >= 4 && m <= 256, "M in V:2:M must be from 4 to 256");
  return {static_cast<int>(v), static_cast<int>(m)};
}

std::string pattern_name(Pattern pattern) {
  return pattern.v == 1 ? "2:4" : concat(pattern.v, ":2:", pattern.m);
}

}  // namespace sateen::detail
