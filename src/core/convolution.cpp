#include "core/convolution.h"

#include "core/problem.h"

namespace sateen::detail {

Product across_groups(Product problem) {
  constexpr int kAxis = Convolution::kGroups;
  std::swap(problem.n, problem.batch[kAxis]);
  std::swap(problem.b.row_stride, problem.b.batch_strides[kAxis]);
  problem.a.column_stride = std::exchange(problem.a.batch_strides[kAxis], 0);
  for (auto* matrices : {&problem.operands, &problem.indices, &problem.outputs}) {
    for (Matrix& matrix : *matrices) std::swap(matrix.column_stride, matrix.batch_strides[kAxis]);
  }
  return problem;
}

FilterView filter_view(const Product& p) {
  const Convolution& conv = *p.conv;
  return {reinterpret_cast<std::intptr_t>(p.b.data),
          p.batch[Convolution::kGroups],
          p.b.batch_strides[Convolution::kGroups],
          p.n,
          p.b.row_stride,
          conv.channels,
          p.b.column_stride,
          conv.height.taps,
          conv.height.tap_stride,
          conv.width.taps,
          conv.width.tap_stride,
          conv.height.input_dilation,
          conv.width.input_dilation};
}

}  // namespace sateen::detail
