// The partial results of a call's reductions. No two tasks add to the same one, and they are
// combined in the order of the tasks, so the bits do not depend on which thread ran what. They are
// float64: a sum of any length has only the rounding errors of one tile.
#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.h"
#include "cpu/runtime/partition.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

class Reductions {
 public:
  /// One output's partial results: some copies of it, each without gaps.
  struct Partials {
    Partials(const ProblemBase& problem, int output, const Batch& batch, const Grid<Cut>& grid);

    int output;
    Reduction kind;
    /// The strides of a copy.
    Matrix layout;
    std::int64_t size = 1;
    std::int64_t copies = 1;
    /// Copies from one task to the next along each axis; zero if they hold different elements.
    Grid<std::int64_t> copy_strides = {};
    double* data = nullptr;

    /// The copy that the task at a position adds to.
    [[nodiscard]] double* copy(const Grid<std::int64_t>& position) const {
      std::int64_t index = 0;
      for (const GridAxis axis : {kGroups, kColumns, kRows}) {
        index += position[axis] * copy_strides[axis];
      }
      return data + index * size;
    }
  };

  static bool any(const Program& program);
  /// How many values the grid's tasks need.
  static std::int64_t partials(const ProblemBase& problem, const Batch& batch,
                               const Grid<Cut>& grid);

  Reductions(const ProblemBase& problem, const Partition& parts, Arena& arena);

  /// Precedes the tasks.
  void start() const;
  [[nodiscard]] const std::vector<Partials>& all() const { return all_; }
  /// Follows the tasks, and writes the outputs.
  void finish(const Kernels& kernels) const;

 private:
  void write(const Kernels& kernels, const Partials& partials) const;

  const ProblemBase& problem_;
  const Batch& batch_;
  std::vector<Partials> all_;
};

}  // namespace sateen::detail::cpu
