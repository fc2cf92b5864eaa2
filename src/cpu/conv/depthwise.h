// Convolutions whose groups are single channels, or narrow and square. The lanes run across groups.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/conv/filters.h"
#include "cpu/conv/tiling.h"
#include "cpu/conv/window.h"

namespace sateen::detail::cpu {

/// The same problem with a channel of x and a filter in each column.
Product in_lanes(const Product& problem);

/// The packed filter of a problem from `in_lanes`.
HeldLayout lane_panels(const Kernels& kernels, const Product& problem);

/// The results that share one window.
struct DepthwiseTile {
  std::int64_t height = 0;
  std::int64_t width = 0;

  /// None unless the groups are such and what a small tile must copy fits in the cache.
  static std::optional<DepthwiseTile> of(const Product& problem);

  /// The most pixels of x that a window must copy, for a problem from `in_lanes`.
  [[nodiscard]] std::int64_t copied_pixels(const Product& problem) const;
  [[nodiscard]] Tiling tiling(const Product& problem) const { return {problem, height, width, 1}; }
};

/// One thread's share of a call.
class DepthwiseWorker {
 public:
  /// `problem` is from `in_lanes`, and `flat.b` is its packed filter if it has one.
  DepthwiseWorker(const Kernels& kernels, const Product& problem, const Product& flat,
                  const DepthwiseTile& tile, const Partition& parts, Epilogue& epilogue,
                  Arena& arena);

  void run(std::int64_t task);

 private:
  [[nodiscard]] Panels weights(std::int64_t group, Range channels) const;
  void multiply(std::int64_t group, const TileRun& run, Range channels, const Panels& b) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Product& flat_;
  const Partition& parts_;
  Epilogue& epilogue_;
  Tiling tiling_;
  WindowReader windows_;
  float* sums_;
  float* raw_weights_;
};

}  // namespace sateen::detail::cpu
