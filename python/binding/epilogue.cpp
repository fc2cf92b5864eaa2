// Builds expression graphs: `operations` has a function for each row of the operation table.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "binding.h"
#include "epilogue/node.h"

namespace sateen::python {
namespace {

template <class... Args>
auto applying(detail::Op op) {
  return [op](const Args&... args) { return detail::apply(op, std::array{args...}); };
}

template <class Reduction>
nb::object reducing(Reduction reduction) {
  const auto call = [=](const Expr& x, const std::optional<nb::tuple>& axes, bool keep_axes) {
    return reduction(x, axes ? std::optional(to_dims(*axes)) : std::nullopt, keep_axes);
  };
  return nb::cpp_function(call, nb::arg(), nb::arg().none(), nb::arg());
}

nb::list shapes_of(const Epilogue& epilogue, const nb::tuple& product) {
  nb::list shapes;
  for (const Dims& shape : result_shapes(to_dims(product), epilogue)) {
    shapes.append(to_tuple(shape));
  }
  return shapes;
}

}  // namespace

void bind_epilogue(nb::module_& module) {
  const nb::class_<Expr> node(module, "Node");
  module.def("product", [] { return acc; });
  module.def("scalar", [](double value) { return Expr(value); });
  module.def("load", [](const View& view) { return load(view.tensor); });
  module.def("index", [](int axis) { return sateen::index(axis); });
  module.def("chunk", &chunk);
  module.def("sparsify", &sparsify);

  nb::dict reductions;
  reductions["sum"] = reducing(&sum);
  reductions["amax"] = reducing(&amax);
  reductions["amin"] = reducing(&amin);
  module.attr("reductions") = reductions;

  nb::class_<Epilogue>(module, "Epilogue")
      .def(nb::init<std::vector<Expr>>())
      .def("result_shapes", &shapes_of);

  nb::dict table;
  for (std::size_t row = 0; row < detail::kOperations.size(); ++row) {
    const auto op = static_cast<detail::Op>(row);
    const auto& [name, arity, instructions, smooth] = detail::info(op);
    const nb::str key(name.data(), name.size());
    if (arity == 1) table[key] = nb::cpp_function(applying<Expr>(op));
    if (arity == 2) table[key] = nb::cpp_function(applying<Expr, Expr>(op));
    if (arity == 3) table[key] = nb::cpp_function(applying<Expr, Expr, Expr>(op));
  }
  module.attr("operations") = table;
}

}  // namespace sateen::python
