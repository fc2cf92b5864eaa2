#include "cpu/contraction.h"

#include <algorithm>
#include <bit>

#include "core/support.h"
#include "cpu/memory.h"
#include "cpu/prefetch.h"
#include "cpu/threads.h"
#include "cpu/weights.h"

namespace sateen::detail::cpu {
namespace {

/// One thread's share of a call.
class Worker {
 public:
  Worker(const Contraction& plan, const Problem& problem, const Partition& parts, Arena& arena)
      : kernels_(plan.kernels),
        problem_(problem),
        parts_(parts),
        weights_(kernels_, problem,
                 plan.blocking.copies_b(problem) ? parts.depth.size(0) * block_columns() : 0,
                 arena),
        epilogue_(kernels_, plan.epilogue, problem, arena),
        sums_{nullptr, splits_k() ? block_columns() : kTileColumns},
        // A line more than needed keeps the rows out of each other's sets in L1.
        a_copy_{nullptr, round_up(parts.depth.size(0), kLineFloats) + kLineFloats} {
    sums_.data = arena.take<float>((splits_k() ? parts.rows.size(0) : kTileRows) * sums_.stride);
    if (!a_in_place()) a_copy_.data = arena.take<float>(kTileRows * a_copy_.stride);
  }

  void run(std::int64_t task) {
    const std::int64_t row_part = task % parts_.rows.parts();
    Block block = block_of(task, 0);
    epilogue_.select(block.entry);
    for (std::int64_t k_part = 1; k_part <= parts_.depth.parts(); ++k_part) {
      const Block next =
          k_part < parts_.depth.parts() ? block_of(task, k_part) : block_of(task + 1, 0);
      multiply_block(parts_.rows.begin(row_part), parts_.rows.size(row_part), block, next);
      block = next;
    }
  }

 private:
  static constexpr std::int64_t kLineFloats = kCacheLine / sizeof(float);

  [[nodiscard]] std::int64_t block_columns() const {
    return round_up(parts_.columns.size(0), kernels_.panel_columns);
  }

  [[nodiscard]] bool splits_k() const { return parts_.depth.parts() > 1; }

  [[nodiscard]] bool a_in_place() const {
    return problem_.a.dtype == DType::float32 && problem_.a.column_stride == 1;
  }

  /// Tasks count through the rows first, so that consecutive ones use the same blocks of b.
  [[nodiscard]] Block block_of(std::int64_t task, std::int64_t k_part) const {
    const std::int64_t part = task / parts_.rows.parts();
    const std::int64_t column_part = part % parts_.columns.parts();
    return {part / parts_.columns.parts(), parts_.columns.begin(column_part),
            parts_.columns.size(column_part), parts_.depth.begin(k_part),
            parts_.depth.size(k_part)};
  }

  /// Multiplies some rows of a by one block of b, a strip of at most kTileRows rows at a time.
  void multiply_block(std::int64_t first_row, std::int64_t rows, const Block& block,
                      const Block& next) {
    const std::int64_t tiles = ceil_div(block.columns, kTileColumns);
    // Even strips: 13 rows are 5, 4 and 4, because one row alone would wait for its own sums.
    const Cut strips(rows, kTileRows, 1);
    Strided a;
    Panels b;
    next_b_ = {};
    if (block.depth > 0) {
      a = batch_entry(problem_.a, problem_.batch, block.entry).at(0, block.k);
      b = weights_.read(block);
      // A single strip is already waiting for memory, and has no time to spare for the next block.
      if (strips.parts() > 1 && next.entry < problem_.batch.product() && next != block) {
        next_b_ = {weights_.region(next), strips.parts() * tiles,
                   steps(block, kTileColumns) * PrefetchList::kMinStep};
      }
    }

    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      const std::int64_t row = first_row + strips.begin(strip);
      const auto height = static_cast<int>(strips.size(strip));
      const std::int64_t next_rows = std::min<std::int64_t>(kTileRows, problem_.m - row - height);
      next_a_ = {};
      if (!a_stays_cached_ && next_rows > 0) {
        next_a_ = {Region::of(a.at(row + height, 0), next_rows, block.depth), tiles, 1};
      }
      float* sums = sums_.data + (splits_k() ? strips.begin(strip) * sums_.stride : 0);
      multiply_strip(row, height, read_a(a.at(row, 0), height, block.depth), block, b, sums);
    }
  }

