// Shares a blocking out as tasks.
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"
#include "cpu/batch.h"
#include "cpu/blocking.h"
#include "cpu/cut.h"
#include "cpu/kernels.h"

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
    if (shares_a) return {0, task % grid[kColumns].parts(), task / grid[kColumns].parts()};
    const std::int64_t outer = task / grid[kRows].parts();
    return {outer / grid[kColumns].parts(), outer % grid[kColumns].parts(),
            task % grid[kRows].parts()};
  }

  [[nodiscard]] Grid<Range> ranges(std::int64_t task) const {
    const auto [group, column, row] = position(task);
    return {grid[kGroups].range(group), grid[kColumns].range(column), grid[kRows].range(row)};
  }
};

/// With a reduction, only the result's `threads` depends on `max_threads`.
Partition partition(const Kernels& kernels, const Problem& problem, const Blocking& blocking,
                    int max_threads);

}  // namespace sateen::detail::cpu
