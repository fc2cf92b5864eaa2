#include "cuda/sparse/sparse_backend.h"

#include "core/support.h"
#include "cuda/backend.h"
#include "cuda/kernels/sparse/sparse_job.h"
#include "cuda/product/relayout.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/memory.h"
#include "cuda/sparse/sparse_storage.h"

namespace sateen::detail::cuda {
namespace {

using kernels::SparseJob;

Source source_of(const char* function, DType first, DType second) {
  return job_source(
      function, "cuda/kernels/sparse/sparse_kernels.cuh", "SparseJob", SparseJob::kThreads,
      concat("Type(", static_cast<int>(first), "), Type(", static_cast<int>(second), ")"));
}

kernels::Rows rows_of(const TensorView& view) {
  const int size = size_of(view.dtype);
  kernels::Rows rows{static_cast<char*>(view.data), view.strides.back() * size, 0, {}, {}};
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    rows.sizes[rows.axes] = view.shape[axis];
    rows.strides[rows.axes++] = view.strides[axis] * size;
  }
  return rows;
}

SparseJob job_for(const Sparse& sparse) {
  return {static_cast<char*>(sparse.storage.get()),
          sparse_layout(sparse.form, sparse.dtype),
          sparse.form.rows,
          sparse.form.columns,
          0,
          padded_rows(sparse.form),
          {},
          {}};
}

void launch(const Sparse& sparse, const Kernel& kernel, SparseJob job, const Context& context) {
  const auto blocks = std::min<std::int64_t>(job.padded_rows * job.layout.steps / 16,
                                             8L * gpu(sparse.device.index).multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel.launch(
      {{static_cast<unsigned>(blocks), 1, 1}, SparseJob::kThreads, SparseJob::kSharedBytes},
      arguments.data(), context.stream);
}

/// The GPU's context must be current.
Sparse reserve(Device device, DType dtype, SparseForm form, const Context& context) {
  form.bytes = storage_bytes(form, dtype);
  return {device, dtype, form,
          allocate_lasting(device.index, std::max<std::size_t>(form.bytes, 1), context)};
}

class CudaSparseBackend final : public SparseBackend {
 public:
  [[nodiscard]] Sparse lay_out(const Portable& portable, Device device,
                               const Context& context) const override {
    const ContextScope scope(gpu(device.index).index);
    SparseForm form = portable.form;
    form.constant = true;
    Sparse sparse = reserve(device, portable.dtype, form, context);
    if (sparse.form.bytes == 0) return sparse;
    const std::vector<std::byte> bytes = to_storage(portable);
    check(driver().copy_from_host(sparse.storage.get(), bytes.data(), bytes.size(), context.stream),
          "copying to the GPU");
    check(driver().synchronize_stream(context.stream), "copying to the GPU");
    return sparse;
  }

  [[nodiscard]] Portable read_back(const Sparse& sparse, const Context& context) const override {
    const ContextScope scope(sparse.device.index);
    std::vector<std::byte> bytes(sparse.form.bytes);
    if (!bytes.empty()) {
      check(driver().copy_to_host(bytes.data(), sparse.storage.get(), bytes.size(), context.stream),
            "copying from the GPU");
      check(driver().synchronize_stream(context.stream), "copying from the GPU");
    }
    return from_storage(bytes, sparse.form, sparse.dtype);
  }

  [[nodiscard]] Sparse prune(const TensorView& dense, const TensorView* scores, Pattern pattern,
                             const Context& context) const override {
    const Gpu& device = gpu(dense.device.index);
    const ContextScope scope(device.index);
    const Dims leading(dense.shape.begin(), dense.shape.end() - 1);
    Sparse sparse = reserve(dense.device, dense.dtype,
                            {pattern, leading.product(), dense.shape.back()}, context);
    if (sparse.form.bytes == 0) return sparse;
    SparseJob job = job_for(sparse);
    job.dense = rows_of(dense);
    if (scores != nullptr) job.scores = rows_of(*scores);
    launch(sparse,
           load_once<prune_source>(device, dense.dtype,
                                   scores != nullptr ? scores->dtype : dense.dtype),
           job, context);
    seal_constant(device, context.stream);
    return sparse;
  }

  [[nodiscard]] Sparse allocate(Device device, DType dtype, std::int64_t rows, std::int64_t columns,
                                const Context& context) const override {
    const ContextScope scope(gpu(device.index).index);
    Sparse sparse =
        reserve(device, dtype, {.pattern = {}, .rows = rows, .columns = columns, .constant = false},
                context);
    // An epilogue writes no padding, so the cells that have any are pruned from nothing.
    SparseJob job = job_for(sparse);
    job.rows = 0;
    if (columns % 64 == 0) job.first_row = rows / 64 * 64;
    if (sparse.form.bytes > 0 && job.first_row < job.padded_rows) {
      launch(sparse, load_once<prune_source>(gpu(device.index), dtype, dtype), job, context);
    }
    return sparse;
  }

  void expand(const Sparse& sparse, const TensorView& out, const Context& context) const override {
    if (sparse.form.bytes == 0) return;
    const ContextScope scope(sparse.device.index);
    SparseJob job = job_for(sparse);
    job.dense = rows_of(out);
    launch(sparse, load_once<expand_source>(gpu(sparse.device.index), sparse.dtype, out.dtype), job,
           context);
  }
};

}  // namespace

Source prune_source(DType values, DType scores) { return source_of("prune", values, scores); }
Source expand_source(DType values, DType out) { return source_of("expand", values, out); }

const SparseBackend& sparse_backend() {
  static const CudaSparseBackend instance;
  return instance;
}

}  // namespace sateen::detail::cuda
