#include "cpu/conv/flat.h"

#include <utility>

namespace sateen::detail::cpu {
namespace {

/// Makes a batch axis part of the rows, if it continues them in every matrix.
bool absorb(Product& p, int axis) {
  if (p.batch[axis] == 1) return true;
  const auto all = {&p.operands, &p.indices, &p.outputs};
  for (const std::vector<Matrix>* matrices : all) {
    for (const Matrix& matrix : *matrices) {
      if (p.m > 1 && matrix.batch_strides[axis] != p.m * matrix.row_stride) return false;
    }
  }
  for (std::vector<Matrix>* matrices : all) {
    for (Matrix& matrix : *matrices) {
      if (p.m == 1) matrix.row_stride = matrix.batch_strides[axis];
      matrix.batch_strides[axis] = 0;
    }
  }
  p.m *= std::exchange(p.batch[axis], 1);
  return true;
}

}  // namespace

Product flatten(const Product& convolution) {
  Product p = convolution;
  p.conv.reset();
  p.a = {nullptr, p.a.dtype, 0, 1, {0, 0, 0}};
  p.b = {nullptr, p.packed ? DType::float32 : p.b.dtype, p.k, 1, {0, 1, 0}};
  if (absorb(p, Convolution::kHeight)) {
    absorb(p, Convolution::kImages);
  }
  return p;
}

}  // namespace sateen::detail::cpu
