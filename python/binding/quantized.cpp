// Quantised tensors. As for sparse ones, moving them is bound as its two halves.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "handles.h"
#include "ops/checks.h"
#include "ops/quantized_tensor.h"
#include "quant/codes.h"

namespace sateen::python {
namespace {

using detail::Codes;
/// The members of a Quantization, with its format by name.
using Scheme = std::tuple<std::string, std::optional<std::int64_t>, bool, std::optional<float>>;

Quantization to_quantization(std::string_view operation, const Scheme& scheme) {
  const auto& [format, group_size, activations, activation_scale] = scheme;
  try {
    return {detail::parse_format(format), group_size, activations, activation_scale};
  } catch (const ValueError& cause) {
    detail::refuse(operation, cause.what());
  }
}

Scheme scheme_of(const QuantizedHandle& self) {
  const auto [format, group_size, activations, activation_scale] = self.value.quantization();
  return {std::string(detail::code_type(format).name), group_size, activations, activation_scale};
}

QuantizedHandle quantize_array(nb::handle adapter, std::uintptr_t stream, const View& weight,
                               const Scheme& scheme) {
  return QuantizedHandle::make(adapter, weight.tensor.device, stream, [&](const Context& context) {
    return quantize(weight.tensor, to_quantization("quantize", scheme), context);
  });
}

QuantizedHandle quantize_sparse(nb::handle adapter, std::uintptr_t stream,
                                const SparseHandle& weight, const Scheme& scheme) {
  return QuantizedHandle::make(adapter, weight.value.device(), stream, [&](const Context& context) {
    return quantize(weight.value, to_quantization("quantize", scheme), context);
  });
}

QuantizedHandle assemble(nb::handle adapter, std::uintptr_t stream, const nb::tuple& shape,
                         DType dtype, const nb::tuple& views, std::int64_t block_rows,
                         bool two_of_four, const Scheme& scheme) {
  const QuantizedParts parts{to_dims(shape),
                             dtype,
                             to_tensor(views[0]),
                             to_tensor(views[1]),
                             to_optional_tensor(views[2]),
                             block_rows,
                             to_optional_tensor(views[3]),
                             two_of_four};
  const Device device = parts.codes.device;
  return QuantizedHandle::make(adapter, device, stream, [&](const Context& context) {
    return from_parts(parts, to_quantization("from_parts", scheme), device, context);
  });
}

QuantizedHandle lay_out_codes(nb::handle adapter, std::uintptr_t stream, const Codes& codes,
                              std::optional<int> gpu) {
  return QuantizedHandle::make(adapter, to_device(gpu), stream, [&](const Context& context) {
    return detail::lay_out(codes, to_device(gpu), context);
  });
}

/// The bytes of the dense codes, the scales, the zero points and the order.
nb::tuple arrays_of(const Codes& stored) {
  const auto bytes = [](const auto& array, bool present = true) -> nb::object {
    if (!present) return nb::none();
    return nb::bytearray(array.data(), array.size() * sizeof(array[0]));
  };
  const nb::object codes =
      stored.form.two_of_four ? bytes(detail::with_zeros(stored).codes) : bytes(stored.codes);
  return nb::make_tuple(codes, bytes(stored.scales),
                        bytes(stored.zero_points, stored.form.has_zero_points),
                        bytes(stored.order, stored.form.has_order));
}

}  // namespace

void bind_quantized(nb::module_& module) {
  nb::class_<Codes>(module, "Codes").def("arrays", &arrays_of);
  QuantizedHandle::bind_compressed(module, "Quantized").def_prop_ro("scheme", &scheme_of);

  const nb::arg given;
  module.def("quantize", &quantize_array);
  module.def("quantize", &quantize_sparse);
  module.def("from_parts", &assemble);
  module.def("lay_out", &lay_out_codes, given, given, given, nb::arg().none());
}

}  // namespace sateen::python
