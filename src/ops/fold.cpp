#include "ops/fold.h"

#include <algorithm>
#include <utility>

namespace sateen::detail {

Axes::Axes(const Dims& shape, std::vector<Dims> strides, Rules rules)
    : sizes_(shape),
      strides_(std::move(strides)),
      columns_(shape.size() - 1),
      rows_(rules.fixed_rows) {
  while (merge_one_pair(rules.fixed_columns ? columns_ : sizes_.size())) {
  }
  if (!rules.fixed_columns && size(columns_) == 1) columns_ = longest_sharing(0, 1);
  if (rows_ == kNoAxis) rows_ = longest_sharing(1, rules.shared_by_rows);
}

Matrix Axes::matrix(std::size_t array, void* data, DType dtype, int value) const {
  const Dims& strides = strides_[array];
  return {.data = static_cast<std::byte*>(data),
          .dtype = dtype,
          .row_stride = size(rows_) > 1 ? strides[rows_] : 0,
          .column_stride = size(columns_) > 1 ? strides[columns_] : 0,
          .batch_strides = along_batch(strides),
          .value = value};
}

void Axes::finish(ProblemBase& problem, Call& call, std::size_t inputs) const {
  problem.m = rows();
  problem.n = columns();
  problem.batch = batch();
  call.finish(problem, [&](std::size_t array) {
    return matrix(inputs + array, nullptr, DType::float32, Matrix::kConstant);
  });
}

/// Of the free axes along which some arrays do not vary, the one that fills tiles best.
int Axes::longest_sharing(int first_array, int arrays) const {
  int best = kNoAxis;
  for (int axis = 0; axis < sizes_.size(); ++axis) {
    const auto first = strides_.begin() + first_array;
    const bool eligible =
        axis != columns_ && sizes_[axis] > 1 &&
        std::all_of(first, first + arrays, [axis](const Dims& s) { return s[axis] == 0; });
    if (eligible && sizes_[axis] >= size(best)) best = axis;
  }
  return best;
}

Dims Axes::along_batch(const Dims& values) const {
  Dims picked;
  for (int axis = 0; axis < sizes_.size(); ++axis) {
    if (axis != rows_ && axis != columns_ && sizes_[axis] > 1) picked.push_back(values[axis]);
  }
  return picked;
}

/// Two axes are one if, in every array, a step along `outer` is a whole run of `inner`. They need
/// not be neighbours, so arrays that are permuted alike fold too.
bool Axes::merge_one_pair(int inner_axes) {
  for (int outer = 0; outer < columns_; ++outer) {
    for (int inner = 0; inner < inner_axes; ++inner) {
      if (outer == inner || sizes_[outer] == 1 || sizes_[inner] == 1) continue;
      if (outer == rows_ || inner == rows_) continue;
      const auto continues = [&](const Dims& s) { return s[outer] == s[inner] * sizes_[inner]; };
      if (std::ranges::all_of(strides_, continues)) {
        sizes_[inner] *= std::exchange(sizes_[outer], 1);
        return true;
      }
    }
  }
  return false;
}

}  // namespace sateen::detail
