// A call with its arrays and its result in float64, for any device and candidate.
//
// To run one on a GPU: copy each array's `memory()` there, pass the `view_in` of each to `draft`,
// run that, `restore` the output from the device's copy, and ask whether it `agrees`.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ops/drafts.h"
#include "sateen/sateen.h"
#include "support/host_array.h"

namespace sateen::test {

using Views = std::span<const TensorView>;

inline constexpr double kFloatEpsilon = detail::element_type(DType::float32).epsilon;

struct Case {
  /// The inputs, the epilogue's operands and the output. In place, the output is an input, so every
  /// run needs the memory as it was at first.
  std::vector<Array> arrays;
  std::size_t output = 0;
  /// Takes a view of each array.
  std::function<detail::Draft(Views)> draft;
  /// In row-major order: each result, and how far from it float32 arithmetic may end.
  std::vector<double> expected;
  std::vector<double> allowed;
  /// What lies between the output's elements, and must stay.
  std::vector<std::byte> gaps;

  /// Returns its position.
  std::size_t add(const Array& array) {
    arrays.push_back(array);
    return arrays.size() - 1;
  }

  [[nodiscard]] std::vector<TensorView> host_views() const {
    std::vector<TensorView> views(arrays.size());
    std::ranges::transform(arrays, views.begin(), &Array::view);
    return views;
  }

  [[nodiscard]] ::testing::AssertionResult agrees() const {
    const Array& out = arrays[output];
    const detail::ElementType& type = detail::element_type(out.matrix.dtype);
    const std::vector<double> got = out.values();
    for (std::size_t i = 0; i < got.size(); ++i) {
      const double want = expected[i];
      const double rounding = type.epsilon / 2 * (std::abs(want) + allowed[i]) + type.smallest;
      if (std::isnan(want)   ? std::isnan(got[i])
          : std::isinf(want) ? got[i] == want
                             : std::abs(got[i] - want) <= allowed[i] + rounding) {
        continue;
      }
      return ::testing::AssertionFailure()
             << "element " << i << " of " << to_string(out.view().shape) << " is " << got[i]
             << ", not " << want << " within " << allowed[i] + rounding;
    }
    if (out.gaps() == gaps) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "it wrote between the output's elements";
  }
};

/// Without gaps. `order` lists the axes from the outermost; by default they are row-major.
inline Dims dense_strides(const Dims& shape, Dims order = {}) {
  while (order.size() < shape.size()) order.push_back(order.size());
  Dims strides = shape;
  std::int64_t span = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    const auto axis = static_cast<int>(order[i]);
    strides[axis] = std::exchange(span, span * std::max<std::int64_t>(shape[axis], 1));
  }
  return strides;
}

inline void fill_normal(Random& random, const Array& array, double mean = 0) {
  std::normal_distribution<double> normal(mean);
  array.assign([&](std::int64_t) { return normal(random); });
}

inline DType any_float(Random& random) {
  return pick(random, {DType::float32, DType::float16, DType::bfloat16});
}

enum class Ending : std::uint8_t {
  plain,
  /// relu(acc) * 2 + residual + index(-2), which a kernel does itself.
  residual,
  /// The first half of the last axis less the second, which takes two passes. That axis is even.
  halves,
};

/// Applies the ending to what a case expects, for a result of the given shape, and adds its arrays.
/// `strides` lays one out. Returns what makes the epilogue.
inline std::function<Epilogue(Views)> add_ending(Random& random, Case& c, Ending ending, Dims shape,
                                                 DType dtype,
                                                 const std::function<Dims(const Dims&)>& strides) {
  std::function<Epilogue(Views)> epilogue = [](Views) { return Epilogue{}; };
  const std::int64_t columns = shape.back();
  if (ending == Ending::residual) {
    const std::size_t residual = c.add({random, dtype, shape, strides(shape)});
    const std::vector<double> values = c.arrays[residual].values();
    for (std::int64_t i = 0; i < shape.product(); ++i) {
      const auto row = static_cast<double>(i / columns % shape[shape.size() - 2]);  // NOLINT
      c.expected[i] = std::max(c.expected[i], 0.0) * 2 + values[i] + row;
      c.allowed[i] = 2 * c.allowed[i] + 2 * kFloatEpsilon * (std::abs(c.expected[i]) + row + 2);
    }
    epilogue = [residual](Views views) {
      return Epilogue(relu(acc) * 2 + load(views[residual]) + index(-2));
    };
  } else if (ending == Ending::halves) {
    const std::int64_t half = shape.back() /= 2;
    for (std::int64_t i = 0; i < shape.product(); ++i) {
      const std::int64_t first = i / half * columns + i % half;
      c.expected[i] = c.expected[first] - c.expected[first + half];
      c.allowed[i] =
          c.allowed[first] + c.allowed[first + half] + kFloatEpsilon * std::abs(c.expected[i]);
    }
    epilogue = [](Views) {
      const std::vector<Expr> halves = chunk(acc, 2);
      return Epilogue(halves[0] - halves[1]);
    };
  }
  c.output = c.add({random, dtype, shape, strides(shape)});
  // No case expects it, so an element that is not written shows.
  c.arrays[c.output].assign([](std::int64_t) { return -12345; });
  c.gaps = c.arrays[c.output].gaps();
  return epilogue;
}

}  // namespace sateen::test
