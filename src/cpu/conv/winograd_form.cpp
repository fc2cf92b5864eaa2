#include "cpu/conv/winograd_form.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/support.h"
#include "cpu/conv/filters.h"
#include "cpu/runtime/memory.h"

namespace sateen::detail::cpu {
namespace {

/// The sizes that take fewer products along an axis than every smaller one.
std::vector<int> useful_sizes(std::int64_t results) {
  std::vector<int> sizes;
  const auto products = [&](int size) { return ceil_div(results, size) * (size + 2); };
  for (int size = kLeastWinograd; size <= kMostWinograd; ++size) {
    if (sizes.empty() || products(size) < products(sizes.back())) sizes.push_back(size);
  }
  return sizes;
}

bool is_accurate(int height, int width) {
  // A little above F(6, 3) along both axes.
  constexpr double kMostGain = 500;
  return ToomCook(height).error_gain() * ToomCook(width).error_gain() <= kMostGain;
}

}  // namespace

std::string WinogradForm::config() const {
  return concat("cpu-winograd:", height, "x", width, half ? "-half" : "");
}

std::int64_t WinogradForm::most_tiles(const Kernels& kernels, const Product& problem) const {
  const std::int64_t bytes = points() * size_of(DType::float32);
  // Their sums stay in L2. Their inputs are read in order, so they may spill to L3.
  const std::int64_t by_sums = l2_bytes() / 2 / (bytes * kernels.panel_columns);
  const std::int64_t by_inputs =
      4 * l2_bytes() / (bytes * channels(problem).parts() * input_row(problem));
  // A raw weight is transformed again for each block.
  if (!problem.packed) return std::clamp<std::int64_t>(by_inputs, 1, 16 * kTileRows);
  return std::clamp<std::int64_t>(std::min(by_sums, by_inputs), 1, 8 * kTileRows);
}

Cut WinogradForm::channels(const Product& problem) const {
  // A raw weight's transformed block must fit in L2 beside the sums.
  return {problem.conv->channels, problem.packed || half ? kWinogradDepth : kWinogradDepth / 4,
          kMaxLanes};
}

void WinogradForm::transform_filters(const Kernels& kernels, const Product& problem,
                                     std::int64_t group, Range filters, Range channels,
                                     float* to) const {
  // So few channels keep both passes in L1.
  constexpr std::int64_t kChannels = 4;
  constexpr std::int64_t kMostFloats = kChannels * 4 * kMaxLanes;
  alignas(kCacheLine) std::array<float, 9 * kMostFloats> taps;
  alignas(kCacheLine) std::array<float, (kMostWinograd + 2) * 3 * kMostFloats> columns;
  const std::int64_t row = panel_width(kernels, problem);
  const std::int64_t matrix = channels.size() * row;
  if (filters.size() < row) taps = {};
  for (std::int64_t first = channels.begin; first < channels.end; first += kChannels) {
    const Range some = {first, std::min(first + kChannels, channels.end)};
    const std::int64_t floats = some.size() * row;
    float* const target = to + (first - channels.begin) * row;
    load_taps(kernels, problem, group, filters, {0, 9}, some, {taps.data(), row});
    const std::int64_t step = half ? matrix : floats;
    kernels.transform(WinogradStage::filter, height,
                      {3,
                       floats,
                       {taps.data(), 3 * floats, floats},
                       {half ? target : columns.data(), 3 * step, step}});
    if (half) continue;
    kernels.transform(WinogradStage::filter, width,
                      {height + 2,
                       floats,
                       {columns.data(), floats, 3 * floats},
                       {target, matrix, (width + 2) * matrix}});
  }
}

HeldLayout WinogradForm::packed_filter(const Kernels& kernels, const Product& problem) const {
  const std::int64_t row = panel_width(kernels, problem);
  return filter_layout(kernels, problem, number(), weights() * problem.conv->channels,
                       [&](std::int64_t group, Range filters, float* to) {
                         const Cut blocks = channels(problem);
                         for (std::int64_t block = 0; block < blocks.parts(); ++block) {
                           transform_filters(kernels, problem, group, filters, blocks.range(block),
                                             to + weights() * blocks.begin(block) * row);
                         }
                       });
}

std::vector<WinogradForm> winograd_forms(const Product& problem) {
  std::vector<WinogradForm> forms;
  for (const int height : useful_sizes(problem.batch[Convolution::kHeight])) {
    for (const int width : useful_sizes(problem.m)) {
      if (is_accurate(height, width)) forms.push_back({height, width});
    }
    if (is_accurate(height, kFusedResults)) forms.push_back({height, kFusedResults, true});
  }
  for (const int number : problem.conv->held) {
    if (number <= kPanelsForm || std::ranges::count(forms, number, &WinogradForm::number) > 0)
      continue;
    const auto [height, width] = std::div(number, kMostWinograd + 1);
    forms.push_back({height, width > 0 ? width : kFusedResults, width == 0});
  }
  return forms;
}

}  // namespace sateen::detail::cpu
