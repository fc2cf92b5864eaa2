#include "ops/checks.h"

#include <cmath>

#include "core/support.h"
#include "ops/overlap.h"

namespace sateen::detail {

void check_view(std::string_view operation, std::string_view name, const TensorView& view) {
  if (view.strides.size() != view.rank()) {
    refuse(operation, name, " has shape ", view.shape, " and strides ", view.strides,
           "; it needs one stride for each axis");
  }
  double elements = 1;
  double extent = 0;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const auto size = static_cast<double>(view.shape[axis]);
    if (size < 0) refuse(operation, name, " has shape ", view.shape, "; no size may be negative");
    elements *= size;
    extent += (size - 1) * std::abs(static_cast<double>(view.strides[axis]));
  }
  if (elements == 0) return;
  if (elements > kMaxArrayExtent || extent > kMaxArrayExtent) {
    refuse(operation, name, " has shape ", view.shape, " and strides ", view.strides,
           ", which no memory can hold");
  }
  if (view.data == nullptr) refuse(operation, name, " is not empty, but its address is null");
  if (reinterpret_cast<std::uintptr_t>(view.data) % size_of(view.dtype) != 0) {
    refuse(operation, "the address of ", name, " is not a multiple of its element size, ",
           size_of(view.dtype), " bytes; pass an aligned copy");
  }
}

void check_floating(std::string_view operation, std::string_view name, const TensorView& view) {
  if (!element_type(view.dtype).is_floating()) {
    refuse<TypeError>(operation, name, " is ", view.dtype,
                      "; convert it to float32, float16 or bfloat16");
  }
  check_view(operation, name, view);
}

void check_floating_or_boolean(std::string_view operation, std::string_view name,
                               const TensorView& view) {
  if (view.dtype != DType::boolean && !element_type(view.dtype).is_floating()) {
    refuse<TypeError>(operation, name, " is ", view.dtype,
                      "; convert it to bool, float32, float16 or bfloat16");
  }
  check_view(operation, name, view);
}

void check_has_last_axis(std::string_view operation, std::string_view name,
                         const TensorView& view) {
  check_floating(operation, name, view);
  if (view.rank() == 0) refuse(operation, name, " has shape []; it must have at least one axis");
}

void check_result_shape(std::string_view operation, std::string_view name, const Dims& shape,
                        const Dims& result) {
  if (shape != result) {
    refuse(operation, name, " has shape ", shape, "; it must have the result's, ", result);
  }
}

void check_writable(std::string_view operation, std::string_view name, const TensorView& view) {
  if (view.read_only) refuse(operation, name, " is read-only; pass a writable array");
  if (overlaps_itself(view)) {
    refuse(operation, name, " has shape ", view.shape, " and strides ", view.strides,
           ", so its elements overlap each other; pass an array that is not broadcast");
  }
}

void check_expansion(std::string_view operation, const TensorView& out, const Dims& shape,
                     DType dtype, Device device) {
  check_view(operation, "out", out);
  check_same_device(operation, "out", out.device, "the tensor", device);
  if (out.dtype != dtype) {
    refuse<TypeError>(operation, "out is ", out.dtype, "; pass an array of ", dtype);
  }
  check_result_shape(operation, "out", out.shape, shape);
  check_writable(operation, "out", out);
}

void check_bias(std::string_view operation, const TensorView& bias, const Dims& weight,
                std::int64_t features) {
  check_floating(operation, "bias", bias);
  if (bias.shape != Dims{features}) {
    refuse(operation, "bias has shape ", bias.shape, " and weight ", weight,
           "; bias must have shape ", Dims{features}, ", so add anything else in the epilogue");
  }
}

void check_same_device(std::string_view operation, std::string_view name, Device device,
                       std::string_view first_name, Device first_device) {
  if (device != first_device) {
    refuse(operation, first_name, " is on ", first_device, " and ", name, " on ", device,
           "; move all arrays to one device");
  }
}

void check_same_type(std::string_view operation, std::string_view name, DType dtype,
                     std::string_view first_name, DType first_dtype) {
  if (dtype != first_dtype) {
    refuse<TypeError>(operation, first_name, " is ", first_dtype, " and ", name, " ", dtype,
                      "; convert one so that they have the same type");
  }
}

}  // namespace sateen::detail