  /// The steps that the multiply loop takes for a tile of the block.
  [[nodiscard]] std::int64_t steps(const Block& block, std::int64_t columns) const {
    return block.depth * panels_in(std::min(columns, block.columns) + kernels_.panel_columns - 1);
  }

  [[nodiscard]] std::int64_t panels_in(std::int64_t columns) const {
    return columns >> std::countr_zero(static_cast<unsigned>(kernels_.panel_columns));
  }

  Rows read_a(const Strided& a, int rows, std::int64_t depth) {
    if (a_in_place()) return {a.floats(), a.row_stride};
    kernels_.load(a, rows, depth, a_copy_);
    return a_copy_;
  }

  /// Adds to the sums of each tile of the strip, and finishes the tile if the block is its last.
  void multiply_strip(std::int64_t row, int rows, Rows a, const Block& block, const Panels& b,
                      float* sums) {
    const bool finishes = block.k + block.depth == problem_.k;
    for (std::int64_t column = 0; column < block.columns; column += kTileColumns) {
      const auto columns =
          static_cast<int>(std::min<std::int64_t>(kTileColumns, block.columns - column));
      const Tile tile{row, block.column + column, rows, columns};
      const Rows tile_sums{splits_k() ? sums + column : sums, sums_.stride};

      prefetches_.clear();
      if (finishes) epilogue_.prefetch(tile, prefetches_);
      next_a_.deal(prefetches_);
      next_b_.deal(prefetches_);

      weights_.multiply()(
          {.rows = rows,
           .columns = columns,
           .depth = block.depth,
           .a = a,
           .b = b.from(panels_in(column)),
           .sums = tile_sums,
           .accumulate = block.k > 0,
           .prefetch = prefetches_.spread(steps(block, columns), kernels_.prefetch_bytes)});
      if (finishes) epilogue_.apply(tile, tile_sums);
    }
  }

  const Kernels& kernels_;
  const Problem& problem_;
  const Partition& parts_;
  WeightReader weights_;
  Epilogue epilogue_;
  /// One tile, or all of a task's if k has several blocks. Partial sums cannot wait in an output,
  /// which may be narrower than float32 or be an operand too.
  Rows sums_;
  Rows a_copy_;
  bool a_stays_cached_ = problem_.k <= l2_bytes() / 4 / size_of(problem_.a.dtype) / problem_.m;
  Lookahead next_a_;
  Lookahead next_b_;
  PrefetchList prefetches_;
};

std::size_t bytes_per_thread(const Contraction& plan, const Problem& problem,
                             const Partition& parts) {
  Arena counter;
  const Worker worker(plan, problem, parts, counter);
  return counter.used();
}

}  // namespace

void Contraction::run(const Problem& problem, int max_threads) const {
  const Partition parts = partition(kernels, problem, blocking, max_threads);
  const std::size_t bytes = bytes_per_thread(*this, problem, parts);
  std::byte* memory = workspace(bytes * parts.threads);
  const std::int64_t count = problem.batch.product() * parts.columns.parts() * parts.rows.parts();
  in_parallel(parts.threads, count, [&](Tasks& tasks) {
    Arena arena(memory + tasks.thread() * bytes);
    Worker worker(*this, problem, parts, arena);
    while (const auto task = tasks.take()) worker.run(*task);
  });
}

std::size_t Contraction::workspace_bytes(const Problem& problem, int max_threads) const {
  const Partition parts = partition(kernels, problem, blocking, max_threads);
  return bytes_per_thread(*this, problem, parts) * parts.threads;
}

}  // namespace sateen::detail::cpu
