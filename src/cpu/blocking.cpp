#include "cpu/blocking.h"

#include "core/support.h"
#include "cpu/memory.h"
#include "cpu/weights.h"

namespace sateen::detail::cpu {
namespace {

/// Blocks of k start on a cache line of a, and on a whole vector.
constexpr std::int64_t kDepthUnit = kCacheLine / sizeof(float);
/// Beyond this many rows no processor waits for b, so streaming it gains nothing.
constexpr std::int64_t kMaxStreamRows = 64;

/// Floats in a block of b: half of L2, which leaves the rest to a, the sums and the operands.
std::int64_t block_floats() { return l2_bytes() / 2 / size_of(DType::float32); }

/// The cycles that the multiply-adds take at two vectors a cycle.
double peak_cycles(const Kernels& kernels, const Problem& problem) {
  return static_cast<double>(problem.batch.product()) * static_cast<double>(problem.m) *
         static_cast<double>(ceil_div(problem.n, kernels.lanes)) *
         static_cast<double>(problem.k + kDepthUnit) / 2;
}

}  // namespace

std::string Blocking::config() const {
  return concat(family == Family::blocked ? "cpu-blocked" : "cpu-stream", ":k", depth, "-n",
                columns);
}

bool Blocking::copies_b(const Problem& problem) const {
  return family == Family::blocked && !(problem.packed && problem.b.dtype == DType::float32);
}

Cut::Cut(std::int64_t length, std::int64_t limit, std::int64_t unit)
    : length_(length), unit_(unit) {
  const std::int64_t units = ceil_div(length, unit);
  parts_ = std::max<std::int64_t>(1, ceil_div(units, std::max<std::int64_t>(1, limit / unit)));
  units_ = units / parts_;
  longer_parts_ = units % parts_;
}

std::vector<Blocking> blockings(const Kernels& kernels, const Problem& problem) {
  const std::int64_t width = kernels.tile_columns;
  std::vector<Blocking> result;
  const auto add = [&](Blocking::Family family, std::int64_t max_depth, std::int64_t floats) {
    const std::int64_t longest = Cut(problem.k, max_depth, kDepthUnit).size(0);
    const std::int64_t depth = std::max(round_up(longest, kDepthUnit), kDepthUnit);
    const std::int64_t columns =
        std::clamp(floats / depth / width * width, width, round_up(problem.n, width));
    const Blocking blocking{family, depth, columns};
    if (std::find(result.begin(), result.end(), blocking) == result.end()) {
      result.push_back(blocking);
    }
  };
  for (const std::int64_t max_depth : {1024, 512, 256}) {
    add(Blocking::Family::blocked, max_depth, block_floats());
  }
  if (problem.m <= kMaxStreamRows && can_read_in_place(problem)) {
    for (const std::int64_t max_depth : {4096, 256}) add(Blocking::Family::stream, max_depth, 0);
  }
  return result;
}

Partition partition(const Kernels& kernels, const Problem& problem, const Blocking& blocking,
                    int max_threads) {
  // Waking a thread and waiting for it takes about 2 us.
  constexpr double kCyclesPerThread = 10'000;
  // Enough that the last task keeps the other threads waiting for a few percent at most.
  constexpr std::int64_t kTasksPerThread = 16;
  const double cycles = peak_cycles(kernels, problem);
  const auto threads =
      static_cast<int>(std::clamp<double>(cycles / kCyclesPerThread, 1, max_threads));
  const std::int64_t wanted =
      threads == 1 ? 1 : ceil_div(threads * kTasksPerThread, problem.batch.product());

  const Cut depth(problem.k, blocking.depth, kDepthUnit);
  const Cut columns(problem.n, blocking.columns, kernels.tile_columns);
  std::int64_t rows = problem.m;
  if (depth.parts() > 1) rows = block_floats() / blocking.columns;
  if (blocking.family == Blocking::Family::blocked && depth.parts() == 1) {
    rows = std::min(rows, ceil_div(problem.m, ceil_div(wanted, columns.parts())));
  }
  return {threads, Cut(problem.m, round_up(rows, kTileRows), kTileRows), columns, depth};
}

double microseconds(const Kernels& kernels, const Problem& problem, const Blocking& blocking) {
  const double blocks = static_cast<double>(ceil_div(problem.k, blocking.depth));
  const bool stream = blocking.family == Blocking::Family::stream;
  return peak_cycles(kernels, problem) * (1 + 0.01 * blocks) * (stream ? 0.5 : 1) / 3000;
}

}  // namespace sateen::detail::cpu
