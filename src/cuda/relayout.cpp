#include "cuda/relayout.h"

#include <map>
#include <tuple>

#include "core/support.h"
#include "cuda/layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kThreads = 256;
static_assert(kernels::CopyJob::kMaxAxes >= kMaxRank);

const Kernel& kernel_for(const Gpu& gpu, DType dtype, bool wide_indices) {
  thread_local std::map<std::tuple<int, int, bool>, const Kernel*> loaded;
  const Kernel*& kernel = loaded[{gpu.index, size_of(dtype), wide_indices}];
  if (kernel == nullptr) kernel = &Kernel::load(gpu, relayout_source(dtype, wide_indices));
  return *kernel;
}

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
  return {"sateen_relayout",
          concat("#include \"relayout_kernel.cuh\"\nusing namespace sateen::kernels;\n",
                 "extern \"C\" __global__ void __launch_bounds__(", kThreads,
                 ") sateen_relayout(const __grid_constant__ CopyJobs jobs) {\n  relayout<Type::",
                 size_of(dtype) == 4 ? "float32" : "float16", wide_indices ? ", u64" : ", u32",
                 ">(jobs);\n}\n")};
}

void launch_relayout(const Gpu& gpu, DType dtype, std::span<const kernels::CopyJob> jobs,
                     void* stream) {
  std::array<kernels::CopyJob, 2> both{};
  std::ranges::copy(jobs, both.begin());
  const std::int64_t pieces = std::max(both[0].pieces, both[1].pieces);
  // Eight blocks fill a multiprocessor; each thread then strides over the rest.
  const auto blocks =
      std::clamp<std::int64_t>(ceil_div(pieces, kThreads), 1, 8L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {both.data()};
  kernel_for(gpu, dtype, pieces >= std::int64_t{1} << 31)
      .launch({{static_cast<unsigned>(blocks), jobs.size() > 1 ? 2U : 1U, 1}, kThreads},
              arguments.data(), stream);
}

}  // namespace sateen::detail::cuda
