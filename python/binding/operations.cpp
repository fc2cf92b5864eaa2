// The operations. Each takes its own arguments as one tuple, then those that all of them share.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "allocator.h"
#include "binding.h"
#include "sateen/linear.h"
#include "sateen/matmul.h"

namespace sateen::python {
namespace {

struct Packed {
  // Declared first, because the weight hands its storage back to it.
  std::shared_ptr<FrameworkAllocator> allocator;
  PackedWeight weight;
};

Context make_context(std::uintptr_t stream, Allocator& allocator) {
  return {reinterpret_cast<void*>(stream), &allocator};
}

const TensorView& to_tensor(nb::handle view) { return nb::cast<const View&>(view).tensor; }

std::optional<TensorView> to_optional_tensor(nb::handle view) {
  return view.is_none() ? std::nullopt : std::optional(to_tensor(view));
}

Weight to_weight(nb::handle weight) {
  if (nb::isinstance<View>(weight)) return to_tensor(weight);
  return nb::cast<const Packed&>(weight).weight;
}

Dims shape_of(nb::handle weight) {
  if (nb::isinstance<View>(weight)) return to_tensor(weight).shape;
  return nb::cast<const Packed&>(weight).weight.shape();
}

/// Defines `name(inputs, out, epilogue, config, adapter, stream)`, which calls
/// `operation(convert(inputs)..., out, options)` without the GIL. `out` is a view or a list of
/// them.
template <class Operation, class Convert>
void define(nb::module_& module, const char* name, Operation operation, Convert convert) {
  const auto call = [=](const nb::tuple& inputs, Outputs out, const Epilogue& epilogue,
                        std::string config, nb::handle adapter, std::uintptr_t stream) {
    const auto arguments = convert(inputs);
    FrameworkAllocator allocator(adapter, std::get<0>(arguments).device);
    const Options options{epilogue, make_context(stream, allocator), std::move(config)};
    const nb::gil_scoped_release unlocked;
    return std::apply([&](const auto&... input) { return operation(input..., out, options); },
                      arguments);
  };
  module.def(name, [=](const nb::tuple& inputs, nb::handle out, const Epilogue& epilogue,
                       std::string config, nb::handle adapter, std::uintptr_t stream) {
    if (nb::isinstance<View>(out)) {
      return call(inputs, to_tensor(out), epilogue, std::move(config), adapter, stream);
    }
    std::vector<TensorView> views;
    for (const nb::handle view : out) views.push_back(to_tensor(view));
    return call(inputs, views, epilogue, std::move(config), adapter, stream);
  });
}

void bind_linear(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs) {
    return std::tuple(to_tensor(inputs[0]), to_weight(inputs[1]), to_optional_tensor(inputs[2]));
  };
  define(module, "linear", &linear, convert);
  define(module, "explain_linear", &explain_linear, convert);
  module.def("linear_shape", [](const View& x, nb::handle weight) {
    return to_tuple(linear_shape(x.tensor.shape, shape_of(weight)));
  });
}

void bind_matmul(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs) {
    return std::tuple(to_tensor(inputs[0]), to_tensor(inputs[1]));
  };
  define(module, "matmul", &matmul, convert);
  define(module, "explain_matmul", &explain_matmul, convert);
  module.def("matmul_shape", [](const View& a, const View& b) {
    return to_tuple(matmul_shape(a.tensor.shape, b.tensor.shape));
  });
}

void bind_pack(nb::module_& module) {
  nb::class_<Packed>(module, "Packed")
      .def_prop_ro("shape", [](const Packed& self) { return to_tuple(self.weight.shape()); })
      .def_prop_ro("nbytes", [](const Packed& self) { return self.weight.nbytes(); })
      .def_prop_ro("storage", [](const Packed& self) { return self.allocator->owners(); });

  module.def("pack", [](const View& weight, nb::handle adapter, std::uintptr_t stream) {
    const auto allocator = std::make_shared<FrameworkAllocator>(adapter, weight.tensor.device);
    const nb::gil_scoped_release unlocked;
    return Packed{allocator, pack(weight.tensor, make_context(stream, *allocator))};
  });
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<Explanation>(module, "Explanation")
      .def_ro("kernel", &Explanation::kernel)
      .def_ro("config", &Explanation::config)
      .def_ro("candidates", &Explanation::candidates)
      .def_ro("steps", &Explanation::steps)
      .def_ro("tuned", &Explanation::tuned)
      .def_ro("launches", &Explanation::launches)
      .def_ro("workspace_bytes", &Explanation::workspace_bytes);
  bind_pack(module);
  bind_linear(module);
  bind_matmul(module);
}

}  // namespace sateen::python
