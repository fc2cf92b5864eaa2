// Folds any number of axes into rows, columns and as few batch axes as the strides allow.
#pragma once

#include <vector>

#include "ops/call.h"

namespace sateen::detail {

/// The result's axes and every array's strides along them. An axis of size 1 is out of use.
///
/// The columns share the first array, as they share a in a product. The rows share those that
/// follow it, as they share b.
class Axes {
 public:
  static constexpr int kNoAxis = -1;

  struct Rules {
    /// The last axis alone is the columns.
    bool fixed_columns = true;
    /// How many arrays the rows share.
    int shared_by_rows = 1;
    /// If set, this axis alone is the rows.
    int fixed_rows = kNoAxis;
  };

  Axes(const Dims& shape, std::vector<Dims> strides, Rules rules);

  [[nodiscard]] std::int64_t rows() const { return size(rows_); }
  [[nodiscard]] std::int64_t columns() const { return size(columns_); }
  [[nodiscard]] Dims batch() const { return along_batch(sizes_); }

  [[nodiscard]] Matrix matrix(std::size_t array, void* data, DType dtype, int value) const;
  [[nodiscard]] Matrix matrix(std::size_t array, const TensorView& view, int value) const {
    return matrix(array, view.data, view.dtype, value);
  }

  /// Sets the problem's sizes and epilogue. The call's strides follow those of `inputs` arrays.
  void finish(ProblemBase& problem, Call& call, std::size_t inputs) const;

 private:
  [[nodiscard]] std::int64_t size(int axis) const { return axis == kNoAxis ? 1 : sizes_[axis]; }
  [[nodiscard]] int longest_sharing(int first_array, int arrays) const;
  [[nodiscard]] Dims along_batch(const Dims& values) const;
  bool merge_one_pair(int inner_axes);

  Dims sizes_;
  std::vector<Dims> strides_;
  int columns_;
  int rows_;
};

}  // namespace sateen::detail
