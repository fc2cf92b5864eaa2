#include "cpu/product/tiny.h"

#include <algorithm>
#include <numeric>

namespace sateen::detail::cpu {
namespace {

/// A count near `most` of things of the given size that together fill whole vectors, which the
/// epilogue can then read and write in place.
int in_whole_vectors(std::int64_t most, std::int64_t size) {
  const std::int64_t unit = kMaxLanes / std::gcd<std::int64_t>(kMaxLanes, size);
  return static_cast<int>(most < unit ? most : most / unit * unit);
}

constexpr int kPartFloats = kTileSize + kMaxLanes;

}  // namespace

bool is_tiny(const Product& problem) {
  // Beyond two vectors a row, panels need fewer loads for each multiply-add.
  constexpr int kMaxColumns = 2 * kMaxLanes;
  return !problem.packed && problem.k > 0 && problem.n <= kMaxColumns &&
         problem.k <= kStackFloats / 2 / problem.n;
}

TinyTile::TinyTile(const Product& problem) {
  const std::int64_t most_rows = std::min(kTileSize / problem.n, kStackFloats / problem.k);
  if (problem.m > most_rows) {
    entries = 1;
    rows = in_whole_vectors(most_rows, problem.n);
  } else {
    const std::int64_t most_b = kStackFloats / (problem.n * problem.k);
    entries = in_whole_vectors(std::min(most_rows / problem.m, most_b), problem.m * problem.n);
    rows = static_cast<int>(problem.m);
  }
}

TinyWorker::TinyWorker(const Kernels& kernels, const Product& problem, const Partition& parts,
                       Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      parts_(parts),
      epilogue_(epilogue),
      largest_(problem),
      a_{arena.take<float>(kStackFloats + kMaxLanes)},
      b_{arena.take<float>(kStackFloats + kMaxLanes)},
      sums_(arena.take<float>(std::size_t{kPartFloats} * problem.parts)) {}

void TinyWorker::run(std::int64_t task) {
  const Grid<Range> ranges = parts_.ranges(task);
  const Range rows = {parts_.rows.begin(ranges[kRows].begin), parts_.rows.begin(ranges[kRows].end)};
  const std::int64_t run = parts_.batch.run();
  for (auto [entry, end] = ranges[kGroups]; entry < end;) {
    const auto entries = static_cast<int>(
        std::min<std::int64_t>({largest_.entries, end - entry, run - entry % run}));
    epilogue_.select(entry);
    for (std::int64_t row = rows.begin; row < rows.end; row += largest_.rows) {
      const auto height = static_cast<int>(std::min<std::int64_t>(largest_.rows, rows.end - row));
      multiply(entry, {row, 0, height, static_cast<int>(problem_.n), entries});
    }
    entry += entries;
  }
}

void TinyWorker::multiply(std::int64_t entry, const Tile& tile) {
  const Batch& batch = parts_.batch;
  const auto depth = static_cast<int>(problem_.k);
  const bool dots = tile.columns == 1;
  const Strided a = batch.at(problem_.a, entry).at(tile.row, 0);
  const Stack rows{a, batch.step(problem_.a), tile.entries, tile.rows, depth};
  const StackedProduct::Factor left = read(rows, !dots || a.column_stride == 1, a_);
  prefetches_.add_next(rows);

  Epilogue::Products products;
  for (int part = 0; part < problem_.parts; ++part) {
    const Strided b = batch.at(problem_.b, entry).at(part * problem_.n, 0).transposed();
    const bool usable = dots ? b.row_stride == 1
                             : b.column_stride == 1 &&
                                   tile.columns % stacked_lanes(tile.columns, kernels_.lanes) == 0;
    products[part] = {sums_ + part * kPartFloats, 0};
    const Stack weights{b, batch.step(problem_.b), tile.entries, depth, tile.columns};
    if (weights.entry_stride != 0 && tile.row == 0) {
      prefetches_.add_next(b.row_stride != 1 ? weights
                                             : Stack{b.transposed(), weights.entry_stride,
                                                     tile.entries, tile.columns, depth});
    }
    if (part == 0) epilogue_.prefetch(tile, prefetches_);
    kernels_.multiply_stacked({.entries = tile.entries,
                               .rows = tile.rows,
                               .columns = tile.columns,
                               .depth = depth,
                               .a = left,
                               .b = read(weights, usable, b_),
                               .sums = products[part].data,
                               .prefetch = prefetches_.ranges()});
    prefetches_.clear();
  }
  epilogue_.apply(tile, products);
}

StackedProduct::Factor TinyWorker::read(Stack stack, bool usable, Copy& copy) const {
  const Strided& first = stack.first;
  if (usable && first.dtype == DType::float32) {
    return {first.floats(), stack.entry_stride, first.row_stride, first.column_stride};
  }
  const bool repeats = stack.entry_stride == 0;
  if (repeats) stack.entries = 1;
  if (first.data != copy.source || stack.size() != copy.size) {
    load_stack(kernels_, stack, copy.data);
    copy.source = first.data;
    copy.size = stack.size();
  }
  return {copy.data, repeats ? 0 : stack.rows * stack.columns, stack.columns, 1};
}

}  // namespace sateen::detail::cpu
