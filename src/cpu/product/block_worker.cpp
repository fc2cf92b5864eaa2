#include "cpu/product/block_worker.h"

#include <algorithm>
#include <bit>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

constexpr std::int64_t kLineFloats = kCacheLine / sizeof(float);
/// Beyond this k, a strip's own bookkeeping is a few percent of its product.
constexpr std::int64_t kShallow = 256;

Grid<std::int64_t> first_cell(const Grid<Range>& task) {
  return {task[kGroups].begin, task[kColumns].begin, task[kRows].begin};
}

/// Steps to the task's next cell, if it has one.
bool advance(Grid<std::int64_t>& cell, const Grid<Range>& task) {
  for (const GridAxis axis : {kRows, kColumns, kGroups}) {
    if (++cell[axis] < task[axis].end) return true;
    cell[axis] = task[axis].begin;
  }
  return false;
}

}  // namespace

BlockWorker::BlockWorker(const Kernels& kernels, const Product& problem, const Partition& parts,
                         bool copies_b, Epilogue& epilogue, Arena& arena,
                         const Product* convolution)
    : kernels_(kernels),
      problem_(problem),
      parts_(parts),
      epilogue_(epilogue),
      splits_k_(parts.depth.parts() > 1),
      a_in_place_(problem.a.dtype == DType::float32 &&
                  (problem.a.column_stride == 1 || problem.k == 1)),
      a_stays_cached_(problem.k <= l2_bytes() / 4 / size_of(problem.a.dtype) / problem.m /
                                       problem.batch.product()),
      block_columns_(round_up(parts.columns.size(0), kernels.panel_columns)),
      weights_(kernels, problem, parts.batch, copies_b, parts.depth.size(0), block_columns_, arena,
               convolution),
      part_columns_(splits_k_ ? block_columns_ : kTileColumns),
      sums_{nullptr, part_columns_ * problem.parts},
      // A line more than needed keeps the rows out of each other's sets in L1.
      a_copy_{nullptr, round_up(parts.depth.size(0), kLineFloats) + kLineFloats},
      sweeps_(weights_.along_n() && splits_k_ && problem.n > kTileColumns),
      tall_(problem.k > 0 && problem.k <= kShallow && problem.m >= 4 * kTileRows && !splits_k_ &&
            problem.parts == 1 && !problem.a.sparse && !weights_.along_k() &&
            (convolution != nullptr ? problem.n <= kTileColumns : a_in_place_)) {
  sums_.data = arena.take<float>(
      tall_ ? kTallTileSize : (splits_k_ ? parts.rows.size(0) : kTileRows) * sums_.stride);
  if (problem.a.sparse) {
    sparse_a_.emplace(kernels, problem.a, parts.depth.size(0), arena);
  } else if (convolution != nullptr) {
    patches_.emplace(kernels, *convolution, parts.depth.size(0), arena);
  } else if (!a_in_place_) {
    a_copy_.data = arena.take<float>(kTileRows * a_copy_.stride);
  }
}

void BlockWorker::run(std::int64_t task) {
  const Grid<Range> cells = parts_.ranges(task);
  Cell cell = first_cell(cells);
  Block block = block_of(cell, 0);
  for (bool more = true; more;) {
    const Range rows = parts_.rows.range(cell[kRows]);
    Cell following = cell;
    more = advance(following, cells);
    if (!more) following = first_cell(parts_.ranges(task + 1));
    for (std::int64_t k_part = 1; k_part <= parts_.depth.parts(); ++k_part) {
      const Block next =
          k_part < parts_.depth.parts() ? block_of(cell, k_part) : block_of(following, 0);
      multiply_block(rows, block, next);
      block = next;
    }
    cell = following;
  }
}

Block BlockWorker::block_of(const Cell& cell, std::int64_t k_part) const {
  return {cell[kGroups], parts_.columns.begin(cell[kColumns]), parts_.columns.size(cell[kColumns]),
          parts_.depth.begin(k_part), parts_.depth.size(k_part)};
}

