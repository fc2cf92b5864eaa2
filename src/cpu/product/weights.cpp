#include "cpu/product/weights.h"

#include <algorithm>
#include <array>
#include <new>
#include <vector>

#include "core/support.h"
#include "cpu/conv/filters.h"
#include "cpu/runtime/threads.h"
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

bool can_read_in_place(const Kernels& kernels, const Product& problem) {
  if (problem.packed) return problem.parts == 1 || problem.n % kernels.panel_columns == 0;
  return problem.b.column_stride == 1 || problem.b.row_stride == 1;
}

WeightReader::WeightReader(const Kernels& kernels, const Product& problem, const Batch& batch,
                           bool copies, std::int64_t depth, std::int64_t columns, Arena& arena,
                           const Product* convolution)
    : kernels_(kernels),
      problem_(problem),
      convolution_(convolution),
      batch_(batch),
      copies_(copies),
      along_k_(!copies && !problem.packed && problem.b.column_stride == 1),
      copies_edge_(!copies && !problem.packed && !along_k_ && problem.n % kernels.lanes != 0),
      part_floats_(depth * (copies_        ? columns
                            : copies_edge_ ? kernels.panel_columns
                                           : 0)),
      copy_(arena.take<float>(part_floats_ * problem.parts)) {}

std::int64_t WeightReader::skipped(int part) const {
  return problem_.packed ? part * problem_.n & (kernels_.panel_columns - 1) : 0;
}

Panels WeightReader::locate(const Block& block, int part) const {
  const Matrix& b = problem_.b;
  const std::int64_t width = kernels_.panel_columns;
  const std::int64_t size = size_of(b.dtype);
  const std::int64_t column = part * problem_.n + block.column;
  if (problem_.packed) {
    const std::int64_t offset = batch_.offset(b, block.group * batch_.shared()) +
                                column / width * b.row_stride + block.k * b.column_stride;
    return {{b.data + offset * size, b.dtype, b.column_stride, 1}, b.row_stride * size};
  }
  const Strided first = batch_.at(b, block.group * batch_.shared()).at(column, block.k);
  return {first.transposed(), width * b.row_stride * size};
}

Region WeightReader::region(const Block& block, int part) const {
  if (convolution_ != nullptr && copies_) return {};
  const Panels panels = locate(block, part);
  if (!problem_.packed) return Region::of(panels.first, block.depth, block.columns);
  const std::int64_t width = kernels_.panel_columns;
  return {panels.first.data, ceil_div(skipped(part) + block.columns, width),
          block.depth * panels.first.row_stride * size_of(panels.first.dtype), panels.step};
}

const WeightReader::Parts& WeightReader::read(const Block& block) {
  if (block == current_) return parts_;
  current_ = block;
  const std::int64_t width = kernels_.panel_columns;
  for (int part = 0; part < problem_.parts; ++part) {
    const bool from_filters = convolution_ != nullptr && copies_;
    Panels source = from_filters ? Panels{} : locate(block, part);
    float* const copy = copy_ + part * part_floats_;
    if (copies_) {
      for (std::int64_t panel = 0; panel * width < block.columns; ++panel) {
        const std::int64_t columns = std::min(width, block.columns - panel * width);
        float* const to = copy + panel * block.depth * width;
        if (from_filters) {
          load_filters(kernels_, *convolution_,
                       {block.group, block.column + panel * width, columns, block.k, block.depth},
                       {to, width});
        } else {
          copy_panel(source.from(panel), skipped(part), block.depth, columns, to);
        }
      }
      source = {{reinterpret_cast<std::byte*>(copy), DType::float32, width, 1},
                block.depth * width * size_of(DType::float32)};
    } else if (copies_edge_ && block.column + block.columns == problem_.n) {
      copy_panel(source.from(block.columns / width), 0, block.depth, block.columns % width, copy);
      source.edge = copy;
    }
    parts_[part] = source;
  }
  return parts_;
}

void WeightReader::copy_panel(const Panels& from, std::int64_t skip, std::int64_t depth,
                              std::int64_t columns, float* to) const {
  const std::int64_t width = kernels_.panel_columns;
  if (skip + columns <= width)
    return kernels_.load(from.first.at(0, skip), depth, columns, {to, width});

  // The columns straddle two packed panels, which are widened side by side in 16 KB of L1.
  constexpr std::int64_t kDepth = 32;
  alignas(kCacheLine) std::array<float, kDepth * 2 * 4 * kMaxLanes> pair;
  const Strided joined{reinterpret_cast<std::byte*>(pair.data()), DType::float32, 2 * width, 1};
  for (std::int64_t k = 0; k < depth; k += kDepth) {
    const std::int64_t rows = std::min(kDepth, depth - k);
    kernels_.load(from.first.at(k, 0), rows, width, {pair.data(), 2 * width});
    kernels_.load(from.from(1).first.at(k, 0), rows,
                  round_up(skip + columns - width, kernels_.lanes),
                  {pair.data() + width, 2 * width});
    kernels_.load(joined.at(0, skip), rows, columns, {to + k * width, width});
  }
}

}  // namespace sateen::detail::cpu
