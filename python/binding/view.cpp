// Describes Python's arrays as TensorViews. The messages continue a sentence that names the array.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <cstdint>
#include <optional>
#include <utility>

#include "binding.h"
#include "core/support.h"
#include "plan/devices.h"

namespace sateen::python {
namespace {

using detail::concat;

DType dtype_of(nb::dlpack::dtype type) {
  using Code = nb::dlpack::dtype_code;
  // In the order of ElementType::Kind.
  constexpr std::array kCodes = {Code::Float, Code::Bfloat, Code::Bool, Code::Int, Code::UInt};
  for (std::size_t row = 0; row < detail::kElementTypes.size(); ++row) {
    const detail::ElementType& known = detail::kElementTypes[row];
    const auto code = static_cast<std::uint8_t>(kCodes[static_cast<int>(known.kind)]);
    if (type == nb::dlpack::dtype{code, static_cast<std::uint8_t>(8 * known.bytes), 1}) {
      return static_cast<DType>(row);
    }
  }
  throw TypeError("its element type is not supported");
}

Device device_of(nb::dlpack::device device) {
  if (device.device_type == nb::device::cpu::value) return Device::cpu();
  if (device.device_type == nb::device::cuda::value) return Device::cuda(device.device_id);
  throw ValueError("it is neither on the CPU nor on a CUDA device");
}

/// Reads the capsule without consuming it, so that its own destructor releases the array.
View from_dlpack(nb::capsule capsule) {
  // A DLManagedTensor begins with its DLTensor.
  const auto* source =
      static_cast<const nb::dlpack::dltensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
  if (source == nullptr) throw nb::python_error();

  const Dims shape(source->shape, source->shape + source->ndim);
  if (source->data == nullptr && shape.product() != 0) throw ValueError("it has no storage");
  void* data = static_cast<std::byte*>(source->data) + source->byte_offset;
  TensorView tensor(data, dtype_of(source->dtype), shape, device_of(source->device));
  if (source->strides != nullptr) {
    tensor.strides = Dims(source->strides, source->strides + source->ndim);
  }
  return {tensor, std::move(capsule)};
}

View from_address(nb::object owner, std::uintptr_t address, DType dtype, const nb::tuple& shape,
                  const nb::tuple& byte_strides, std::optional<int> gpu, bool read_only) {
  TensorView tensor(reinterpret_cast<void*>(address), dtype, to_dims(shape), to_dims(byte_strides),
                    to_device(gpu));
  tensor.read_only = read_only;

  const int size = size_of(dtype);
  bool aligned = address % size == 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    aligned = aligned && (tensor.shape[axis] == 1 || tensor.strides[axis] % size == 0);
    tensor.strides[axis] /= size;
  }
  if (!aligned && tensor.shape.product() != 0) {
    throw ValueError(concat("its elements are not aligned to ", size, " bytes; pass a copy"));
  }
  return {tensor, std::move(owner)};
}

}  // namespace

Dims to_dims(const nb::tuple& values) {
  Dims dims;
  for (const nb::handle value : values) dims.push_back(nb::cast<std::int64_t>(value));
  return dims;
}

nb::tuple to_tuple(const Dims& dims) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(dims.size()));
  if (!tuple.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < dims.size(); ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, nb::int_(dims[axis]).release().ptr());
  }
  return tuple;
}

void bind_view(nb::module_& module) {
  nb::enum_<DType> types(module, "DType");
  for (std::size_t row = 0; row < detail::kElementTypes.size(); ++row) {
    // The names are literals, and so end in a null.
    types.value(detail::kElementTypes[row].name.data(), static_cast<DType>(row));
  }

  nb::class_<View>(module, "View")
      .def_prop_ro("dtype", [](const View& view) { return view.tensor.dtype; })
      .def_prop_ro("shape", [](const View& view) { return to_tuple(view.tensor.shape); })
      .def_prop_ro("gpu", [](const View& view) { return gpu_of(view.tensor.device); });

  // For a new result, whose 4 KB pages can take longer to fault in than the product takes.
  module.def("prefer_huge_pages", [](const View& view) {
    const TensorView& tensor = view.tensor;
    detail::prefer_huge_pages(tensor.data, tensor.shape.product() * size_of(tensor.dtype));
  });
  module.def("from_dlpack", &from_dlpack);
  module.def("from_address", &from_address, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg());
}

}  // namespace sateen::python
