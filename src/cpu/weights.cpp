#include "cpu/weights.h"

#include <algorithm>
#include <new>
#include <vector>

#include "core/support.h"
#include "cpu/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {

Packed pack_weight(const Kernels& kernels, const TensorView& weight) {
  // Rows of a panel that pass through L1 at once: 16 KB at most.
  constexpr std::int64_t kDepth = 64;
  const std::int64_t n = weight.shape[0];
  const std::int64_t k = weight.shape[1];
  const std::int64_t width = kernels.panel_columns;
  const std::int64_t panels = ceil_div(n, width);
  std::size_t bytes = 0;
  // A broadcast weight can have more elements than any memory.
  if (__builtin_mul_overflow(panels * width, k, &bytes) ||
      __builtin_mul_overflow(bytes, size_of(weight.dtype), &bytes) || bytes > PTRDIFF_MAX) {
    throw std::bad_alloc();
  }
  std::shared_ptr<void> storage = allocate(bytes);
  const Matrix matrix{static_cast<std::byte*>(storage.get()), weight.dtype, k * width, width};

  const Strided from{static_cast<std::byte*>(weight.data), weight.dtype, weight.strides[1],
                     weight.strides[0]};
  const Strided to{matrix.data, matrix.dtype, width, 1};
  const auto pack_panels = [&](Tasks& tasks) {
    std::vector<float> buffer(kDepth * width);
    const Rows rows{buffer.data(), width};
    while (const auto panel = tasks.take()) {
      const std::int64_t columns = std::min(width, n - *panel * width);
      for (std::int64_t first = 0; first < k; first += kDepth) {
        const std::int64_t depth = std::min(kDepth, k - first);
        kernels.load(from.at(first, *panel * width), depth, columns, rows);
        kernels.store(rows, depth, round_up(columns, kernels.lanes), to.at(*panel * k + first, 0));
      }
    }
  };
  if (bytes > 0) {
    const auto threads = static_cast<int>(std::min<std::int64_t>(num_threads(), panels));
    in_parallel(threads, panels, pack_panels);
  }
  return {weight.device, n, k, matrix, bytes, std::move(storage)};
}

bool can_read_in_place(const Problem& problem) {
  return problem.packed || problem.b.column_stride == 1;
}

WeightReader::WeightReader(const Kernels& kernels, const Problem& problem, std::int64_t copy_floats,
                           Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      copies_(copy_floats > 0),
      copy_(arena.take<float>(copy_floats)) {}

Panels WeightReader::locate(const Block& block) const {
  const Matrix& b = problem_.b;
  const std::int64_t width = kernels_.panel_columns;
  const std::int64_t size = size_of(b.dtype);
  if (problem_.packed) {
    const std::int64_t offset = block.column / width * b.row_stride + block.k * width;
    return {{b.data + offset * size, b.dtype, width, 1}, b.row_stride * size};
  }
  const Strided first = batch_entry(b, problem_.batch, block.entry).at(block.column, block.k);
  return {first.transposed(), width * b.row_stride * size};
}

Region WeightReader::region(const Block& block) const {
  const Panels panels = locate(block);
  if (!problem_.packed) return Region::of(panels.first, block.depth, block.columns);
  const std::int64_t width = kernels_.panel_columns;
  return {panels.first.data, ceil_div(block.columns, width),
          block.depth * width * size_of(panels.first.dtype), panels.step};
}

Panels WeightReader::read(const Block& block) {
  const Panels source = locate(block);
  if (!copies_) return source;

  const std::int64_t width = kernels_.panel_columns;
  const Panels copy{{reinterpret_cast<std::byte*>(copy_), DType::float32, width, 1},
                    block.depth * width * size_of(DType::float32)};
  // By address, so that batch entries that share b also share its copy.
  if (source.first.data != copied_from_ || block.columns != copied_.columns ||
      block.depth != copied_.depth) {
    for (std::int64_t panel = 0; panel * width < block.columns; ++panel) {
      kernels_.load(source.from(panel).first, block.depth,
                    std::min(width, block.columns - panel * width),
                    {copy.from(panel).first.floats(), width});
    }
    copied_from_ = source.first.data;
    copied_ = block;
  }
  return copy;
}

}  // namespace sateen::detail::cpu
