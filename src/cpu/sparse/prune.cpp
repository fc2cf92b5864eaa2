#include "cpu/sparse/prune.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "cpu/sparse/view_rows.h"

namespace sateen::detail::cpu {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::array<std::byte, 4> kZero = {};

/// NaN becomes +infinity.
float ordered(float score) { return score < kInfinity ? score : kInfinity; }

/// The two best of four scores, for each outcome of their six comparisons in `best_two`'s order.
constexpr std::array<Pair, 64> kBestTwo = [] {
  std::array<Pair, 64> table = {};
  for (int outcome = 0; outcome < 64; ++outcome) {
    std::array<int, 4> losses = {};
    for (int i = 0, bit = 0; i < 4; ++i) {
      for (int j = i + 1; j < 4; ++j) ++losses[(outcome >> bit++ & 1) != 0 ? i : j];
    }
    for (int i = 0, kept = 0; i < 4 && kept < 2; ++i) {
      if (losses[i] < 2) table[outcome][kept++] = i;
    }
  }
  return table;
}();

/// It has no branch, because scores are as good as random.
Pair best_two(float a, float b, float c, float d) {
  return kBestTwo[(a < b) + 2 * (a < c) + 4 * (a < d) + 8 * (b < c) + 16 * (b < d) + 32 * (c < d)];
}

void best_four(const float* sums, int count, std::uint8_t* columns) {
  // Insertion into a list that is sorted by score, behind any equals.
  for (int column = 0; column < count; ++column) {
    int place = std::min(column, 4);
    for (; place > 0 && sums[columns[place - 1]] < sums[column]; --place) {
      if (place < 4) columns[place] = columns[place - 1];
    }
    if (place < 4) columns[place] = static_cast<std::uint8_t>(column);
  }
  std::sort(columns, columns + 4);
}

/// Prunes a run of rows that share their columns, a piece of the width at a time.
class Pruner {
 public:
  Pruner(const Kernels& kernels, const TensorView& dense, const TensorView* scores,
         const Sparse& to)
      : kernels_(kernels), dense_(dense), given_(scores), form_(to.form), layout_(to) {}

  void run(Range rows) {
    const std::int64_t step = kPiece / form_.pattern.m;
    for (std::int64_t first = 0; first < form_.groups(); first += step) {
      const Range groups = {first, std::min(form_.groups(), first + step)};
      if (form_.pattern.gathers()) choose_columns(rows, groups);
      for (std::int64_t row = rows.begin; row < rows.end; ++row) choose_values(row, groups);
    }
  }

 private:
  /// Columns of a piece: a band's values then take at most 32 KB, and are written within L1.
  static constexpr int kPiece = 1024;

  void read_scores(std::int64_t row, Range groups) {
    const std::int64_t first = groups.begin * form_.pattern.m;
    const std::int64_t count = std::min(form_.columns, groups.end * form_.pattern.m) - first;
    const Strided from = view_row(given_ != nullptr ? *given_ : dense_, row).at(0, first);
    kernels_.load(from, 1, count, {scores_.data(), 0});
    const bool magnitudes = given_ == nullptr;
    for (std::int64_t i = 0; i < count; ++i) {
      scores_[i] = ordered(magnitudes ? std::abs(scores_[i]) : scores_[i]);
    }
    std::fill(&scores_[count], &scores_[(groups.end - groups.begin) * form_.pattern.m], -kInfinity);
  }

  void choose_columns(Range rows, Range groups) {
    const int m = form_.pattern.m;
    const std::int64_t count = (groups.end - groups.begin) * m;
    std::array<float, kPiece> sums = {};
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      read_scores(row, groups);
      for (std::int64_t i = 0; i < count; ++i) sums[i] += scores_[i];
    }
    std::transform(sums.begin(), sums.begin() + count, sums.begin(), ordered);
    std::uint8_t* const columns = layout_.row(rows.begin).columns;
    for (std::int64_t group = groups.begin; group < groups.end; ++group) {
      best_four(&sums[(group - groups.begin) * m], m, columns + 4 * group);
    }
  }

  void choose_values(std::int64_t row, Range groups) {
    static constexpr std::array<std::uint8_t, 4> kAll = {0, 1, 2, 3};
    read_scores(row, groups);
    const Strided from = view_row(dense_, row);
    const SparseRow to = layout_.row(row);
    const int m = form_.pattern.m;
    for (std::int64_t group = groups.begin; group < groups.end; ++group) {
      const std::uint8_t* columns = to.columns != nullptr ? to.columns + 4 * group : kAll.data();
      const float* scores = &scores_[(group - groups.begin) * m];
      const Pair kept =
          best_two(scores[columns[0]], scores[columns[1]], scores[columns[2]], scores[columns[3]]);
      to.set_positions(group, kept);
      for (const int i : {0, 1}) {
        const std::int64_t column = group * m + columns[kept[i]];
        copy_value(to.value(2 * group + i),
                   column < form_.columns ? from.at(0, column).data : kZero.data(), to.size);
      }
    }
  }

  const Kernels& kernels_;
  const TensorView& dense_;
  const TensorView* given_;
  SparseForm form_;
  SparseLayout layout_;
  std::array<float, kPiece + kMaxLanes> scores_;
};

}  // namespace

void prune_into(const Kernels& kernels, const TensorView& dense, const TensorView* scores,
                const Sparse& to) {
  const Pattern pattern = to.form.pattern;
  for_row_runs(to.form, pattern.gathers() ? pattern.v : kBandRows,
               [&](Range rows) { Pruner(kernels, dense, scores, to).run(rows); });
}

void prune_piece(const Kernels& kernels, float* values, int count, DType dtype, const SparseRow& to,
                 std::int64_t column) {
  alignas(kCacheLine) std::array<std::byte, kTileColumns * sizeof(float)> rounded;
  alignas(kCacheLine) std::array<float, kTileColumns> scores;
  const Strided row{rounded.data(), dtype, 0, 1};
  kernels.store({values, 0}, 1, count, row);
  kernels.load(row, 1, count, {scores.data(), 0});
  for (int i = 0; i < count; ++i) scores[i] = ordered(std::abs(scores[i]));
  for (int i = count; i % 4 != 0; ++i) {
    scores[i] = -kInfinity;
    copy_value(row.at(0, i).data, kZero.data(), to.size);
  }
  for (int first = 0; first < count; first += 4) {
    const std::int64_t group = (column + first) >> 2;
    const Pair kept =
        best_two(scores[first], scores[first + 1], scores[first + 2], scores[first + 3]);
    to.set_positions(group, kept);
    for (const int i : {0, 1}) {
      copy_value(to.value(2 * group + i), row.at(0, first + kept[i]).data, to.size);
    }
  }
}

}  // namespace sateen::detail::cpu
