// GPU problems that can be planned and compiled without a GPU. Their addresses are never read.
#pragma once

#include "cuda/gpu.h"
#include "epilogue/node.h"
#include "ops/fold.h"
#include "sateen/sateen.h"

namespace sateen::test {

inline constexpr Device kGpu = Device::cuda();
inline const detail::cuda::Gpu kTuring{0, "T4", 75, 40, 65536, 0};
inline const detail::cuda::Gpu kAmpere{0, "A100", 80, 108, 166912, 0};
inline const detail::cuda::Gpu kHopper{0, "H100", 90, 132, 232448, 0};

/// A different aligned address each time.
inline void* fake_address() {
  static std::uintptr_t next = 0;
  return reinterpret_cast<void*>(next += 1 << 20);  // NOLINT(performance-no-int-to-ptr)
}

inline TensorView fake(DType dtype, const Dims& shape) {
  return {fake_address(), dtype, shape, kGpu};
}

/// epilogue(x @ w.T + bias), with a contiguous result of x's type.
inline detail::Problem linear_problem(const TensorView& x, const TensorView& w,
                                      const Epilogue& epilogue) {
  const TensorView bias = fake(x.dtype, {w.shape[0]});
  detail::Contraction c{"linear",
                        kGpu,
                        x.dtype,
                        linear_shape(x.shape, w.shape),
                        w.shape[1],
                        {"x", &x, x.data, x.strides, x.strides.back()},
                        {"weight", &w, w.data, {}, w.strides[1]},
                        &bias};
  c.a.strides.back() = 0;
  for (int axis = 1; axis < x.rank(); ++axis) c.b.strides.push_back(0);
  c.b.strides.push_back(w.strides[0]);
  std::vector<TensorView> outputs;
  for (const Dims& shape : result_shapes(c.shape, epilogue))
    outputs.push_back(fake(x.dtype, shape));
  return detail::fold(c, detail::lower("linear", epilogue, c.shape, &bias), outputs);
}

}  // namespace sateen::test
