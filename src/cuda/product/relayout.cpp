#include "cuda/product/relayout.h"

#include "core/support.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kThreads = 128;
static_assert(kernels::CopyJob::kMaxAxes >= kMaxRank);

}  // namespace

Relayout::Relayout(const Matrix& source, std::int64_t rows, std::int64_t k, const Dims& batch,
                   bool column_major) {
  const Matrix lines = column_major ? transposed(source) : source;
  const std::int64_t length = column_major ? rows : k;
  const int size = size_of(source.dtype);
  // A long line starts on a 128-byte cache line, so that TMA's 128-byte rows do not straddle two.
  const std::int64_t pitch = round_up(length * size, length * size >= 1024 ? 128 : 16) / size;

  std::int64_t elements = pitch;
  const auto add_axis = [&](std::int64_t count, std::int64_t stride) -> std::int64_t {
    if (stride == 0) return 0;
    job_.sizes[job_.axes] = count;
    job_.strides[job_.axes++] = stride * size;
    return std::exchange(elements, elements * count);
  };
  copy_ = {nullptr, source.dtype, add_axis(column_major ? k : rows, lines.row_stride), 1, batch};
  for (int axis = batch.size() - 1; axis >= 0; --axis) {
    copy_.batch_strides[axis] = add_axis(batch[axis], source.batch_strides[axis]);
  }
  if (column_major) copy_ = transposed(copy_);

  job_.pieces = elements * size / 16;
  job_.pieces_per_line = pitch * size / 16;
  job_.line_length = length;
  job_.element_stride = lines.column_stride * size;
  const auto aligned = [](std::int64_t bytes) { return bytes % 16 == 0; };
  job_.transposes = static_cast<int>(
      size == 2 && job_.strides[0] == size && job_.sizes[0] % 8 == 0 &&
      aligned(job_.element_stride) && aligned(reinterpret_cast<std::intptr_t>(source.data)) &&
      std::all_of(job_.strides + 1, job_.strides + kernels::CopyJob::kMaxAxes, aligned));
}

std::size_t Relayout::bytes() const { return round_up(16 * job_.pieces, 256); }

Matrix Relayout::copy_at(std::byte* to) const {
  Matrix copy = copy_;
  copy.data = to;
  return copy;
}

kernels::CopyJob Relayout::job(const std::byte* from, std::byte* to) const {
  kernels::CopyJob job = job_;
  job.from = reinterpret_cast<const char*>(from);
  job.to = reinterpret_cast<char*>(to);
  return job;
}

Source relayout_source(DType dtype, bool wide_indices) {
  return job_source("relayout", "cuda/kernels/product/relayout_kernel.cuh", "CopyJobs", kThreads,
                    concat(size_of(dtype) == 4 ? "Type::float32" : "Type::float16",
                           wide_indices ? ", u64" : ", u32"));
}

void launch_relayout(const Gpu& gpu, DType dtype, std::span<const kernels::CopyJob> jobs,
                     void* stream) {
  std::array<kernels::CopyJob, 2> both{};
  std::ranges::copy(jobs, both.begin());
  const std::int64_t pieces = std::max(both[0].pieces, both[1].pieces);
  const auto threads = [](const kernels::CopyJob& job) {
    return job.transposes != 0 ? job.pieces / 8 : job.pieces;
  };
  // Sixteen blocks fill a multiprocessor; each thread then strides over the rest.
  const auto blocks =
      std::clamp<std::int64_t>(ceil_div(std::max(threads(both[0]), threads(both[1])), kThreads), 1,
                               16L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {both.data()};
  load_once<relayout_source>(gpu, dtype, pieces >= std::int64_t{1} << 28)
      .launch({{static_cast<unsigned>(blocks), jobs.size() > 1 ? 2U : 1U, 1}, kThreads},
              arguments.data(), stream);
}

void seal_constant(const Gpu& gpu, void* stream) {
  launch_relayout(gpu, DType::float16, {}, stream);
}

}  // namespace sateen::detail::cuda
