// GPU problems that can be planned and compiled without a GPU. Their addresses are never read.
#pragma once

#include "cuda/runtime/gpu.h"
#include "epilogue/node.h"
#include "ops/drafts.h"
#include "sateen/sateen.h"

namespace sateen::test {

inline constexpr Device kGpu = Device::cuda();
inline const detail::cuda::Gpu kTuring{0, "T4", 75, 40, 65536, 0};
inline const detail::cuda::Gpu kAmpere{0, "A100", 80, 108, 166912, 0};
inline const detail::cuda::Gpu kAda{0, "L4", 89, 58, 101376, 0};
inline const detail::cuda::Gpu kHopper{0, "H100", 90, 132, 232448, 0};

/// A different aligned address each time.
inline void* fake_address() {
  static std::uintptr_t next = 0;
  return reinterpret_cast<void*>(next += std::uintptr_t{1}
                                         << 40);  // NOLINT(performance-no-int-to-ptr)
}

inline TensorView fake(DType dtype, const Dims& shape) {
  return {fake_address(), dtype, shape, kGpu};
}

/// epilogue(x @ w.T + bias), with a contiguous result of x's type.
inline detail::Product linear_problem(const TensorView& x, const TensorView& w,
                                      const Epilogue& epilogue) {
  const TensorView bias = fake(x.dtype, {w.shape[0]});
  std::vector<TensorView> outputs;
  for (const Dims& shape : result_shapes(linear_shape(x.shape, w.shape), epilogue))
    outputs.push_back(fake(x.dtype, shape));
  return std::get<detail::Product>(detail::draft_linear(x, w, bias, outputs, epilogue).parts[0]);
}

/// relu(conv(x, w) + bias + residual), padded by half the filter, on 32 square images whose
/// channels are last, or for `planar` first.
inline detail::Product conv_problem(DType dtype, std::int64_t channels, std::int64_t filters,
                                    std::int64_t size, std::int64_t taps, std::int64_t stride = 1,
                                    std::int64_t groups = 1, bool planar = false) {
  const auto image = [&](std::int64_t depth, std::int64_t side) {
    const std::int64_t pixel = planar ? 1 : depth * groups;
    const std::int64_t channel = planar ? side * side : 1;
    return detail::Matrix{
        static_cast<std::byte*>(fake_address()),
        dtype,
        pixel,
        depth > 1 ? channel : 0,
        {side * side * depth * groups, groups > 1 ? depth * channel : 0, side * pixel}};
  };
  const std::int64_t side = (size + taps / 2 * 2 - taps) / stride + 1;
  detail::Product p = linear_problem(fake(dtype, {8, 8}), fake(dtype, {8, 8}),
                                     relu(acc + load(fake(dtype, {8, 8}))));
  p.m = side;
  p.n = filters;
  p.k = channels * taps * taps;
  p.batch = {32, groups, side};
  p.conv = {channels,
            {size, taps, stride, 1, taps / 2, 1, taps * channels},
            {size, taps, stride, 1, taps / 2, 1, channels}};
  p.a = image(channels, size);
  p.b = {p.b.data, dtype, p.k, 1, {0, filters * p.k, 0}};
  p.outputs = {image(filters, side)};
  p.operands = {
      {p.operands[0].data, dtype, 0, filters > 1 ? 1 : 0, {0, groups > 1 ? filters : 0, 0}},
      image(filters, side)};
  return p;
}

}  // namespace sateen::test