void BlockWorker::multiply_block(Range rows, const Block& block, const Block& next) {
  static constexpr WeightReader::Parts kNothing = {};
  b_ = block.depth > 0 ? &weights_.read(block) : &kNothing;
  const std::int64_t m = problem_.m;
  const std::int64_t strips = ceil_div(rows.end - rows.begin, std::min<std::int64_t>(m, kTileRows));
  // A single strip is already waiting for memory, and has no time to spare for the next block.
  const bool looks_ahead =
      strips > 1 && block.depth > 0 && next.group < parts_.batch.groups() && next != block;
  for (int part = 0; part < problem_.parts; ++part) {
    next_b_[part] = {};
    if (!looks_ahead) continue;
    next_b_[part] = {weights_.region(next, part), strips * ceil_div(block.columns, kTileColumns),
                     steps(block, kTileColumns) * PrefetchList::kMinStep};
  }

  for (std::int64_t row = rows.begin; row < rows.end;) {
    const std::int64_t first = row % m;
    const std::int64_t count = std::min(m - first, rows.end - row);
    multiply_rows(block.group * parts_.batch.shared() + row / m, {first, first + count}, block,
                  sums_.data + (splits_k_ ? (row - rows.begin) * sums_.stride : 0));
    row += count;
  }
}

void BlockWorker::multiply_rows(std::int64_t entry, Range rows, const Block& block, float* sums) {
  epilogue_.select(entry);
  if (tall_) return multiply_tall(entry, rows, block);
  const std::int64_t tiles = ceil_div(block.columns, kTileColumns) * problem_.parts;
  // Even strips: 13 rows are 5, 4 and 4, because one row alone would wait for its own sums.
  const Cut strips(rows.end - rows.begin, kTileRows, 1);
  const Strided a = block.depth > 0 && !sparse_a_ && !patches_
                        ? parts_.batch.at(problem_.a, entry).at(0, block.k)
                        : Strided{};
  for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
    const std::int64_t row = rows.begin + strips.begin(strip);
    const auto height = static_cast<int>(strips.size(strip));
    const std::int64_t next_rows = std::min<std::int64_t>(kTileRows, problem_.m - row - height);
    next_a_ = {};
    if (!a_stays_cached_ && !patches_ && next_rows > 0) {
      next_a_ = {Region::of(a.at(row + height, 0), next_rows, block.depth), tiles, 1};
    }
    const Rows strip_a = read_a(entry, a, row, height, block);
    float* const strip_sums = sums + (splits_k_ ? strips.begin(strip) * sums_.stride : 0);
    if (sweeps_) {
      sweep_strip(row, height, strip_a, block, strip_sums);
    } else {
      multiply_strip(row, height, strip_a, block, strip_sums);
    }
  }
}

void BlockWorker::multiply_strip(std::int64_t row, int rows, Rows a, const Block& block,
                                 float* sums) {
  const bool finishes = block.k + block.depth == problem_.k;
  const bool can_finish = !sparse_a_ && !weights_.along_k();
  Epilogue::Products products;
  Finish finish;
  for (std::int64_t column = 0; column < block.columns; column += kTileColumns) {
    const auto columns =
        static_cast<int>(std::min<std::int64_t>(kTileColumns, block.columns - column));
    const Tile tile{row, block.column + column, rows, columns};
    const bool in_registers = finishes && can_finish && epilogue_.delegate(tile, finish);
    for (int part = 0; part < problem_.parts; ++part) {
      prefetches_.clear();
      if (finishes && part == 0) epilogue_.prefetch(tile, prefetches_);
      next_a_.deal(prefetches_);
      next_b_[part].deal(prefetches_);

      products[part] = {sums + part * part_columns_ + (splits_k_ ? column : 0), sums_.stride};
      const TileProduct product = {
          .rows = rows,
          .columns = columns,
          .depth = block.depth,
          .a = a,
          .b = (*b_)[part].from(panels_in(column)),
          .sums = products[part],
          .accumulate = block.k > 0,
          .prefetch = prefetches_.spread(steps(block, columns), kernels_.prefetch_bytes),
          .finish = in_registers ? &finish : nullptr};
      if (sparse_a_) {
        sparse_a_->multiply(product);
      } else if (patches_) {
        patches_->multiply(product);
      } else {
        weights_.multiply()(product);
      }
    }
    if (in_registers) epilogue_.complete(tile, finish);
    if (finishes && !in_registers) epilogue_.apply(tile, products);
  }
}

