#include "cpu/attention/key_block.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

// A strip's scores then take 12 KB of L1, and rescaling its sums for each block costs under 1%.
constexpr std::int64_t kMaxBlockKeys = 512;

/// Floats from one row of a panel to the next. Narrow values leave no gaps in the cache.
std::int64_t panel_width(const Kernels& kernels, std::int64_t columns) {
  return std::min<std::int64_t>(kernels.panel_columns, round_up(columns, kernels.lanes));
}

}  // namespace

std::int64_t KeyBlock::capacity(const Kernels& kernels, const Attention& problem) {
  // A quarter of L2: the next block is on its way, and the queries and their sums need room too.
  const std::int64_t fit = l2_bytes() / 4 / ((problem.depth + problem.n) * size_of(DType::float32));
  const std::int64_t keys = std::min({fit, kMaxBlockKeys, problem.keys});
  return round_up(std::max<std::int64_t>(keys, 1), kernels.panel_columns);
}

KeyBlock::KeyBlock(const Kernels& kernels, const Attention& problem, KeyReading reading,
                   Arena& arena)
    : kernels_(kernels), problem_(problem) {
  const std::int64_t keys = capacity(kernels, problem);
  const bool copies = reading == KeyReading::blocked;
  if (copies) key_copy_ = arena.take<float>(keys * problem.depth);
  if (copies || problem.v.column_stride != 1 || problem.n % kernels.lanes != 0) {
    value_copy_ = arena.take<float>(keys * round_up(problem.n, panel_width(kernels, problem.n)));
  }
}

void KeyBlock::read(const Strided& k, const Strided& v, std::int64_t keys) {
  if (k.data == k_ && v.data == v_ && keys == count_) return;
  k_ = k.data;
  v_ = v.data;
  count_ = keys;
  keys_ = key_copy_ != nullptr ? copy(k.transposed(), problem_.depth, keys, key_copy_)
                               : Panels{k.transposed()};
  values_ = value_copy_ != nullptr ? copy(v, keys, problem_.n, value_copy_)
                                   : Panels{v, kernels_.panel_columns * size_of(v.dtype)};
}

Panels KeyBlock::copy(const Strided& matrix, std::int64_t rows, std::int64_t columns,
                      float* to) const {
  const std::int64_t width = panel_width(kernels_, columns);
  for (std::int64_t column = 0; column < columns; column += width) {
    kernels_.load(matrix.at(0, column), rows, std::min(width, columns - column),
                  {to + column * rows, width});
  }
  return {{reinterpret_cast<std::byte*>(to), DType::float32, width, 1},
          rows * width * size_of(DType::float32)};
}

void KeyBlock::multiply_keys(Rows q, int rows, int keys, Rows products,
                             const PrefetchList& later) const {
  const std::int64_t steps = problem_.depth * ceil_div(keys, kernels_.panel_columns);
  const Kernels::Multiply multiply =
      key_copy_ != nullptr ? kernels_.multiply_outer : kernels_.multiply_inner;
  multiply({.rows = rows,
            .columns = keys,
            .depth = problem_.depth,
            .a = q,
            .b = keys_,
            .sums = products,
            .prefetch = later.spread(steps, kernels_.prefetch_bytes)});
}

void KeyBlock::multiply_values(Rows weights, int rows, int keys, Rows sums, bool accumulate,
                               const PrefetchList& later) const {
  const std::int64_t steps = keys * ceil_div(problem_.n, kernels_.panel_columns);
  kernels_.multiply_outer({.rows = rows,
                           .columns = static_cast<int>(problem_.n),
                           .depth = keys,
                           .a = weights,
                           .b = values_,
                           .sums = sums,
                           .accumulate = accumulate,
                           .prefetch = later.spread(steps, kernels_.prefetch_bytes)});
}

}  // namespace sateen::detail::cpu
