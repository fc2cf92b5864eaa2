// The order in which batch entries are visited, and where each one lies.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/runtime/strided.h"

namespace sateen::detail::cpu {

class Batch {
 public:
  /// Entries that differ only along the axes for which `is_shared(axis)` are consecutive.
  static Batch sharing(const ProblemBase& problem, auto is_shared) {
    Batch batch;
    for (const bool shares : {false, true}) {
      for (int axis = 0; axis < problem.batch.size(); ++axis) {
        if (is_shared(axis) != shares) continue;
        batch.append(problem, axis);
        if (shares) batch.shared_ *= problem.batch[axis];
      }
    }
    return batch;
  }

  /// Entries that share b are consecutive, so that they can be treated as more rows of a.
  static Batch sharing_b(const Product& problem) {
    return sharing(problem, [&](int axis) { return problem.b.batch_strides[axis] == 0; });
  }

  /// Runs of evenly spaced entries are long: the last axis stays innermost unless it is short.
  static Batch in_long_runs(const Product& problem) {
    constexpr std::int64_t kLongRun = 16;
    int inner = problem.batch.size() - 1;
    for (int axis = inner - 1; axis >= 0 && problem.batch[inner] < kLongRun; --axis) {
      if (problem.batch[axis] > problem.batch[inner]) inner = axis;
    }
    Batch batch;
    for (int axis = 0; axis < problem.batch.size(); ++axis) {
      if (axis != inner) batch.append(problem, axis);
    }
    if (inner >= 0) batch.append(problem, inner);
    return batch;
  }

  /// The problem's batch axes, outermost first.
  [[nodiscard]] const Dims& axes() const { return axes_; }
  /// Entries come in this many groups, each of `shared()` that have one b, or one k and v.
  [[nodiscard]] std::int64_t groups() const { return sizes_.product() / shared_; }
  [[nodiscard]] std::int64_t shared() const { return shared_; }
  /// The size of the innermost axis.
  [[nodiscard]] std::int64_t run() const { return sizes_.empty() ? 1 : sizes_.back(); }

  /// Elements from one entry to the next within a run.
  [[nodiscard]] std::int64_t step(const Matrix& matrix) const {
    return axes_.empty() ? 0 : matrix.batch_strides[static_cast<int>(axes_.back())];
  }

  [[nodiscard]] std::int64_t offset(const Matrix& matrix, std::int64_t entry) const {
    std::int64_t offset = 0;
    for (int i = axes_.size() - 1; i >= 0; entry /= sizes_[i--]) {
      offset += entry % sizes_[i] * matrix.batch_strides[static_cast<int>(axes_[i])];
    }
    return offset;
  }

  [[nodiscard]] Strided at(const Matrix& matrix, std::int64_t entry) const {
    return {matrix.data + offset(matrix, entry) * size_of(matrix.dtype), matrix.dtype,
            matrix.row_stride, matrix.column_stride};
  }

 private:
  void append(const ProblemBase& problem, int axis) {
    axes_.push_back(axis);
    sizes_.push_back(problem.batch[axis]);
  }

  Dims axes_;
  Dims sizes_;
  std::int64_t shared_ = 1;
};

}  // namespace sateen::detail::cpu