void BlockWorker::multiply_tall(std::int64_t entry, Range rows, const Block& block) {
  const Cut bands(rows.size(), tall_rows(std::min<std::int64_t>(block.columns, kTileColumns)),
                  kTileRows);
  const Strided a = patches_ ? Strided{} : parts_.batch.at(problem_.a, entry);
  Finish finish;
  for (std::int64_t band = 0; band < bands.parts(); ++band) {
    const std::int64_t row = rows.begin + bands.begin(band);
    const auto height = static_cast<int>(bands.size(band));
    const std::int64_t strips = ceil_div(height, kTileRows);
    for (std::int64_t column = 0; column < block.columns; column += kTileColumns) {
      const auto columns =
          static_cast<int>(std::min<std::int64_t>(kTileColumns, block.columns - column));
      const Tile tile{row, block.column + column, height, columns};
      const bool in_registers = epilogue_.delegate(tile, finish);
      prefetches_.clear();
      if (!patches_) epilogue_.prefetch(tile, prefetches_);
      for (std::int64_t strip = 0; strip < strips; ++strip) next_b_[0].deal(prefetches_);
      const TileProduct product = {
          .rows = height,
          .columns = columns,
          .depth = block.depth,
          .a = patches_ ? Rows{} : Rows{a.at(row, 0).floats(), a.row_stride},
          .b = (*b_)[0].from(panels_in(column)),
          .sums = {sums_.data, height > kTileRows ? tall_pitch(columns) : kTileColumns},
          .prefetch = prefetches_.spread(strips * steps(block, columns), kernels_.prefetch_bytes),
          .finish = in_registers ? &finish : nullptr};
      if (patches_) {
        multiply_patches(entry % parts_.batch.shared() * problem_.m + row, block, product);
      } else {
        kernels_.multiply_tall(product);
      }
      in_registers ? epilogue_.complete(tile, finish) : epilogue_.apply(tile, {product.sums});
    }
  }
}

void BlockWorker::multiply_patches(std::int64_t pixel, const Block& block,
                                   const TileProduct& tile) {
  TileProduct strip = tile;
  Finish finish = tile.finish != nullptr ? *tile.finish : Finish{};
  if (tile.finish != nullptr) strip.finish = &finish;
  for (int row = 0; row < tile.rows; row += kTileRows, strip.prefetch = {}) {
    strip.rows = std::min(kTileRows, tile.rows - row);
    strip.sums.data = tile.sums.data + row * tile.sums.stride;
    patches_->read(pixel + row, strip.rows, block);
    patches_->multiply(strip);
    finish.skip(strip.rows);
  }
}

void BlockWorker::sweep_strip(std::int64_t row, int rows, Rows a, const Block& block, float* sums) {
  // Hardware prefetchers fall behind on 16 rows at once. Requesting each a few lines ahead reads b
  // up to a third faster; further ahead is no better.
  constexpr int kLead = 8 * kCacheLine;
  for (int part = 0; part < problem_.parts; ++part) {
    kernels_.multiply_outer({.rows = rows,
                             .columns = static_cast<int>(block.columns),
                             .depth = block.depth,
                             .a = a,
                             .b = (*b_)[part],
                             .sums = {sums + part * part_columns_, sums_.stride},
                             .accumulate = block.k > 0,
                             .prefetch = {},
                             .lead = kLead});
  }
  if (block.k + block.depth < problem_.k) return;
  for (std::int64_t column = 0; column < block.columns; column += kTileColumns) {
    Epilogue::Products products;
    for (int part = 0; part < problem_.parts; ++part) {
      products[part] = {sums + part * part_columns_ + column, sums_.stride};
    }
    const auto columns =
        static_cast<int>(std::min<std::int64_t>(kTileColumns, block.columns - column));
    epilogue_.apply({row, block.column + column, rows, columns}, products);
  }
}

Rows BlockWorker::read_a(std::int64_t entry, const Strided& a, std::int64_t row, int rows,
                         const Block& block) {
  if (sparse_a_) {
    const std::int64_t first = parts_.batch.offset(problem_.a, entry) + row * problem_.a.row_stride;
    sparse_a_->read(first, rows, block.k, block.depth);
    return {};
  }
  if (patches_) {
    patches_->read(entry % parts_.batch.shared() * problem_.m + row, rows, block);
    return {};
  }
  if (a_in_place_) return {a.at(row, 0).floats(), a.row_stride};
  kernels_.load(a.at(row, 0), rows, block.depth, a_copy_);
  return a_copy_;
}

std::int64_t BlockWorker::steps(const Block& block, std::int64_t columns) const {
  return block.depth * panels_in(std::min(columns, block.columns) + kernels_.panel_columns - 1);
}

std::int64_t BlockWorker::panels_in(std::int64_t columns) const {
  return columns >> std::countr_zero(static_cast<unsigned>(kernels_.panel_columns));
}

}  // namespace sateen::detail::cpu
