// What only the PyTorch rewrite calls. It has checked the arguments.
#include "cuda/rowwise/glue.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "cpu/rowwise/glue.h"
#include "cpu/runtime/memory.h"
#include "cuda/runtime/layout.h"
#include "handles.h"

namespace sateen::python {

namespace {

/// A GPU's packed weight is an ordinary matrix whose rows are whole 16-byte pieces.
std::optional<PackedHandle> borrow(const View& weight) {
  const TensorView& w = weight.tensor;
  if (w.rank() != 2 || w.shape[0] < 2 || w.shape[1] < 2 || w.strides[0] != w.shape[1]) return {};
  const detail::Matrix matrix{static_cast<std::byte*>(w.data), w.dtype, w.strides[0], w.strides[1]};
  if (!detail::cuda::has_whole_pieces(matrix, w.shape[1])) return {};
  return PackedHandle{std::make_shared<FrameworkAllocator>(nb::handle(), w.device),
                      detail::Packed::wrap({w.device, w.shape[0], w.shape[1], matrix, 0, {}})};
}

bool normalize(const View& x, const View& out, const View* weight, const View* bias, float epsilon,
               bool centred, std::uintptr_t stream) {
  const auto tensor_of = [](const View* view) { return view != nullptr ? &view->tensor : nullptr; };
  return detail::cuda::normalize(x.tensor, out.tensor,
                                 {tensor_of(weight), tensor_of(bias), epsilon, centred},
                                 make_context(stream).stream);
}

void bind_cpu_glue(nb::module_& module) {
  namespace cpu = detail::cpu;
  using Pair = std::array<int, 2>;
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  const auto max_pool = [](const View& x, const View& out, Pair size, Pair stride, Pair padding) {
    cpu::max_pool(x.tensor, out.tensor, {size, stride, padding});
  };
  const auto normalize = [](const View& x, const View& out, const View* weight, const View* bias,
                            float epsilon, bool centred) {
    const auto floats = [](const View* view) {
      return view != nullptr ? static_cast<const float*>(view->tensor.data) : nullptr;
    };
    cpu::normalize(x.tensor, out.tensor, {floats(weight), floats(bias), epsilon, centred});
  };
  const auto attend = [](const View& q, const View& k, const View& v, const View& out,
                         float scale) {
    cpu::attend(q.tensor, k.tensor, v.tensor, out.tensor, scale);
  };
  module.def("cpu_max_pool", max_pool, unlocked);
  module.def("cpu_normalize", normalize, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg(), nb::arg(), unlocked);
  module.def("cpu_attend", attend, unlocked);
  module.def("l2_bytes", &cpu::l2_bytes);
}

}  // namespace

void bind_glue(nb::module_& module) {
  bind_cpu_glue(module);
  module.def("borrow", &borrow);
  module.def("normalize", &normalize, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
             nb::arg(), nb::arg(), nb::arg(), nb::call_guard<nb::gil_scoped_release>());
  using Pair = std::array<int, 2>;
  module.def("max_pool", [](const View& x, const View& out, Pair size, Pair stride, Pair padding,
                            std::uintptr_t stream) {
    const nb::gil_scoped_release unlocked;
    return detail::cuda::max_pool(x.tensor, out.tensor, {size, stride, padding},
                                  make_context(stream).stream);
  });
}

}  // namespace sateen::python
