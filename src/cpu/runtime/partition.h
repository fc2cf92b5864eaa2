// Shares a blocking out as tasks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

#include "core/problem.h"
#include "cpu/product/blocking.h"
#include "cpu/runtime/batch.h"
#include "cpu/runtime/cut.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// One value for each axis of the grid of tasks, outermost first.
template <class T>
using Grid = std::array<T, 3>;
enum GridAxis : std::uint8_t { kGroups, kColumns, kRows };

struct Partition {
  int threads;
  Batch batch;
  /// The rows of all the entries that share a b, one entry after another.
  Cut rows;
  Cut columns;
  Cut depth;
  /// A task is all of k for some groups of entries, some parts of the columns and some parts of the
  /// rows. It has one part of each unless a reduction would need too many partial results.
  Grid<Cut> grid;
  /// Whether consecutive tasks use the same blocks of a, and not of b.
  bool shares_a = false;

  [[nodiscard]] std::int64_t tasks() const {
    return grid[kGroups].parts() * grid[kColumns].parts() * grid[kRows].parts();
  }

  [[nodiscard]] Grid<std::int64_t> position(std::int64_t task) const {
    if (shares_a) {
      const std::int64_t outer = task / grid[kColumns].parts();
      return {outer / grid[kRows].parts(), task % grid[kColumns].parts(),
              outer % grid[kRows].parts()};
    }
    const std::int64_t outer = task / grid[kRows].parts();
    return {outer / grid[kColumns].parts(), outer % grid[kColumns].parts(),
            task % grid[kRows].parts()};
  }

  [[nodiscard]] Grid<Range> ranges(std::int64_t task) const {
    const auto [group, column, row] = position(task);
    return {grid[kGroups].range(group), grid[kColumns].range(column), grid[kRows].range(row)};
  }
};

/// How finely the work is worth dividing.
struct Demand {
  Demand(double cycles, int max_threads)
      // Waking a thread and waiting for it takes about 2 us, and starting a task a tenth of that.
      : threads(static_cast<int>(std::clamp<double>(cycles / 15'000, 1, max_threads))),
        // The others wait while one thread runs the last task: with 64 each, for 1% of the time.
        tasks_per_thread(static_cast<int>(std::clamp<double>(cycles / threads / 30'000, 2, 64))) {}

  [[nodiscard]] std::int64_t tasks(int most_per_thread = 64) const {
    return threads == 1 ? 1 : threads * std::min(tasks_per_thread, most_per_thread);
  }

  int threads;
  int tasks_per_thread;
};

/// Has `cut` divide the work, and bounds its threads and partial results. With a reduction, only
/// the result's `threads` depends on `max_threads`.
Partition share_out(const Product& problem, double cycles, int max_threads,
                    const std::function<Partition(const Demand&)>& cut);

Partition partition(const Kernels& kernels, const Product& problem, const Blocking& blocking,
                    int max_threads);

}  // namespace sateen::detail::cpu
