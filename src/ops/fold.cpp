#include "ops/fold.h"

#include <algorithm>
#include <utility>

#include "ops/sparse_array.h"

namespace sateen::detail {
namespace {

constexpr int kNoAxis = -1;

/// The result's axes and every array's strides along them. An axis of size 1 is out of use.
class Axes {
 public:
  /// With `fixed_columns`, the last axis alone is the columns.
  Axes(const Dims& shape, std::vector<Dims> strides, bool fixed_columns)
      : sizes_(shape), strides_(std::move(strides)), columns_(shape.size() - 1) {
    while (merge_one_pair(fixed_columns ? columns_ : sizes_.size())) {
    }
    // Columns share a, and rows share b.
    if (!fixed_columns && size(columns_) == 1) columns_ = longest_sharing(strides_[0]);
    rows_ = longest_sharing(strides_[1]);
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

  /// Of the free axes along which an array does not vary, the one that fills tiles best.
  [[nodiscard]] int longest_sharing(const Dims& strides) const {
    int best = kNoAxis;
    for (int axis = 0; axis < sizes_.size(); ++axis) {
      const bool eligible = axis != columns_ && sizes_[axis] > 1 && strides[axis] == 0;
      if (eligible && sizes_[axis] >= size(best)) best = axis;
    }
    return best;
  }

  [[nodiscard]] Dims along_batch(const Dims& values) const {
    Dims picked;
    for (int axis = 0; axis < sizes_.size(); ++axis) {
      if (axis != rows_ && axis != columns_ && sizes_[axis] > 1) picked.push_back(values[axis]);
    }
    return picked;
  }

  /// Two axes are one if, in every array, a step along `outer` is a whole run of `inner`. They need
  /// not be neighbours, so arrays that are permuted alike fold too.
  bool merge_one_pair(int inner_axes) {
    for (int outer = 0; outer < columns_; ++outer) {
      for (int inner = 0; inner < inner_axes; ++inner) {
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
  /// a, b, then the others.
  std::vector<Dims> strides_;
  int columns_;
  int rows_ = kNoAxis;
};

}  // namespace

const TensorView& view_of(const Outputs& outputs, std::size_t i) {
  const SparseTensor* sparse = outputs.sparse(i);
  return sparse != nullptr ? SparseArray::of(*sparse).view : *outputs.view(i);
}

Dims broadcast_strides(const TensorView& view, const Dims& shape) {
  Dims strides;
  for (int axis = view.rank() - shape.size(); axis < view.rank(); ++axis) {
    strides.push_back(axis < 0 || view.shape[axis] == 1 ? 0 : view.strides[axis]);
  }
  return strides;
}

Dims output_strides(const TensorView& view, const Lowered::Output& output, const Dims& shape) {
  if (view.rank() == shape.size()) return broadcast_strides(view, shape);
  Dims strides;
  for (int axis = 0, own = 0; axis < shape.size(); ++axis) {
    strides.push_back(output.reduced[axis] || shape[axis] == 1 ? 0 : view.strides[own]);
    if (!output.reduced[axis]) ++own;
  }
  return strides;
}

Problem fold(const Contraction& c, Lowered epilogue, const Outputs& outputs) {
  const Dims& shape = epilogue.shape;
  std::vector<Dims> strides;
  strides.reserve(2 + outputs.size() + epilogue.operands.size() + epilogue.indices.size());
  strides.push_back(c.a.strides);
  strides.push_back(c.b.strides);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    strides.push_back(output_strides(view_of(outputs, i), epilogue.outputs[i], shape));
  }
  for (const auto& operand : epilogue.operands) {
    strides.push_back(broadcast_strides(*operand.view, shape));
  }
  for (const int axis : epilogue.indices) {
    strides.emplace_back(broadcast_strides({}, shape))[axis] = 1;
  }
  const bool fixed_weight = c.b.packed || c.b.sparse != nullptr || epilogue.parts > 1;
  const bool fixed_columns =
      fixed_weight || std::ranges::any_of(epilogue.outputs, &Lowered::Output::sparse);
  const Axes axes(shape, std::move(strides), fixed_columns);

  Problem problem;
  problem.device = c.device;
  problem.m = axes.rows();
  problem.n = axes.columns();
  problem.k = c.k;
  problem.batch = axes.batch();
  problem.packed = c.b.packed;
  problem.parts = epilogue.parts;
  problem.tf32 = allows_tf32(c);

  std::size_t array = 0;
  problem.a = axes.matrix(array++, c.a.data, c.dtype);
  problem.a.column_stride = c.k > 1 ? c.a.k_stride : 0;
  problem.b = axes.matrix(array++, c.b.data, c.dtype);
  problem.b.row_stride = fixed_weight ? c.b.strides.back() : problem.b.column_stride;
  problem.b.column_stride = c.k > 1 || problem.packed ? c.b.k_stride : 0;
  if (c.a.sparse != nullptr) problem.a.sparse = *c.a.sparse;
  if (c.b.sparse != nullptr) problem.b.sparse = *c.b.sparse;

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const TensorView& out = view_of(outputs, i);
    Matrix& matrix = problem.outputs.emplace_back(axes.matrix(array++, out.data, out.dtype));
    if (const SparseTensor* tensor = outputs.sparse(i)) {
      matrix.sparse = SparseArray::of(*tensor).matrix.form;
    }
  }
  for (const auto& [view, part] : epilogue.operands) {
    Matrix& matrix = problem.operands.emplace_back(axes.matrix(array++, view->data, view->dtype));
    if (part > 0) matrix.data += part * problem.n * view->strides.back() * size_of(view->dtype);
  }
  for (std::size_t i = 0; i < epilogue.indices.size(); ++i) {
    problem.indices.push_back(axes.matrix(array++, nullptr, DType::float32));
  }
  problem.program = std::move(epilogue.program);
  problem.scalars = std::move(epilogue.scalars);
  return problem;
}

void refold(Problem& problem) {
  const auto in_all_axes = [](Dims values, std::int64_t rows, std::int64_t columns) {
    values.push_back(rows);
    values.push_back(columns);
    return values;
  };
  const Matrix a = problem.a;
  const Matrix b = problem.b;
  std::vector<Matrix*> matrices = {&problem.a, &problem.b};
  std::vector<Dims> strides = {in_all_axes(a.batch_strides, a.row_stride, 0),
                               in_all_axes(b.batch_strides, 0, b.row_stride)};
  for (auto* others : {&problem.outputs, &problem.operands, &problem.indices}) {
    for (Matrix& matrix : *others) {
      matrices.push_back(&matrix);
      strides.push_back(in_all_axes(matrix.batch_strides, matrix.row_stride, matrix.column_stride));
    }
  }
  const Axes axes(in_all_axes(problem.batch, problem.m, problem.n), std::move(strides), true);
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    *matrices[i] = axes.matrix(i, matrices[i]->data, matrices[i]->dtype);
  }
  problem.a.column_stride = a.column_stride;
  problem.b.row_stride = b.row_stride;
  problem.b.column_stride = b.column_stride;
  problem.m = axes.rows();
  problem.batch = axes.batch();
}

}  // namespace sateen::detail
