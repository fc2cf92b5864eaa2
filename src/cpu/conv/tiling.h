// Cuts a convolution's result into rectangles, shares them out, and finishes them.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/runtime/partition.h"

namespace sateen::detail::cpu {

/// Tiles that lie side by side in one image.
struct TileRun {
  /// The first one's position in the range that is being visited.
  std::int64_t index = 0;
  std::int64_t tiles = 0;
  std::int64_t image = 0;
  /// The results that they cover, without those that would lie beyond the map.
  Range rows;
  Range columns;
  /// The number of the first of them.
  std::int64_t pixel = 0;
};

/// Tiles are numbered along the rows, image after image.
class Tiling {
 public:
  /// Runs have at most `run` tiles.
  Tiling(const Product& problem, std::int64_t height, std::int64_t width, std::int64_t run)
      : height_(height),
        width_(width),
        run_(run),
        rows_(problem.batch[Convolution::kHeight]),
        columns_(problem.m),
        down_(ceil_div(rows_, height)),
        across_(ceil_div(columns_, width)),
        count_(problem.batch[Convolution::kImages] * down_ * across_) {}

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// The run that starts `index` tiles into a range.
  [[nodiscard]] TileRun run_at(Range tiles, std::int64_t index) const {
    const std::int64_t line = (tiles.begin + index) / across_;
    const std::int64_t first = (tiles.begin + index) % across_;
    const std::int64_t count = std::min({run_, across_ - first, tiles.size() - index});
    const std::int64_t image = line / down_;
    const std::int64_t y = line % down_ * height_;
    const std::int64_t x = first * width_;
    return {index,
            count,
            image,
            {y, std::min(y + height_, rows_)},
            {x, std::min(x + count * width_, columns_)},
            (image * rows_ + y) * columns_ + x};
  }

  /// From the first pixel that the tiles cover to the last.
  [[nodiscard]] Range pixels(Range tiles) const {
    const TileRun last = run_at(tiles, tiles.size() - 1);
    return {run_at(tiles, 0).pixel,
            last.pixel + (last.rows.size() - 1) * columns_ + last.columns.size()};
  }

  template <class Visit>
  void for_each_run(Range tiles, Visit visit) const {
    for (std::int64_t index = 0; index < tiles.size();) {
      const TileRun run = run_at(tiles, index);
      visit(run);
      index += run.tiles;
    }
  }

  /// A cell is at most `most_tiles`, as its rows, by `columns` filters of one group.
  [[nodiscard]] Partition partition(const Product& flat, double cycles, std::int64_t most_tiles,
                                    std::int64_t columns) const;

 private:
  std::int64_t height_;
  std::int64_t width_;
  std::int64_t run_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t down_;
  std::int64_t across_;
  std::int64_t count_;
};

/// Calls `visit(group, tiles, filters)` for each cell of a task.
template <class Visit>
void for_each_cell(const Partition& parts, std::int64_t task, Visit visit) {
  const auto [groups, columns, rows] = parts.ranges(task);
  for (std::int64_t group = groups.begin; group < groups.end; ++group) {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      for (std::int64_t column = columns.begin; column < columns.end; ++column) {
        visit(group, parts.rows.range(row), parts.columns.range(column));
      }
    }
  }
}

/// Selects the entry of `flat` that holds some pixels, and returns their place in it. A row of the
/// result always lies in one entry.
inline Tile select_pixels(Epilogue& epilogue, const Product& flat, const Partition& parts,
                          std::int64_t group, Range pixels, Range filters) {
  const std::int64_t entry = parts.batch.shared() > 1 ? pixels.begin / flat.m : 0;
  epilogue.select(group * parts.batch.shared() + entry);
  return {pixels.begin - entry * flat.m, filters.begin, static_cast<int>(pixels.size()),
          static_cast<int>(filters.size())};
}

}  // namespace sateen::detail::cpu
