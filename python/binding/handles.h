// Objects whose storage comes from a framework's allocator.
#pragma once

#include <nanobind/stl/string.h>

#include <cstdint>
#include <memory>

#include "allocator.h"
#include "ops/quantized_tensor.h"
#include "ops/sparse_array.h"
#include "sateen/weight.h"

namespace sateen::python {

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

inline Context make_context(std::uintptr_t stream, Allocator* allocator = nullptr) {
  return {reinterpret_cast<void*>(stream), allocator};
}

template <class Value>
struct Handle {
  // Declared first, because the value hands its storage back to it.
  std::shared_ptr<FrameworkAllocator> allocator;
  Value value;

  /// Holds `function(context)`, which runs without the GIL.
  template <class Function>
  static Handle make(nb::handle adapter, Device device, std::uintptr_t stream, Function function) {
    const auto allocator = std::make_shared<FrameworkAllocator>(adapter, device);
    const nb::gil_scoped_release unlocked;
    return {allocator, function(make_context(stream, allocator.get()))};
  }

  static nb::class_<Handle> bind(nb::module_& module, const char* name) {
    return nb::class_<Handle>(module, name)
        .def_prop_ro("shape", [](const Handle& self) { return to_tuple(self.value.shape()); })
        .def_prop_ro("nbytes", [](const Handle& self) { return self.value.nbytes(); })
        .def_prop_ro("storage", [](const Handle& self) { return self.allocator->owners(); });
  }

  /// With what sparse and quantised tensors share.
  static nb::class_<Handle> bind_compressed(nb::module_& module, const char* name) {
    const auto to_dense = [](const Handle& self, const View& out, std::uintptr_t stream) {
      self.value.to_dense(out.tensor, make_context(stream));
    };
    const auto read_back = [](const Handle& self, std::uintptr_t stream) {
      return detail::read_back(self.value, make_context(stream));
    };
    return bind(module, name)
        .def_prop_ro("dtype", [](const Handle& self) { return self.value.dtype(); })
        .def_prop_ro("pattern", [](const Handle& self) { return self.value.pattern(); })
        .def("to_dense", to_dense, Unlocked())
        .def("read_back", read_back, Unlocked());
  }
};

using PackedHandle = Handle<PackedWeight>;
using SparseHandle = Handle<SparseTensor>;
using QuantizedHandle = Handle<QuantizedTensor>;

}  // namespace sateen::python
