// Sparse operands, and the rule of pruning written plainly, for tests of the CPU back end.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>

#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {

/// Which of a problem's matrices are sparse.
struct Sparsity {
  std::optional<Pattern> a = {};
  std::optional<Pattern> b = {};
  bool output = false;
};

inline Pattern any_pattern(Random& random) {
  if (random() % 4 == 0) return {};
  return {pick(random, {16, 32, 64, 128, 256}), pick(random, {4, 5, 6, 7, 8, 16, 17, 100, 256})};
}

inline Matrix matrix_of(const Sparse& sparse, std::int64_t row_stride = 1, const Dims& batch = {}) {
  return {static_cast<std::byte*>(sparse.storage.get()),
          sparse.dtype,
          row_stride,
          0,
          batch,
          sparse.form};
}

/// The `count` best of some places, in their order. Of equals the first wins.
inline std::vector<int> best(const std::vector<float>& scores, int count) {
  std::vector<int> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](int i) { return std::isnan(scores[i]) ? kInfinity : scores[i]; };
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return rank(a) > rank(b); });
  order.resize(count);
  std::sort(order.begin(), order.end());
  return order;
}

/// 1 for each place that is kept in a row-major matrix of scores, and 0 for the others.
inline std::vector<double> kept_places(const std::vector<double>& scores, std::int64_t rows,
                                       std::int64_t columns, Pattern pattern) {
  const auto score = [&](std::int64_t row, std::int64_t column) {
    const double value = column < columns ? scores[row * columns + column] : -kInfinity;
    return static_cast<float>(std::isnan(value) ? kInfinity : value);
  };
  std::vector<double> mask(scores.size());
  for (std::int64_t top = 0; top < rows; top += pattern.v) {
    const std::int64_t bottom = std::min(rows, top + pattern.v);
    for (std::int64_t left = 0; left < columns; left += pattern.m) {
      std::vector<float> sums(pattern.m);
      for (std::int64_t row = top; row < bottom; ++row) {
        for (int i = 0; i < pattern.m; ++i) sums[i] += score(row, left + i);
      }
      const std::vector<int> four = best(sums, 4);
      for (std::int64_t row = top; row < bottom; ++row) {
        std::vector<float> candidates(4);
        for (int i = 0; i < 4; ++i) candidates[i] = score(row, left + four[i]);
        for (const int i : best(candidates, 2)) {
          if (left + four[i] < columns) mask[row * columns + left + four[i]] = 1;
        }
      }
    }
  }
  return mask;
}

inline std::vector<double> magnitudes(std::vector<double> values) {
  for (double& value : values) value = std::abs(value);
  return values;
}

inline std::vector<double> masked(std::vector<double> values, const std::vector<double>& mask) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = mask[i] != 0 ? values[i] : 0;
  return values;
}

/// What pruning by magnitude leaves of a row-major matrix.
inline std::vector<double> pruned(const std::vector<double>& values, std::int64_t rows,
                                  std::int64_t columns, Pattern pattern) {
  return masked(values, kept_places(magnitudes(values), rows, columns, pattern));
}

/// The elements, or the mask, by way of an array in a random layout.
inline std::vector<double> expanded(Random& random, const Sparse& sparse, DType dtype) {
  const Array out(random, dtype, {sparse.form.rows, sparse.form.columns}, false);
  const std::vector<std::byte> gaps = out.gaps();
  sparse_backend().expand(sparse, out.view(), {});
  EXPECT_EQ(out.gaps(), gaps);
  return out.values();
}

/// Which rows of a sparse matrix stand for the batch axes and rows of a problem.
struct RowMap {
  /// `distinct` rows are what an output needs.
  RowMap(Random& random, const Dims& batch, std::int64_t m, bool distinct) : strides(batch) {
    Dims shape = batch;
    shape.push_back(m);
    strides.push_back(0);
    std::vector<int> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
    for (const int axis : order) {
      const bool repeats = shape[axis] == 1 || (!distinct && random() % 6 == 0);
      strides[axis] = repeats ? 0 : size;
      if (!repeats) size *= shape[axis];
    }
    for (int axis = 0; axis < shape.size(); ++axis) {
      for (const std::int64_t outer : std::exchange(rows, {})) {
        for (std::int64_t i = 0; i < shape[axis]; ++i) rows.push_back(outer + i * strides[axis]);
      }
    }
  }

  [[nodiscard]] Matrix matrix(const Sparse& sparse) const {
    return matrix_of(sparse, strides.back(), Dims(strides.begin(), strides.end() - 1));
  }

  /// The matrix's elements in the problem's order.
  [[nodiscard]] std::vector<double> pick_rows(const std::vector<double>& values) const {
    const auto columns = static_cast<std::int64_t>(values.size()) / size;
    std::vector<double> result;
    for (const std::int64_t row : rows) {
      std::copy_n(values.begin() + row * columns, columns, std::back_inserter(result));
    }
    return result;
  }

  Dims strides;
  std::int64_t size = 1;
  std::vector<std::int64_t> rows = {0};
};

}  // namespace sateen::detail::cpu::testing
