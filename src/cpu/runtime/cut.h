// Even division of a length.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/support.h"

namespace sateen::detail::cpu {

struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// A length cut into the fewest parts no longer than a limit, as even as whole units allow.
class Cut {
 public:
  /// A length of 0 gives one empty part.
  Cut(std::int64_t length, std::int64_t limit, std::int64_t unit) : length_(length), unit_(unit) {
    const std::int64_t units = ceil_div(length, unit);
    parts_ = std::max<std::int64_t>(1, ceil_div(units, std::max<std::int64_t>(1, limit / unit)));
    units_ = units / parts_;
    longer_parts_ = units % parts_;
  }

  /// The same length in at most half as many parts, rounded up.
  [[nodiscard]] Cut coarser() const { return {length_, 2 * round_up(size(0), unit_), unit_}; }

  /// The numbers of the parts, each in a part of its own.
  [[nodiscard]] Cut one_by_one() const { return {parts_, 1, 1}; }

  [[nodiscard]] std::int64_t parts() const { return parts_; }
  [[nodiscard]] std::int64_t begin(std::int64_t part) const {
    return std::min(length_, (part * units_ + std::min(part, longer_parts_)) * unit_);
  }
  [[nodiscard]] std::int64_t size(std::int64_t part) const { return begin(part + 1) - begin(part); }
  [[nodiscard]] Range range(std::int64_t part) const { return {begin(part), begin(part + 1)}; }

 private:
  std::int64_t length_;
  std::int64_t unit_;
  std::int64_t parts_;
  /// Each part has this many units, and the first `longer_parts_` have one more.
  std::int64_t units_;
  std::int64_t longer_parts_;
};

}  // namespace sateen::detail::cpu
