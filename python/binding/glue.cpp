// The GPU kernels that only the PyTorch rewrite calls. It has checked their arguments.
#include "cuda/glue/glue.h"

#include <nanobind/stl/array.h>

#include "handles.h"

namespace sateen::python {

void bind_glue(nb::module_& module) {
  using Pair = std::array<int, 2>;
  module.def("max_pool", [](const View& x, const View& out, Pair size, Pair stride, Pair padding,
                            std::uintptr_t stream) {
    const nb::gil_scoped_release unlocked;
    return detail::cuda::max_pool(x.tensor, out.tensor, {size, stride, padding},
                                  make_context(stream).stream);
  });
}

}  // namespace sateen::python
