// Argument checks that all operations share.
#pragma once

#include <string_view>

#include "core/support.h"
#include "sateen/tensor.h"

namespace sateen::detail {

/// Throws "operation: parts...".
template <class Error = ValueError, class... Parts>
[[noreturn]] void refuse(std::string_view operation, const Parts&... parts) {
  throw Error(concat(operation, ": ", parts...));
}

/// The view describes memory that can exist: its sizes, strides and address make sense.
void check_view(std::string_view operation, std::string_view name, const TensorView& view);

/// check_view, and the type is float32, float16 or bfloat16.
void check_floating(std::string_view operation, std::string_view name, const TensorView& view);

/// The same, or boolean.
void check_floating_or_boolean(std::string_view operation, std::string_view name,
                               const TensorView& view);

/// check_floating, and there is a last axis to work along.
void check_has_last_axis(std::string_view operation, std::string_view name, const TensorView& view);

void check_result_shape(std::string_view operation, std::string_view name, const Dims& shape,
                        const Dims& result);

/// Each element of a checked view can be given a value of its own.
void check_writable(std::string_view operation, std::string_view name, const TensorView& view);

/// `out` can take the elements of a compressed tensor with this shape, type and device.
void check_expansion(std::string_view operation, const TensorView& out, const Dims& shape,
                     DType dtype, Device device);

/// `bias` is a floating-point vector with one entry for each of the weight's `features`.
void check_bias(std::string_view operation, const TensorView& bias, const Dims& weight,
                std::int64_t features);

void check_same_device(std::string_view operation, std::string_view name, Device device,
                       std::string_view first_name, Device first_device);
void check_same_type(std::string_view operation, std::string_view name, DType dtype,
                     std::string_view first_name, DType first_dtype);

}  // namespace sateen::detail
