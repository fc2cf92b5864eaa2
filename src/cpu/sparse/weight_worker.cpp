#include "cpu/sparse/weight_worker.h"

#include <algorithm>
#include <array>

#include "core/support.h"

namespace sateen::detail::cpu {
namespace {

/// Rows that are transposed back at once: whole vectors, and whole tiles.
constexpr int kUprightRows = 48;
/// Rows of a that are gathered at once, and stay in L1: the most that a shuffled loop takes.
constexpr int kStripRows = 8;

Strided as_matrix(float* data, std::int64_t row_stride, std::int64_t column_stride) {
  return {reinterpret_cast<std::byte*>(data), DType::float32, row_stride, column_stride};
}

std::int64_t band_start(std::int64_t row) { return row & -kBandRows; }

}  // namespace

SparseWeightWorker::SparseWeightWorker(const Kernels& kernels, const Product& problem,
                                       const Partition& parts, const Blocking& blocking,
                                       Epilogue& epilogue, Arena& arena)
    : kernels_(kernels),
      problem_(problem),
      parts_(parts),
      epilogue_(epilogue),
      b_(problem.b),
      pattern_(problem.b.sparse->pattern),
      indexed_(blocking.family == Blocking::Family::indexed),
      splits_k_(parts.depth.parts() > 1),
      capacity_(round_up(parts.rows.size(0), indexed_ ? kernels.lanes : 1)),
      part_floats_(capacity_ * kBandedColumns) {
  const std::int64_t tiles = splits_k_ ? ceil_div(parts.columns.size(0), kTileColumns) : 1;
  const std::int64_t groups = ceil_div(parts.depth.size(0), pattern_.m);
  sums_ = arena.take<float>(tiles * problem.parts * part_floats_);
  // The spare vector takes what `load` writes past an entry's rows, and an odd number of them keeps
  // the kept columns out of each other's sets in L1.
  const auto padded = [&](std::int64_t floats) {
    return ((ceil_div(floats, kernels.lanes) + 1) | 1) * kernels.lanes;
  };
  if (indexed_) {
    a_.stride = padded(capacity_);
    a_.data = arena.take<float>(groups * pattern_.m * a_.stride);
    // The kept columns leave three eighths of L1 to the weight and the sums that pass through.
    step_groups_ =
        std::min<std::int64_t>(l1_bytes() * 5 / 8 / (4 * capacity_ * size_of(DType::float32)), 24);
    values_ = arena.take<float>((2 * step_groups_ + 1) * kBandRows);
    offsets_ = arena.take<std::uint32_t>((2 * step_groups_ + 1) * kBandRows);
    upright_ = arena.take<float>(std::size_t{kUprightRows} * kTileColumns * problem.parts);
  } else {
    a_.stride = padded(groups * pattern_.m);
    a_.data = arena.take<float>(capacity_ * a_.stride);
    gathered_.stride = pattern_.gathers() ? padded(4 * groups) : 0;
    gathered_.data = arena.take<float>(kStripRows * gathered_.stride);
  }
}

template <class Use>
void SparseWeightWorker::for_runs(int most, Use use) const {
  for (std::int64_t row = rows_.begin; row < rows_.end;) {
    const std::int64_t first = row % problem_.m;
    const auto count =
        static_cast<int>(std::min<std::int64_t>({most, problem_.m - first, rows_.end - row}));
    use(row / problem_.m, first, row - rows_.begin, count);
    row += count;
  }
}

void SparseWeightWorker::run(std::int64_t task) {
  const Grid<Range> cells = parts_.ranges(task);
  for (std::int64_t row = cells[kRows].begin; row < cells[kRows].end; ++row) {
    rows_ = parts_.rows.range(row);
    for (std::int64_t column = cells[kColumns].begin; column < cells[kColumns].end; ++column) {
      multiply_cell(parts_.columns.range(column));
    }
  }
}

void SparseWeightWorker::multiply_cell(Range columns) {
  for (std::int64_t k_part = 0; k_part < parts_.depth.parts(); ++k_part) {
    depth_ = parts_.depth.range(k_part);
    lay_out_a();
    float* sums = sums_;
    for (std::int64_t first = columns.begin; first < columns.end; first += kTileColumns) {
      const Range tile = {first, std::min(columns.end, first + kTileColumns)};
      for (int part = 0; part < problem_.parts; ++part) {
        const Range b_rows = {part * problem_.n + tile.begin, part * problem_.n + tile.end};
        if (problem_.k == 0) {
          std::fill_n(sums + part * part_floats_, part_floats_, 0);
        } else if (indexed_) {
          multiply_indexed(b_rows, sums + part * part_floats_);
        } else {
          multiply_shuffled(b_rows, sums + part * part_floats_);
        }
      }
      if (depth_.end == problem_.k) finish(tile, sums);
      if (splits_k_) sums += problem_.parts * part_floats_;
    }
  }
}

void SparseWeightWorker::lay_out_a() {
  if (problem_.k == 0 || (rows_.begin == laid_row_ && depth_.begin == laid_k_)) return;
  laid_row_ = rows_.begin;
  laid_k_ = depth_.begin;
  const std::int64_t depth = depth_.end - depth_.begin;
  const std::int64_t padding = round_up(depth, pattern_.m) - depth;
  for_runs(height(), [&](std::int64_t entry, std::int64_t row, std::int64_t to, int count) {
    const Strided from = parts_.batch.at(problem_.a, entry).at(row, depth_.begin);
    if (indexed_) return kernels_.load(from.transposed(), depth, count, {a_.data + to, a_.stride});
    kernels_.load(from, count, depth, {a_.data + to * a_.stride, a_.stride});
  });
  // Lanes without a row are multiplied too, and what was left in them might be subnormal and slow.
  const std::int64_t lines = indexed_ ? depth : height();
  const std::int64_t used = indexed_ ? height() : depth;
  const std::int64_t spare = indexed_ ? round_up(used, kernels_.lanes) - used : padding;
  for (std::int64_t line = 0; line < lines && spare > 0; ++line) {
    std::fill_n(a_.data + line * a_.stride + used, spare, 0);
  }
  if (indexed_) std::fill_n(a_.data + depth * a_.stride, padding * a_.stride, 0);
}

Band SparseWeightWorker::band(std::int64_t row) const {
  const SparseRow first = b_.row(row);
  const std::int64_t group = depth_.begin / pattern_.m;
  return {.values = first.value(2 * group),
          .positions = first.positions + group / kWordGroups * first.width,
          .columns = first.columns != nullptr ? first.columns + 4 * group : nullptr,
          .dtype = problem_.b.dtype,
          .width = first.width,
          .group_columns = pattern_.m,
          .groups = ceil_div(depth_.end - depth_.begin, pattern_.m)};
}

void SparseWeightWorker::multiply_indexed(Range b_rows, float* sums) {
  std::array<Band, kBandedColumns / kBandRows> bands;
  const std::int64_t first_row = band_start(b_rows.begin);
  const std::int64_t count = ceil_div(b_rows.end - first_row, kBandRows);
  for (int i = 0; i < count; ++i) bands[i] = band(first_row + std::int64_t{i} * kBandRows);

  // A few groups at a time, so that the columns of a that they keep stay in L1 from band to band.
  const Cut steps(bands[0].groups, step_groups_, 1);
  for (std::int64_t step = 0; step < steps.parts(); ++step) {
    for (int i = 0; i < count; ++i) {
      Band& band = bands[i];
      band.first_group = steps.begin(step);
      band.groups = steps.size(step);
      kernels_.decode_band(band, static_cast<int>(a_.stride * sizeof(float)), offsets_);
      const Strided kept =
          Strided{band.values, band.dtype, band.width, 1}.at(2 * band.first_group, 0);
      if (band.dtype != DType::float32) {
        kernels_.load(kept, 1, 2 * band.groups * band.width, {values_, 0});
      }
      kernels_.multiply_indexed({.rows = band.width,
                                 .columns = height(),
                                 .count = 2 * band.groups,
                                 .values = band.dtype == DType::float32 ? kept.floats() : values_,
                                 .offsets = offsets_,
                                 .stride = band.width,
                                 .dense = a_.data,
                                 .sums = {sums + i * capacity_ * kBandRows, capacity_},
                                 .accumulate = depth_.begin > 0 || step > 0});
    }
  }
}

void SparseWeightWorker::multiply_shuffled(Range b_rows, float* sums) {
  // How many bands go together decides the order of their sums, so it must not depend on where a
  // task starts. Tasks start on a multiple of kShuffledBands unless the parts do not.
  int most = kShuffledBands;
  if (pattern_.gathers()) most = std::min(most, pattern_.v / kBandRows);
  const int span = most * kBandRows;
  if (problem_.parts > 1 && problem_.n % span != 0) most = 1;

  for (std::int64_t row = band_start(b_rows.begin); row < b_rows.end;) {
    const Band first = band(row);
    const int bands = row + span <= b_rows.end ? most : 1;
    for (int strip = 0; strip < height(); strip += kStripRows) {
      const int rows = std::min(kStripRows, height() - strip);
      const Rows a = {a_.data + strip * a_.stride, a_.stride};
      if (pattern_.gathers()) kernels_.gather_columns(first, a, rows, gathered_);
      kernels_.multiply_shuffled(
          {.rows = rows,
           .band = first,
           .bands = bands,
           .band_values = b_.band_values(),
           .band_words = b_.band_words(),
           // A single pass is already waiting for memory.
           .prefetched_rows = height() > 4 ? strip : -1,
           .dense = pattern_.gathers() ? gathered_ : a,
           .sums = {sums + std::int64_t{strip} * kBandedColumns, kBandedColumns},
           .accumulate = depth_.begin > 0});
    }
    row += std::int64_t{bands} * kBandRows;
    sums += std::int64_t{bands} * kBandRows;
  }
}

void SparseWeightWorker::finish(Range columns, float* sums) {
  const auto width = static_cast<int>(columns.end - columns.begin);
  for_runs(kUprightRows, [&](std::int64_t entry, std::int64_t row, std::int64_t from, int count) {
    Epilogue::Products products;
    for (int part = 0; part < problem_.parts; ++part) {
      float* const banded = sums + part * part_floats_;
      const std::int64_t skip = (part * problem_.n + columns.begin) % kBandRows;
      if (indexed_) {
        products[part] = {upright_ + std::int64_t{part} * kUprightRows * kTileColumns,
                          kTileColumns};
        kernels_.load(as_matrix(banded, 1, capacity_).at(from, skip), count, width, products[part]);
      } else {
        products[part] = {banded + from * kBandedColumns + skip, kBandedColumns};
      }
    }
    epilogue_.select(entry);
    for (int done = 0; done < count; done += kTileRows) {
      epilogue_.apply({row + done, columns.begin, std::min(kTileRows, count - done), width},
                      products);
      for (int part = 0; part < problem_.parts; ++part) {
        products[part].data += kTileRows * products[part].stride;
      }
    }
  });
}

}  // namespace sateen::detail::cpu
