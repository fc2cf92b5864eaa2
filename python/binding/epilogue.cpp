// Builds expression graphs: `operations` has a function for each row of the operation table.
#include <array>
#include <cstddef>

#include "binding.h"
#include "epilogue/node.h"

namespace sateen::python {
namespace {

template <class... Args>
auto applying(detail::Op op) {
  return [op](const Args&... args) { return detail::apply(op, std::array{args...}); };
}

}  // namespace

void bind_epilogue(nb::module_& module) {
  const nb::class_<Expr> node(module, "Node");
  module.def("product", [] { return acc; });
  module.def("scalar", [](double value) { return Expr(value); });
  module.def("load", [](const View& view) { return load(view.tensor); });

  nb::dict table;
  for (std::size_t row = 0; row < detail::kOperations.size(); ++row) {
    const auto op = static_cast<detail::Op>(row);
    const auto& [name, arity] = detail::info(op);
    const nb::str key(name.data(), name.size());
    if (arity == 1) table[key] = nb::cpp_function(applying<Expr>(op));
    if (arity == 2) table[key] = nb::cpp_function(applying<Expr, Expr>(op));
    if (arity == 3) table[key] = nb::cpp_function(applying<Expr, Expr, Expr>(op));
  }
  module.attr("operations") = table;
}

}  // namespace sateen::python
