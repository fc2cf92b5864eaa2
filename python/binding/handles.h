// Objects whose storage comes from a framework's allocator.
#pragma once

#include <cstdint>
#include <memory>

#include "allocator.h"
#include "sateen/sparse.h"
#include "sateen/weight.h"

namespace sateen::python {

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
};

using PackedHandle = Handle<PackedWeight>;
using SparseHandle = Handle<SparseTensor>;

}  // namespace sateen::python
