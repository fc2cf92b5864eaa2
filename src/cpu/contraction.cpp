#include "cpu/contraction.h"

#include <algorithm>

#include "core/support.h"
#include "cpu/memory.h"
#include "cpu/threads.h"
#include "cpu/weights.h"

namespace sateen::detail::cpu {
namespace {

/// Shares the fetching of the next block of b among the last tiles that use the present one, so
/// that it arrives behind their arithmetic.
class Lookahead {
 public:
  Lookahead() = default;
  Lookahead(const Kernels& kernels, const Panels& next, std::int64_t panels, std::int64_t depth,
            std::int64_t tiles) {
    next_ = next;
    bytes_ = depth * kernels.tile_columns * size_of(next.first.dtype);
    panels_ = panels;
    // As thinly as the tiles allow, down to a line for every second step.
    const std::int64_t row_bytes = bytes_ / depth;
    tiles_per_panel_ = std::clamp<std::int64_t>(tiles / panels, 1, ceil_div(row_bytes, 32));
    step_ = std::min<std::int64_t>(ceil_div(row_bytes, tiles_per_panel_), kernels.prefetch_bytes);
    if (tiles_per_panel_ * step_ < row_bytes) panels_ = 0;
    wait_ = tiles - tiles_per_panel_ * panels;
    depth_ = depth;
  }

  /// The next tile's share, or `idle`.
  Prefetch next(const std::byte* idle) {
    if (wait_-- > 0 || panel_ >= panels_) return {idle, 0};
    const Prefetch share{next_[panel_].data + part_ * step_ * depth_, step_};
    if (++part_ == tiles_per_panel_) {
      part_ = 0;
      ++panel_;
    }
    return share;
  }

 private:
  Panels next_;
  std::int64_t bytes_ = 0, panels_ = 0, tiles_per_panel_ = 0, step_ = 0, wait_ = 0, depth_ = 0;
  std::int64_t panel_ = 0, part_ = 0;
};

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
        sums_(arena.take<float>(parts.depth.parts() > 1 ? parts.rows.size(0) * block_columns()
                                                        : kTileRows * kernels_.tile_columns)),
        // A line more than needed keeps the rows out of each other's sets in L1.
        a_copy_{nullptr, round_up(parts.depth.size(0), kLineFloats) + kLineFloats} {
    if (!a_in_place()) a_copy_.data = arena.take<float>(kTileRows * a_copy_.stride);
  }

  /// Tasks count through the rows first, so that consecutive ones use the same blocks of b.
  void run(std::int64_t task) {
    const std::int64_t row_part = task % parts_.rows.parts();
    epilogue_.select(block_of(task, 0).entry);
    for (std::int64_t k_part = 0; k_part < parts_.depth.parts(); ++k_part) {
      const bool last = k_part + 1 == parts_.depth.parts();
      multiply(parts_.rows.begin(row_part), parts_.rows.size(row_part), block_of(task, k_part),
               last ? block_of(task + 1, 0) : block_of(task, k_part + 1));
    }
  }

 private:
  static constexpr std::int64_t kLineFloats = kCacheLine / sizeof(float);

  [[nodiscard]] std::int64_t block_columns() const {
    return round_up(parts_.columns.size(0), kernels_.tile_columns);
  }

  [[nodiscard]] bool a_in_place() const {
    return problem_.a.dtype == DType::float32 && problem_.a.column_stride == 1;
  }

  [[nodiscard]] Block block_of(std::int64_t task, std::int64_t k_part) const {
    const std::int64_t strip = task / parts_.rows.parts();
    const std::int64_t column_part = strip % parts_.columns.parts();
    return {strip / parts_.columns.parts(), parts_.columns.begin(column_part),
            parts_.columns.size(column_part), parts_.depth.begin(k_part),
            parts_.depth.size(k_part)};
  }

  Rows read_a(const Strided& a, int rows, std::int64_t depth) {
    if (a_in_place()) return {a.floats(), a.row_stride};
    kernels_.load(a, rows, depth, a_copy_);
    return a_copy_;
  }

  /// Adds some rows of a times one block of b to the sums, and finishes each tile that is complete.
  void multiply(std::int64_t first_row, std::int64_t rows, const Block& block, const Block& next) {
    const int width = kernels_.tile_columns;
    const std::int64_t panels = ceil_div(block.columns, width);
    const bool completes = block.k + block.depth == problem_.k;
    const Cut strips(rows, kTileRows, 1);
    Strided a;
    Panels b{{}, 0, kernels_.multiply_outer};
    Lookahead lookahead;
    if (block.depth > 0) {
      a = batch_entry(problem_.a, problem_.batch, block.entry).at(0, block.k);
      b = weights_.read(block);
      if (problem_.packed && next.entry < problem_.batch.product() &&
          (next.column != block.column || next.k != block.k)) {
        lookahead = Lookahead(kernels_, weights_.locate(next), ceil_div(next.columns, width),
                              block.depth, strips.parts() * panels);
      }
    }

    float* sums = sums_;
    for (std::int64_t strip = 0; strip < strips.parts(); ++strip) {
      Tile tile{.row = first_row + strips.begin(strip),
                .rows = static_cast<int>(strips.size(strip))};
      const Rows a_rows = read_a(a.at(tile.row, 0), tile.rows, block.depth);
      for (std::int64_t panel = 0; panel < panels; ++panel) {
        tile.column = block.column + panel * width;
        tile.columns = static_cast<int>(std::min<std::int64_t>(width, problem_.n - tile.column));
        if (completes) epilogue_.prefetch(tile);
        b.multiply({.rows = tile.rows,
                    .columns = tile.columns,
                    .depth = block.depth,
                    .a = a_rows.data,
                    .a_stride = a_rows.stride,
                    .b = b[panel],
                    .sums = sums,
                    .accumulate = block.k > 0,
                    .prefetch = lookahead.next(reinterpret_cast<std::byte*>(sums))});
        if (completes) epilogue_.apply(tile, {sums, width});
        if (parts_.depth.parts() > 1) sums += std::int64_t{tile.rows} * width;
      }
    }
  }

  const Kernels& kernels_;
  const Problem& problem_;
  const Partition& parts_;
  WeightReader weights_;
  Epilogue epilogue_;
  /// One tile, or all of a task's if k has several blocks. Partial sums cannot wait in an output,
  /// which may be narrower than float32 or be an operand too.
  float* sums_;
  Rows a_copy_;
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
