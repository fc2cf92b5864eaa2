#include "cpu/conv/flat.h"

namespace sateen::detail::cpu {
namespace {

/// Makes a batch axis part of the rows or the columns, if it continues them in every matrix.
bool absorb(Problem& p, int axis, std::int64_t& size, std::int64_t Matrix::*stride) {
  if (p.batch[axis] == 1) return true;
  const auto all = {&p.operands, &p.indices, &p.outputs};
  for (const std::vector<Matrix>* matrices : all) {
    for (const Matrix& matrix : *matrices) {
      if (size > 1 && matrix.batch_strides[axis] != size * matrix.*stride) return false;
    }
  }
  for (std::vector<Matrix>* matrices : all) {
    for (Matrix& matrix : *matrices) {
      if (size == 1) matrix.*stride = matrix.batch_strides[axis];
      matrix.batch_strides[axis] = 0;
    }
  }
  size *= std::exchange(p.batch[axis], 1);
  return true;
}

}  // namespace

Problem flatten(const Problem& convolution) {
  Problem p = convolution;
  p.conv.reset();
  p.a = {nullptr, p.a.dtype, 0, 1, {0, 0, 0}};
  p.b = {nullptr, p.packed ? DType::float32 : p.b.dtype, p.k, 1, {0, 1, 0}};
  if (absorb(p, Convolution::kHeight, p.m, &Matrix::row_stride)) {
    absorb(p, Convolution::kImages, p.m, &Matrix::row_stride);
  }
  return p;
}

}  // namespace sateen::detail::cpu
