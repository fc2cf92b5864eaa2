// Pooling and resizing work one axis at a time: each result there is made from a few places of x.
#pragma once

#include "graph/builder.h"

namespace sateen::detail::graph {

class Taps {
 public:
  /// Throws ValueError for a table that would be too large.
  Taps(std::int64_t results, std::int64_t most_taps);

  /// The place must exist.
  void add(std::int64_t result, std::int64_t place, double weight = 1);

  /// In float32.
  [[nodiscard]] Value weighted_sum(Value x, int axis) const;
  [[nodiscard]] Value largest(Value x, int axis) const;

 private:
  [[nodiscard]] Value column(Value x, int axis, std::int64_t tap) const;

  std::int64_t results_;
  std::int64_t width_;
  /// A result with fewer taps repeats its first, with a weight of 0.
  std::vector<std::int64_t> places_;
  std::vector<float> weights_;
  std::vector<std::int64_t> counts_;
};

}  // namespace sateen::detail::graph
