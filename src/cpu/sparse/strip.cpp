#include "cpu/sparse/strip.h"

#include <algorithm>

#include "core/support.h"

namespace sateen::detail::cpu {

SparseStrip::SparseStrip(const Kernels& kernels, const Matrix& a, std::int64_t depth, Arena& arena)
    : kernels_(kernels), a_(a), layout_(a) {
  const std::int64_t entries = 2 * ceil_div(depth, a.sparse->pattern.m) * kTileRows;
  values_ = arena.take<float>(entries + kMaxLanes);
  offsets_ = arena.take<std::uint32_t>(entries);
  narrow_ = arena.take<std::byte>(a.dtype == DType::float32 ? 0 : entries * size_of(a.dtype));
}

void SparseStrip::read(std::int64_t first, int rows, std::int64_t k, std::int64_t depth) {
  const int m = a_.sparse->pattern.m;
  const std::int64_t first_group = k / m;
  const std::int64_t groups = ceil_div(depth, m);
  const std::int64_t row_bytes = std::int64_t{kernels_.panel_columns} * size_of(DType::float32);
  std::byte* const values =
      a_.dtype == DType::float32 ? reinterpret_cast<std::byte*>(values_) : narrow_;
  std::uint32_t* const offsets = offsets_;
  common_ = depth / m * 2;
  for (int row = 0; row < rows; ++row) {
    const SparseRow from = layout_.row(first + row * a_.row_stride);
    for (std::int64_t group = 0; group < groups; ++group) {
      const Pair kept = from.kept_columns(first_group + group);
      for (const int i : {0, 1}) {
        const std::int64_t entry = (2 * group + i) * kTileRows + row;
        copy_value(values + entry * from.size, from.value(2 * (first_group + group) + i),
                   from.size);
        offsets[entry] = static_cast<std::uint32_t>((group * m + kept[i]) * row_bytes);
      }
    }
    std::int64_t& count = counts_[row] = common_;
    while (count < 2 * groups && offsets[count * kTileRows + row] < depth * row_bytes) ++count;
  }
  if (a_.dtype != DType::float32) {
    kernels_.load({narrow_, a_.dtype, 0, 1}, 1, 2 * groups * kTileRows, {values_, 0});
  }
}

void SparseStrip::multiply(const TileProduct& tile) const {
  const int width = kernels_.panel_columns;
  for (int panel = 0; panel * width < tile.columns; ++panel) {
    const IndexedProduct all = {
        .rows = tile.rows,
        .columns = std::min(width, tile.columns - panel * width),
        .count = common_,
        .values = values_,
        .offsets = offsets_,
        .stride = kTileRows,
        .dense = tile.b.from(panel).first.floats(),
        .sums = {tile.sums.data + std::int64_t{panel} * width, tile.sums.stride},
        .accumulate = tile.accumulate};
    kernels_.multiply_indexed(all);
    for (int row = 0; row < tile.rows; ++row) {
      if (counts_[row] == common_) continue;
      IndexedProduct edge = all;
      edge.rows = 1;
      edge.count = counts_[row] - common_;
      edge.values += common_ * kTileRows + row;
      edge.offsets += common_ * kTileRows + row;
      edge.sums.data += row * all.sums.stride;
      edge.accumulate = true;
      kernels_.multiply_indexed(edge);
    }
  }
}

}  // namespace sateen::detail::cpu
