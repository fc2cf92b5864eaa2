#include "sateen/tensor.h"

#include "core/support.h"

namespace sateen {
namespace {

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::uint64_t step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = static_cast<std::int64_t>(step);
    step *= static_cast<std::uint64_t>(shape[axis]);
  }
  return strides;
}

}  // namespace

void Dims::refuse_rank() {
  throw ValueError(detail::concat("an array has more than ", kMaxRank,
                                  " axes; reshape it to merge leading axes"));
}

TensorView::TensorView(void* data, DType dtype, const Dims& shape, Device device)
    : TensorView(data, dtype, shape, contiguous_strides(shape), device) {}

TensorView::TensorView(const void* data, DType dtype, const Dims& shape, Device device)
    : TensorView(data, dtype, shape, contiguous_strides(shape), device) {}

TensorView::TensorView(void* data, DType dtype, const Dims& shape, const Dims& strides,
                       Device device)
    : data(data), dtype(dtype), shape(shape), strides(strides), device(device) {}

TensorView::TensorView(const void* data, DType dtype, const Dims& shape, const Dims& strides,
                       Device device)
    : TensorView(const_cast<void*>(data), dtype, shape, strides, device) {
  read_only = true;
}

std::string to_string(DType dtype) { return std::string(detail::element_type(dtype).name); }

std::string to_string(Device device) {
  return device.kind == Device::Kind::cpu ? "cpu" : detail::concat("cuda:", device.index);
}

std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) text += ", ";
    text += std::to_string(dims[axis]);
  }
  return text + "]";
}

}  // namespace sateen
