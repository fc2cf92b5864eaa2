#include "core/support.h"
#include "cuda/kernels/rowwise/pool_job.h"
#include "cuda/rowwise/glue.h"

namespace sateen::detail::cuda {
namespace {

/// The window is unrolled.
constexpr int kMaxWindow = 7;

bool has_contiguous_pixels(const TensorView& view) {
  std::int64_t stride = 1;
  for (const int axis : {1, 3, 2, 0}) {
    if (view.shape[axis] > 1 && view.strides[axis] != stride) return false;
    stride *= view.shape[axis];
  }
  const int size = size_of(view.dtype);
  return view.shape[1] * size % 16 == 0 && reinterpret_cast<std::uintptr_t>(view.data) % 16 == 0 &&
         stride > 0 && stride < std::int64_t{1} << 31;
}

}  // namespace

Source max_pool_source(DType dtype, int height, int width) {
  return job_source("max_pool", "cuda/kernels/rowwise/pool_kernel.cuh", "PoolJob",
                    kernels::PoolJob::kThreads, concat("Type::", dtype, ", ", height, ", ", width));
}

bool max_pool(const TensorView& x, const TensorView& out, const glue::PoolWindow& window,
              void* stream) {
  if (!has_contiguous_pixels(x) || !has_contiguous_pixels(out) ||
      std::max(window.size[0], window.size[1]) > kMaxWindow) {
    return false;
  }
  const auto axis = [&](int i) {
    return kernels::PoolAxis{static_cast<int>(x.shape[2 + i]), static_cast<int>(out.shape[2 + i]),
                             window.stride[i], window.padding[i]};
  };
  const int size = size_of(x.dtype);
  kernels::PoolJob job{static_cast<const char*>(x.data),
                       static_cast<char*>(out.data),
                       static_cast<unsigned>(out.shape.product() * size / 16),
                       static_cast<unsigned>(x.shape[1] * size / 16),
                       axis(0),
                       axis(1)};
  constexpr int kThreads = kernels::PoolJob::kThreads;
  const ContextScope scope(x.device.index);
  std::array<void*, 1> arguments = {&job};
  load_once<max_pool_source>(gpu(x.device.index), x.dtype, window.size[0], window.size[1])
      .launch({{static_cast<unsigned>(ceil_div(job.pieces, kThreads)), 1, 1}, kThreads},
              arguments.data(), stream);
  return true;
}

}  // namespace sateen::detail::cuda
