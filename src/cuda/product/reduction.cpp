#include "cuda/product/reduction.h"

#include <bit>
#include <utility>

#include "core/support.h"

namespace sateen::detail::cuda {

using kernels::ReduceJob;

PartialResults::PartialResults(const Product& p, std::size_t output, kernels::Port port,
                               int warp_columns)
    : output_(output),
      combine_(port.combine),
      dtype_(p.outputs[output].dtype),
      partials_{.batch_strides = p.batch} {
  struct Axis {
    std::int64_t size;
    std::int64_t result_stride;
    std::int64_t* partial_stride;
  };
  const Matrix& result = p.outputs[output];
  std::vector<Axis> axes = {{ceil_div(p.n, port.reduces_columns() ? warp_columns : 1),
                             result.column_stride, &partials_.column_stride},
                            {ceil_div(p.m, port.reduces_rows() ? kernels::kSlabRows : 1),
                             result.row_stride, &partials_.row_stride}};
  for (int axis = p.batch.size() - 1; axis >= 0; --axis) {
    axes.push_back({p.batch[axis], result.batch_strides[axis], &partials_.batch_strides[axis]});
  }

  job_.results = job_.partials = 1;
  for (const Axis& axis : axes) {
    if (axis.result_stride == 0) continue;
    job_.sizes[job_.axes] = axis.size;
    job_.strides[job_.axes++] = axis.result_stride * size_of(dtype_);
    *axis.partial_stride = std::exchange(job_.results, job_.results * axis.size);
  }
  for (const Axis& axis : axes) {
    if (axis.result_stride != 0) continue;
    *axis.partial_stride = job_.results * std::exchange(job_.partials, job_.partials * axis.size);
  }

  // A thread adds about 16 partials, and a warp reads at least 32 bytes at a stretch.
  const auto sharing =
      std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(ceil_div(job_.partials, 16), 128));
  job_.width = static_cast<std::int64_t>(
      std::min(ReduceJob::kThreads / sharing, std::bit_ceil<std::uint64_t>(job_.results)));
}

std::size_t PartialResults::bytes() const {
  return round_up(4 * job_.partials * job_.results, 256);
}

Matrix PartialResults::matrix_at(std::byte* workspace) const {
  Matrix matrix = partials_;
  matrix.data = workspace;
  return matrix;
}

const Kernel& PartialResults::kernel(const Gpu& gpu) const {
  return load_once<reduce_source>(gpu, combine_, dtype_);
}

void PartialResults::finish(const Gpu& gpu, const std::byte* workspace, std::byte* to,
                            void* stream) const {
  ReduceJob job = job_;
  job.from = reinterpret_cast<const float*>(workspace);
  job.to = reinterpret_cast<char*>(to);
  const auto blocks =
      std::min<std::int64_t>(ceil_div(job.results, job.width), 2L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel(gpu).launch(
      {{static_cast<unsigned>(blocks), 1, 1}, ReduceJob::kThreads, 4 * ReduceJob::kThreads},
      arguments.data(), stream);
}

Source reduce_source(kernels::Combine combine, DType dtype) {
  return job_source("reduce", "cuda/kernels/product/reduce_kernel.cuh", "ReduceJob",
                    ReduceJob::kThreads,
                    concat("Combine(", static_cast<int>(combine), "), Type::", dtype));
}

}  // namespace sateen::detail::cuda
