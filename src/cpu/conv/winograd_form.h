// A choice of Winograd's tile, and the weights that it needs.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/problem.h"
#include "cpu/conv/filters.h"
#include "cpu/conv/tiling.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

struct WinogradForm {
  /// Results in a tile.
  int height = 0;
  int width = 0;
  /// Whether filters are stored transformed along the height only, in half the memory, and the
  /// multiply loop does the rest.
  bool half = false;

  [[nodiscard]] std::string config() const;
  /// Tells apart the ways in which a filter is stored.
  [[nodiscard]] int number() const { return height * (kMostWinograd + 1) + (half ? 0 : width); }
  [[nodiscard]] std::int64_t points() const { return std::int64_t{height + 2} * (width + 2); }
  /// What is stored for each filter and channel.
  [[nodiscard]] std::int64_t weights() const { return half ? (height + 2) * 3 : points(); }
  /// Tiles that are transformed together: their pixels nearly fill L1.
  [[nodiscard]] std::int64_t run() const { return 14 / width; }
  [[nodiscard]] Tiling tiling(const Product& problem) const {
    return {problem, height, width, run()};
  }
  /// Tiles that are multiplied together.
  [[nodiscard]] std::int64_t most_tiles(const Kernels& kernels, const Product& problem) const;
  /// The blocks of channels whose products are summed in registers.
  [[nodiscard]] Cut channels(const Product& problem) const;
  /// The floats that a tile's point takes for one of those blocks.
  [[nodiscard]] std::int64_t input_row(const Product& problem) const {
    return half ? kWinogradDepth : round_up(channels(problem).size(0), kMaxLanes);
  }

  /// Writes `weights()` matrices of channels by filters, whose rows are a panel wide.
  void transform_filters(const Kernels& kernels, const Product& problem, std::int64_t group,
                         Range filters, Range channels, float* to) const;
  /// A packed filter's, for each group, panel and block of channels in turn.
  [[nodiscard]] HeldLayout packed_filter(const Kernels& kernels, const Product& problem) const;
};

/// The forms that are accurate enough, and that may be the fastest for some number of images; and
/// those that the filter holds.
std::vector<WinogradForm> winograd_forms(const Product& problem);

}  // namespace sateen::detail::cpu
