#include "cpu/conv/estimates.h"

#include <cmath>

#include "cpu/conv/filters.h"
#include "cpu/conv/flat.h"
#include "cpu/cost/constants.h"
#include "cpu/product/cost.h"

namespace sateen::detail::cpu {
namespace {

/// What a vector of x's channels costs beyond a load.
double widening(const Kernels& kernels, const Product& problem) {
  const Matrix& a = problem.a;
  if (a.column_stride == 1) return a.dtype == DType::float32 ? 0 : 1.5;
  return a.row_stride == 1 ? 4 : kernels.lanes;
}

/// A group's pixels are short pieces of long lines, and its loops are soon over.
double group_by_group(const Product& problem) {
  const std::int64_t groups = problem.batch[Convolution::kGroups];
  return groups > 1 ? costs().group_pixel * real(groups) * real(pixels_of(problem)) : 0;
}

}  // namespace

double eviction_cycles(const Product& problem, int form, std::int64_t weights) {
  // Most of it is the system's clearing of fresh pages.
  constexpr double kCyclesPerWeight = 2;
  const Convolution& conv = *problem.conv;
  if (conv.held == HeldForms() || std::ranges::count(conv.held, form) > 0) return 0;
  return kCyclesPerWeight * real(problem.batch[Convolution::kGroups] * problem.n) *
         real(conv.channels * weights);
}

double conv_cycles(const Kernels& kernels, const Product& problem, const Blocking& blocking) {
  return cycles(kernels, flatten(problem), blocking) + group_by_group(problem);
}

double conv_cycles(const Kernels& kernels, const Product& problem, const WinogradForm& form) {
  const Costs& c = costs();
  const std::int64_t count = form.tiling(problem).count();
  const double tiles = real(count);
  const double blocks = real(ceil_div(count, form.most_tiles(kernels, problem)));
  const double points = real(form.points());
  const double channels = real(problem.conv->channels);
  const double inputs = real(ceil_div(problem.conv->channels, kernels.lanes));
  const double outputs = real(ceil_div(problem.n, kernels.lanes));
  const double panels = real(ceil_div(problem.n, kernels.panel_columns));
  const double weights = real(form.weights()) * channels * outputs;
  const double per_loop = form.half ? kernels.panel_columns / kernels.lanes : kTileRows;
  const double strips = blocks * std::ceil(tiles / blocks / per_loop);

  double work = tiles * points * channels * outputs / 2;
  if (form.half) work += strips * weights * c.winograd_half_weight;
  work += c.winograd_loop * strips * points * panels * real(form.channels(problem).parts());
  // Both transforms take two passes, whose sums grow with the tile.
  const double transform = c.winograd_transform + c.winograd_transform_row * form.height +
                           c.winograd_transform_column * form.width;
  work +=
      tiles * points * (inputs * (transform + widening(kernels, problem)) + outputs * transform);
  work += tiles * (form.height + form.width) * c.winograd_tile_line *
          (std::ceil(channels / 64) + panels);
  work += real(pixels_of(problem)) * real(problem.n) * scattered(problem);
  // Nothing fetches the results' lines ahead of the stores, which shows where the channels are few.
  const double results = real(pixels_of(problem)) * outputs;
  if (results * kernels.lanes * sizeof(float) > real(l2_bytes()))
    work += c.winograd_store * results;
  if (!problem.packed) work += blocks * (2 * weights + 9 * 5 * channels * outputs);

  // In a model, the first block finds the weights in memory, whose rate the cores share, and the
  // others in L3.
  const double bytes = (problem.packed ? weights : 9 * channels * outputs) * kernels.lanes * 4;
  const double memory = bytes / c.winograd_memory_bytes_per_cycle +
                        (blocks - 1) * bytes / c.winograd_l3_bytes_per_cycle;
  return real(problem.batch[Convolution::kGroups]) * overlapped(work, memory) +
         group_by_group(problem);
}

double conv_cycles(const Kernels& kernels, const Product& problem, const DepthwiseTile& tile) {
  const Costs& c = costs();
  const double multiply =
      problem.conv->channels > 1 ? c.narrow_group_multiply : c.depthwise_multiply;
  const double pixels = real(pixels_of(problem));
  const double reads = real(tile.tiling(problem).count()) * real(tile.copied_pixels(problem));
  const double vectors = real(ceil_div(problem.n, kernels.lanes));
  const double strips = pixels / kTileRows * real(ceil_div(problem.n, kTileColumns));
  return real(problem.batch[Convolution::kGroups]) *
         (vectors * (pixels * (multiply * real(problem.k) + c.depthwise_store) +
                     reads * widening(kernels, problem)) +
          c.depthwise_strip * strips + pixels * real(problem.n) * scattered(problem));
}

}  // namespace sateen::detail::cpu
