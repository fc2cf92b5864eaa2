// Interprets a Map one tile at a time. Floats go through the epilogue's vector kernels.
#pragma once

#include <vector>

#include "core/map.h"
#include "cpu/runtime/memory.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// How a map's loops are cut into tiles, and which values change within one.
struct MapTiling {
  MapTiling(const Kernels& kernels, const Map& map);

  /// The columns are the map's inner axis. The rows are another, or -1.
  int row_axis = -1;
  int rows = 1;
  int columns;
  /// The floats between a register's rows.
  int pitch;
  /// Along each axis.
  Dims tiles;
  std::vector<bool> by_row;
  std::vector<bool> by_column;
  /// Along the kept axes together, and along the others.
  std::int64_t output_tiles;
  std::int64_t reduced_tiles;
  /// A tile's totals, padding included.
  int totals;
  /// A reduction with few output tiles cuts its terms into these, whatever the number of threads.
  int segments = 1;
};

/// One thread's interpreter.
class MapWorker {
 public:
  MapWorker(const Kernels& kernels, const Map& map, const MapTiling& tiling, Arena& arena);

  /// Finishes a tile of the output; they are numbered along the kept axes.
  void run(std::int64_t output_tile);
  /// The same in two steps, where there are several segments. Each leaves a tile's totals.
  void reduce_segment(std::int64_t output_tile, std::int64_t segment, double* totals);
  /// A segment's totals lie `stride` after those of the one before.
  void merge_segments(std::int64_t output_tile, const double* totals, std::int64_t stride);

 private:
  /// An integer register holds only the rows and the columns along which it changes.
  struct Integers {
    std::int64_t* data = nullptr;
    std::int64_t row_stride = 0;
    std::int64_t column_stride = 0;

    [[nodiscard]] std::int64_t& at(std::int64_t row, std::int64_t column) const {
      return data[row * row_stride + column * column_stride];
    }
  };

  void move_to(int first_axis, int end_axis, std::int64_t tile);
  [[nodiscard]] Strided tile_of(const Map::Array& array) const;
  [[nodiscard]] Rows in_place(const Strided& tile) const;

  /// Returns whether it has also stored the result.
  bool evaluate(bool may_store);
  void evaluate_scalars(int i);
  void load(int i);
  void reduce(std::int64_t first_tile, std::int64_t end_tile);
  void accumulate(bool first);
  void store_totals();
  void store(int rows, int columns) const;

  [[nodiscard]] float& number(int i, std::int64_t row, std::int64_t column) const {
    return floats_[i].data[row * floats_[i].stride + column];
  }
  /// Visits the places at which an instruction has a value of its own.
  void for_each_place(int i, auto visit) const;

  const Kernels& kernels_;
  const Map& map_;
  const MapTiling& tiling_;
  /// Each instruction's own memory, and where its value is now.
  Rows* slots_;
  Rows* floats_;
  Integers* integers_;
  /// Elements on their way to or from scattered places.
  std::int64_t* packed_;
  double* totals_;
  Integers integer_totals_;
  float* rounded_totals_;

  Dims corner_;
  int rows_ = 1;
  int columns_ = 1;
};

}  // namespace sateen::detail::cpu
