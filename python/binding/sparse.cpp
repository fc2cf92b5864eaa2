// Sparse tensors. Moving, saving and loading are bound as their two halves, to and from the
// portable form, so that each half runs on the stream of its own framework and device.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include "handles.h"
#include "ops/weight_file.h"

namespace sateen::python {
namespace {

using detail::PortableTensor;

SparseHandle prune(nb::handle adapter, std::uintptr_t stream, const View& dense,
                   const std::string& pattern, const View* scores) {
  return SparseHandle::make(adapter, dense.tensor.device, stream, [&](const Context& context) {
    const auto given = scores != nullptr ? std::optional(scores->tensor) : std::nullopt;
    return sparse::prune(dense.tensor, pattern, given, context);
  });
}

SparseHandle from_dense(nb::handle adapter, std::uintptr_t stream, const View& dense,
                        const std::string& pattern) {
  return SparseHandle::make(adapter, dense.tensor.device, stream, [&](const Context& context) {
    return sparse::from_dense(dense.tensor, pattern, context);
  });
}

SparseHandle empty(nb::handle adapter, std::uintptr_t stream, const nb::tuple& shape, DType dtype,
                   std::optional<int> gpu) {
  const Dims dims = to_dims(shape);
  return SparseHandle::make(adapter, to_device(gpu), stream, [&](const Context& context) {
    return SparseTensor::empty(dims, dtype, to_device(gpu), context);
  });
}

SparseHandle lay_out(nb::handle adapter, std::uintptr_t stream, const PortableTensor& tensor,
                     std::optional<int> gpu) {
  return SparseHandle::make(adapter, to_device(gpu), stream, [&](const Context& context) {
    return detail::lay_out(tensor, to_device(gpu), context);
  });
}

void write_mask(const SparseHandle& self, const View& out, std::uintptr_t stream) {
  self.value.mask(out.tensor, make_context(stream));
}

}  // namespace

void bind_sparse(nb::module_& module) {
  const nb::class_<PortableTensor> portable(module, "Portable");
  module.def("write_tensors", &detail::write_tensors, Unlocked());
  module.def("read_tensors", &detail::read_tensors, Unlocked());

  SparseHandle::bind_compressed(module, "Sparse")
      .def_prop_ro("constant",
                   [](const SparseHandle& self) {
                     return detail::SparseArray::of(self.value).matrix.form.constant;
                   })
      .def("mask", &write_mask, Unlocked());

  const nb::arg given;
  module.def("prune", &prune, given, given, given, given, nb::arg().none());
  module.def("from_dense", &from_dense);
  module.def("empty_sparse", &empty, given, given, given, given, nb::arg().none());
  module.def("lay_out", &lay_out, given, given, given, nb::arg().none());
}

}  // namespace sateen::python
