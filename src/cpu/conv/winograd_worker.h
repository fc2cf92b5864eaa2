// Winograd's loop nest within a task. A block of tiles is transformed, multiplied by a panel of
// filters, transformed back and finished, all in the cache.
#pragma once

#include <cstdint>

#include "cpu/conv/window.h"
#include "cpu/conv/winograd_form.h"
#include "cpu/epilogue/epilogue.h"

namespace sateen::detail::cpu {

/// One thread's share of a call.
class WinogradWorker {
 public:
  /// `flat.b` is the form's packed filter, if the problem has one.
  WinogradWorker(const Kernels& kernels, const Product& problem, const Product& flat,
                 const WinogradForm& form, const Partition& parts, Epilogue& epilogue,
                 Arena& arena);

  void run(std::int64_t task);

 private:
  struct Cell {
    std::int64_t group = -1;
    Range tiles;
    Range filters;
  };

  void transform_inputs(const TileRun& run, std::int64_t block, Range channels) const;
  /// The transformed filters for a block of channels.
  [[nodiscard]] Strided weights(Range channels) const;
  /// Plans to fetch, during the cell's last products, its results and the next cell's inputs.
  void look_ahead();
  void prefetch_results();
  void multiply_points(std::int64_t block);
  void multiply_rows(std::int64_t block) const;
  void finish(const TileRun& run) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Product& flat_;
  const WinogradForm& form_;
  const Partition& parts_;
  Epilogue& epilogue_;
  Tiling tiling_;
  Cut channels_;
  /// Floats in a row of the weights, and of the sums.
  std::int64_t width_;
  /// Pixels in a row of a run's window.
  std::int64_t span_;
  WindowReader windows_;
  /// For each block of channels and each point, tiles by channels.
  std::int64_t input_row_;
  Rows inputs_;
  /// For each point, tiles by filters.
  Rows sums_;
  /// A run between the two axes of a transform, and then its results.
  float* halfway_;
  float* results_;
  float* raw_weights_;
  /// Whether x and the result, in float32, take more than four times L2.
  bool outgrows_cache_;
  /// `inputs_` holds this cell's tiles.
  Cell cell_;
  /// The pixels that are still to be fetched, `count` at each point.
  struct {
    std::int64_t first, count, end;
  } coming_results_ = {};
  Lookahead next_inputs_;
  PrefetchList prefetches_;
};

}  // namespace sateen::detail::cpu
