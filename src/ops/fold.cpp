#include "ops/fold.h"

#include <algorithm>
#include <utility>

namespace sateen::detail {
namespace {

constexpr int kNoAxis = -1;

/// The result's axes and every array's strides along them. An axis of size 1 is out of use.
class Axes {
 public:
  Axes(const Dims& shape, std::vector<Dims> strides)
      : sizes_(shape), strides_(std::move(strides)), columns_(shape.size() - 1) {
    while (merge_one_pair()) {
    }
    // Rows share b. Of several such axes the longest fills tiles best.
    for (int axis = 0; axis < sizes_.size(); ++axis) {
      const bool eligible = axis != columns_ && sizes_[axis] > 1 && strides_[1][axis] == 0;
      if (eligible && sizes_[axis] >= size(rows_)) rows_ = axis;
    }
  }

  [[nodiscard]] std::int64_t rows() const { return size(rows_); }
  [[nodiscard]] std::int64_t columns() const { return size(columns_); }
  [[nodiscard]] Dims batch() const { return along_batch(sizes_); }

  [[nodiscard]] Matrix matrix(std::size_t array, void* data, DType dtype) const {
    const Dims& strides = strides_[array];
    return {static_cast<std::byte*>(data), dtype, size(rows_) > 1 ? strides[rows_] : 0,
            size(columns_) > 1 ? strides[columns_] : 0, along_batch(strides)};
  }

 private:
  [[nodiscard]] std::int64_t size(int axis) const { return axis == kNoAxis ? 1 : sizes_[axis]; }

  [[nodiscard]] Dims along_batch(const Dims& values) const {
    Dims picked;
    for (int axis = 0; axis < sizes_.size(); ++axis) {
      if (axis != rows_ && axis != columns_ && sizes_[axis] > 1) picked.push_back(values[axis]);
    }
    return picked;
  }

  /// Two axes are one if, in every array, a step along `outer` is a whole run of `inner`. They need
  /// not be neighbours, so arrays that are permuted alike fold too.
  bool merge_one_pair() {
    for (int outer = 0; outer < columns_; ++outer) {
      for (int inner = 0; inner < columns_; ++inner) {
        if (outer == inner || sizes_[outer] == 1 || sizes_[inner] == 1) continue;
        const auto continues = [&](const Dims& s) { return s[outer] == s[inner] * sizes_[inner]; };
        if (std::ranges::all_of(strides_, continues)) {
          sizes_[inner] *= std::exchange(sizes_[outer], 1);
          return true;
        }
      }
    }
    return false;
  }

  Dims sizes_;
  /// a, b, out, then the operands.
  std::vector<Dims> strides_;
  int columns_;
  int rows_ = kNoAxis;
};

}  // namespace

Dims broadcast_strides(const TensorView& view, const Dims& shape) {
  Dims strides;
  for (int axis = view.rank() - shape.size(); axis < view.rank(); ++axis) {
    strides.push_back(axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis]);
  }
  return strides;
}

Problem fold(const Contraction& c, Lowered epilogue, const TensorView& out) {
  std::vector<Dims> strides;
  strides.reserve(3 + epilogue.operands.size());
  strides.push_back(c.a.strides);
  strides.push_back(c.b.strides);
  strides.push_back(broadcast_strides(out, c.shape));
  for (const TensorView* operand : epilogue.operands) {
    strides.push_back(broadcast_strides(*operand, c.shape));
  }
  const Axes axes(c.shape, std::move(strides));

  Problem problem;
  problem.device = c.device;
  problem.m = axes.rows();
  problem.n = axes.columns();
  problem.k = c.k;
  problem.batch = axes.batch();
  problem.packed = c.b.view == nullptr;

  problem.a = axes.matrix(0, c.a.data, c.dtype);
  problem.a.column_stride = c.k > 1 ? c.a.k_stride : 0;
  problem.b = axes.matrix(1, c.b.data, c.dtype);
  problem.b.row_stride = problem.packed ? c.b.strides.back() : problem.b.column_stride;
  problem.b.column_stride = c.k > 1 || problem.packed ? c.b.k_stride : 0;

  problem.outputs.push_back(axes.matrix(2, out.data, out.dtype));
  for (std::size_t i = 0; i < epilogue.operands.size(); ++i) {
    const TensorView& operand = *epilogue.operands[i];
    problem.operands.push_back(axes.matrix(3 + i, operand.data, operand.dtype));
  }
  problem.program = std::move(epilogue.program);
  problem.scalars = std::move(epilogue.scalars);
  return problem;
}

}  // namespace sateen::detail
