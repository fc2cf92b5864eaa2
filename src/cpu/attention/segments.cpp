#include "cpu/attention/segments.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include "core/support.h"
#include "sateen/attention.h"

namespace sateen::detail::cpu {
namespace {

// Two tasks for each of 32 threads. Their results take at most 400 KB.
constexpr std::int64_t kWantedTasks = 64;
// At 64 features a segment then reads 128 KB, in some 30 times what starting and merging it take.
constexpr std::int64_t kLeastSegmentKeys = 256;

std::int64_t strips_of(const Attention& problem) {
  return problem.batch.product() * ceil_div(problem.m, kTileRows);
}

}  // namespace

std::int64_t Segments::count(const Attention& problem) {
  return std::max<std::int64_t>(
      1, std::min(kWantedTasks / strips_of(problem), problem.keys / kLeastSegmentKeys));
}

Segments::Segments(const Attention& problem, Arena& arena)
    : count_(count(problem)),
      features_(problem.n),
      gathered_(any() ? strips_of(problem) * count_ : 0, problem.n, arena),
      completed_(arena.take<std::int64_t>(any() ? strips_of(problem) : 0)) {
  if (any() && completed_ != nullptr) std::fill_n(completed_, strips_of(problem), 0);
}

Range Segments::keys(std::int64_t length, std::int64_t segment) const {
  if (!any()) return {0, length};
  const std::int64_t size =
      std::max(kLeastSegmentKeys, round_up(ceil_div(length, count_), kMaxLanes));
  return {std::min(segment * size, length), std::min((segment + 1) * size, length)};
}

bool Segments::complete(std::int64_t strip, int rows) const {
  const std::atomic_ref completed(completed_[strip]);
  if (completed.fetch_add(1, std::memory_order_acq_rel) + 1 < count_) return false;
  for (int row = 0; row < rows; ++row) merge(strip, row);
  return true;
}

void Segments::merge(std::int64_t strip, int row) const {
  float largest = std::numeric_limits<float>::lowest();
  for (std::int64_t segment = 0; segment < count_; ++segment) {
    const RunningSoftmax& part = *at(strip, segment).running;
    if (part.total[row] != 0) largest = std::max(largest, part.largest[row]);
  }
  float total = 0;
  std::array<float, kMaxHeadSize> sums;
  std::fill_n(sums.begin(), features_, 0.0F);
  for (std::int64_t segment = 0; segment < count_; ++segment) {
    const auto [part, values] = at(strip, segment);
    if (part->total[row] == 0) continue;
    const float factor = std::exp(part->largest[row] - largest);
    total += factor * part->total[row];
    const float* from = values.data + row * values.stride;
    for (std::int64_t i = 0; i < features_; ++i) sums[i] += factor * from[i];
  }
  const auto [first, values] = at(strip, 0);
  first->total[row] = total;
  std::copy_n(sums.begin(), features_, values.data + row * values.stride);
}

}  // namespace sateen::detail::cpu
