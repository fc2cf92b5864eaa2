#include "cuda/jit/arguments.h"

#include <algorithm>

#include "core/support.h"
#include "cuda/kernels/common/job.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

/// C++ has no empty arrays.
std::size_t at_least_one(std::size_t count) { return std::max<std::size_t>(count, 1); }

class ArgumentWriter {
 public:
  void write(const KernelConfig& config, const ProblemBase& p, std::span<const std::byte> job,
             std::span<const std::byte> more, std::span<const InputView> inputs,
             std::span<const TensorMap> maps) {
    axes_ = at_least_one(p.batch.size());
    bytes_.assign(job.begin(), job.end());
    bytes_.insert(bytes_.end(), more.begin(), more.end());
    maps_.assign(maps.begin(), maps.end());
    for (const auto& [matrix, by_tma] : inputs) add_view(matrix ? *matrix : Matrix(), by_tma);
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      add(p.batch.empty() ? 1 : p.batch[static_cast<int>(axis)]);
    }
    for (std::size_t i = 0; i < p.outputs.size(); ++i) add_output(config, p, i);
    for (const Matrix& operand : p.operands) add_view(operand, false);
    for (Matrix index : p.indices) {
      index.dtype = DType::boolean;  // Its strides count one for each step.
      add_view(index, false);
    }
    for (const float scalar : p.scalars) add(scalar);
    bytes_.resize(round_up(std::ssize(bytes_) + (p.scalars.empty() ? 1 : 0), 8));
  }

  std::array<void*, 2> pointers() { return {maps_.data(), bytes_.data()}; }

 private:
  template <class Value>
  void add(const Value& value) {
    const auto bytes = std::as_bytes(std::span(&value, 1));
    bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  }

  void add_view(const Matrix& matrix, bool by_tma) {
    const int size = matrix.sparse ? 1 : size_of(matrix.dtype);
    add(kernels::MatrixView{reinterpret_cast<char*>(matrix.data), matrix.row_stride * size,
                            matrix.column_stride * size});
    const std::int64_t step = by_tma ? tma_batch_step(matrix) : 1;
    for (std::size_t axis = 0; axis < axes_; ++axis) {
      const std::int64_t stride =
          matrix.batch_strides.empty() ? 0 : matrix.batch_strides[static_cast<int>(axis)];
      add(by_tma ? stride / step : stride * size);
    }
  }

  void add_output(const KernelConfig& config, const ProblemBase& p, std::size_t i) {
    const bool by_tma = config.ports[i].access == kernels::Access::staged_tma;
    add_view(p.outputs[i], by_tma);
    TensorMap& map = maps_.emplace_back();
    if (!by_tma) return;
    const TmaBox slab{kernels::kSlabRows, kernels::slab_columns(config.warp_columns)};
    map = config.ports[i].transposed
              ? make_tensor_map(transposed(p.outputs[i]), p.n, p.m, p.batch, slab)
              : make_tensor_map(p.outputs[i], p.m, p.n, p.batch, slab);
  }

  std::size_t axes_ = 1;
  std::vector<std::byte> bytes_;
  std::vector<TensorMap> maps_;
};

}  // namespace

std::size_t JobType::argument_bytes(const ProblemBase& p) const {
  const std::size_t batch = 8 * at_least_one(p.batch.size());
  const std::size_t views = inputs + p.outputs.size() + p.operands.size() + p.indices.size();
  return bytes + batch + views * (sizeof(kernels::MatrixView) + batch) +
         round_up(static_cast<std::int64_t>(4 * at_least_one(p.scalars.size())), 8);
}

void launch_bytes(const Kernel& kernel, const KernelConfig& config, const ProblemBase& problem,
                  std::span<const std::byte> job, std::span<const std::byte> more,
                  std::span<const InputView> inputs, std::span<const TensorMap> maps,
                  void* stream) {
  // The driver copies the arguments at the launch, so one buffer serves all of a thread's calls.
  thread_local ArgumentWriter writer;
  writer.write(config, problem, job, more, inputs, maps);
  kernel.launch(config.launch, writer.pointers().data(), stream);
}

}  // namespace sateen::detail::cuda
