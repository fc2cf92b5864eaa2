#include "cpu/blocking.h"

#include "core/support.h"
#include "cpu/memory.h"
#include "cpu/weights.h"

namespace sateen::detail::cpu {
namespace {

using Family = Blocking::Family;

/// Blocks of k start on a cache line of a, and on a whole vector.
constexpr std::int64_t kDepthUnit = kCacheLine / sizeof(float);
/// Beyond this many rows no processor waits for b, so streaming it gains nothing.
constexpr std::int64_t kFewRows = 64;
/// The smallest L1 data cache in use.
constexpr std::int64_t kL1Floats = (32 << 10) / sizeof(float);

/// Floats in a block of b: half of L2, which leaves the rest to a, the sums and the operands.
std::int64_t block_floats() { return l2_bytes() / 2 / size_of(DType::float32); }

/// The estimated cycles on one core. The figures are Zen 5's, and only their proportions matter.
double cycles(const Kernels& kernels, const Problem& problem, const Blocking& blocking) {
  const auto real = [](std::int64_t count) { return static_cast<double>(count); };
  const double m = real(problem.m);
  const double strips = real(ceil_div(problem.m, kTileRows));
  const double k_blocks = real(std::max<std::int64_t>(1, ceil_div(problem.k, blocking.depth)));
  const double b_vectors = real(ceil_div(problem.n, kernels.lanes)) * real(problem.k);
  const double a_vectors = m * real(problem.k) / kernels.lanes;

  double work = m * b_vectors / 2;  // Two multiply-adds a cycle.
  // Each panel's loop fills and drains once for each block of k.
  work += 100 * strips * real(ceil_div(problem.n, kernels.panel_columns)) * k_blocks;
  // a is fetched, and perhaps widened, once for each block of columns.
  if (problem.m > kFewRows) work += a_vectors * real(ceil_div(problem.n, blocking.columns));
  if (blocking.copies_b(problem)) {
    work += b_vectors * (blocking.depth * blocking.columns <= kL1Floats ? 3 : 5);
    // A transposition widens four elements at a time.
    if (!problem.packed && problem.b.dtype != DType::float32) work += b_vectors * 2;
  } else if (problem.b.dtype != DType::float32) {
    work += strips * b_vectors / 2;
  }

  // One core reads 10 bytes a cycle from memory, behind its arithmetic.
  const double memory = b_vectors * kernels.lanes * size_of(problem.b.dtype) / 10;
  if (blocking.family == Family::stream && !problem.packed) {
    // Inner products add up their lanes, and only the first strip works while b arrives.
    work += 4 * m * real(problem.n) * k_blocks + memory * (1 - 1 / strips);
  }
  return real(problem.batch.product()) * (std::max(work, memory) + std::min(work, memory) / 4);
}

}  // namespace

std::string Blocking::config() const {
  return concat(family == Family::blocked ? "cpu-blocked" : "cpu-stream", ":k", depth, "-n",
                columns);
}

bool Blocking::copies_b(const Problem& problem) const {
  return problem.k > 0 && family == Family::blocked &&
         !(problem.packed && problem.b.dtype == DType::float32);
}

Cut::Cut(std::int64_t length, std::int64_t limit, std::int64_t unit)
    : length_(length), unit_(unit) {
  const std::int64_t units = ceil_div(length, unit);
  parts_ = std::max<std::int64_t>(1, ceil_div(units, std::max<std::int64_t>(1, limit / unit)));
  units_ = units / parts_;
  longer_parts_ = units % parts_;
}

std::vector<Blocking> blockings(const Kernels& kernels, const Problem& problem) {
  const std::int64_t width = kernels.panel_columns;
  std::vector<Blocking> result;
  const auto add = [&](Family family, std::int64_t max_depth, std::int64_t floats) {
    const std::int64_t longest = Cut(problem.k, max_depth, kDepthUnit).size(0);
    const std::int64_t depth = std::max(round_up(longest, kDepthUnit), kDepthUnit);
    const std::int64_t columns =
        std::clamp(floats / depth / width * width, width, round_up(problem.n, width));
    const Blocking blocking{family, depth, columns};
    if (std::find(result.begin(), result.end(), blocking) == result.end()) {
      result.push_back(blocking);
    }
  };
  // Deep blocks revisit the sums less often, and wide ones a.
  for (const std::int64_t max_depth : {1024, 512, 256}) {
    add(Family::blocked, max_depth, block_floats());
  }
  if (problem.m <= kFewRows) {
    // A copy that few rows will use is best left in L1.
    if (!problem.packed) add(Family::blocked, kL1Floats / width, 0);
    if (can_read_in_place(problem)) {
      // One panel wide, and as deep as L2 can hold: the panel for a second strip, else just a.
      const std::int64_t held = problem.m > kTileRows ? width : kTileRows;
      add(Family::stream, block_floats() / held, 0);
    }
  }
  return result;
}

Partition partition(const Kernels& kernels, const Problem& problem, const Blocking& blocking,
                    int max_threads) {
  // Waking a thread and waiting for it takes about 2 us, and starting a task a tenth of that.
  constexpr double kCyclesPerThread = 15'000;
  constexpr double kCyclesPerTask = 30'000;
  const double total = cycles(kernels, problem, blocking);
  const auto threads =
      static_cast<int>(std::clamp<double>(total / kCyclesPerThread, 1, max_threads));
  // The others wait while one thread runs the last task: with 64 each, for 1% of the time.
  const auto tasks_per_thread =
      static_cast<std::int64_t>(std::clamp<double>(total / threads / kCyclesPerTask, 2, 64));
  const auto parts_for = [&](std::int64_t per_thread) {
    return threads == 1 ? 1 : ceil_div(threads * per_thread, problem.batch.product());
  };

  const Cut depth(problem.k, blocking.depth, kDepthUnit);
  // With one block of k, consecutive tasks share their block of b. With several, each task fetches
  // or copies its own, and needs the rows to pay for that.
  std::int64_t min_rows = 4 * kTileRows;
  if (depth.parts() > 1) min_rows = blocking.copies_b(problem) ? 384 : 96;
  if (blocking.family == Family::stream) min_rows = kFewRows;
  const std::int64_t max_row_parts = std::max<std::int64_t>(1, problem.m / min_rows);

  // Blocks are narrowed if the rows give too few tasks, and so that threads divide the larger of
  // a and b between them and each read only the smaller whole.
  std::int64_t column_parts =
      ceil_div(parts_for(std::min<std::int64_t>(tasks_per_thread, 8)), max_row_parts);
  if (problem.n > problem.m) column_parts = std::max(column_parts, parts_for(1));
  const std::int64_t share = round_up(ceil_div(problem.n, column_parts), kernels.panel_columns);
  const Cut columns(problem.n, std::min(blocking.columns, share), kernels.panel_columns);

  const std::int64_t row_parts = ceil_div(parts_for(tasks_per_thread), columns.parts());
  std::int64_t rows = ceil_div(problem.m, std::min(row_parts, max_row_parts));
  // The partial sums take no more room than a block of b.
  if (depth.parts() > 1) rows = std::min(rows, block_floats() / blocking.columns);
  return {threads, Cut(problem.m, round_up(rows, kTileRows), kTileRows), columns, depth};
}

double microseconds(const Kernels& kernels, const Problem& problem, const Blocking& blocking) {
  return cycles(kernels, problem, blocking) / 3500;
}

}  // namespace sateen::detail::cpu
