#include "ops/contraction.h"

#include <algorithm>

#include "ops/fold.h"
#include "sateen/runtime.h"

namespace sateen::detail {

bool allows_tf32(DType dtype, Device device) {
  return dtype == DType::float32 && device.kind == Device::Kind::cuda &&
         float32_precision() == Float32Precision::tf32;
}

Draft draft_contraction(const Contraction& c, Call call) {
  if (call.empty()) return call.empty_draft();
  const Lowered& epilogue = call.epilogue();
  std::vector<Dims> strides = {c.a.strides, c.b.strides};
  call.append_strides(strides);
  const bool fixed_weight =
      c.b.packed || c.b.sparse != nullptr || c.b.quantized != nullptr || epilogue.parts > 1;
  const bool fixed_columns =
      fixed_weight || std::ranges::any_of(epilogue.outputs, &Lowered::Output::sparse);
  const Axes axes(epilogue.shape, std::move(strides), {.fixed_columns = fixed_columns});

  Product problem;
  axes.finish(problem, call, 2);
  problem.k = c.k;
  problem.packed = c.b.packed;
  problem.tf32 = allows_tf32(c.dtype, call.device());
  problem.a = axes.matrix(0, c.a.data, c.dtype, c.a.value);
  problem.a.column_stride = c.k > 1 ? c.a.k_stride : 0;
  problem.b = axes.matrix(1, c.b.data, c.dtype, c.b.value);
  problem.b.row_stride = fixed_weight ? c.b.strides.back() : problem.b.column_stride;
  problem.b.column_stride = c.k > 1 || problem.packed ? c.b.k_stride : 0;
  if (c.a.sparse != nullptr) problem.a.sparse = *c.a.sparse;
  if (c.b.sparse != nullptr) problem.b.sparse = *c.b.sparse;
  if (c.b.quantized != nullptr && c.k > 0) problem.quantized = *c.b.quantized;
  return call.draft(std::move(problem));
}

void refold(Product& problem) {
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
  const Axes axes(in_all_axes(problem.batch, problem.m, problem.n), std::move(strides), {});
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    *matrices[i] = axes.matrix(i, matrices[i]->data, matrices[i]->dtype, matrices[i]->value);
  }
  problem.a.column_stride = a.column_stride;
  problem.b.row_stride = b.row_stride;
  problem.b.column_stride = b.column_stride;
  problem.m = axes.rows();
  problem.batch = axes.batch();
}

}  // namespace sateen::detail
