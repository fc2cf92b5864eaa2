// Runs every CPU plan on a convolution, and compares each element with the definition in float64.
// The inputs are small integers, so every algorithm but Winograd's must be exact.
#pragma once

#include <numeric>

#include "support/cpu_check.h"

namespace sateen::detail::cpu::testing {

struct ConvCase {
  /// One axis with 3 taps and the same padding on both sides.
  static ConvAxis padded(std::int64_t input, std::int64_t padding) {
    return {.input = input, .taps = 3, .before = padding};
  }

  std::int64_t images = 1;
  std::int64_t groups = 1;
  /// Of one group.
  std::int64_t channels = 1;
  std::int64_t filters = 1;
  ConvAxis height;
  ConvAxis width;
  /// Of the result.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
};

/// For x [N, H, W, C] and weight [K, R, S, C / groups]; the result is [N, OH, OW, K].
inline std::vector<double> convolved(const ConvCase& c, const std::vector<double>& x,
                                     const std::vector<double>& weight, bool flip) {
  const auto element = [](const ConvAxis& axis, std::int64_t result, std::int64_t tap) {
    const std::int64_t place = result * axis.stride + tap * axis.dilation - axis.before;
    const bool real = place >= 0 && place % axis.input_dilation == 0;
    return real && place / axis.input_dilation < axis.input ? place / axis.input_dilation : -1;
  };
  const std::int64_t taps = c.height.taps * c.width.taps;
  const std::int64_t filters = c.groups * c.filters;
  std::vector<double> result(c.images * c.rows * c.columns * filters);
  for (std::int64_t pixel = 0; pixel < c.images * c.rows * c.columns; ++pixel) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const std::int64_t h = element(c.height, pixel / c.columns % c.rows, tap / c.width.taps);
      const std::int64_t w = element(c.width, pixel % c.columns, tap % c.width.taps);
      if (h < 0 || w < 0) continue;
      const std::int64_t from =
          (pixel / c.columns / c.rows * c.height.input + h) * c.width.input + w;
      for (std::int64_t f = 0; f < filters; ++f) {
        const double* a = &x[(from * c.groups + f / c.filters) * c.channels];
        const double* b = &weight[(f * taps + (flip ? taps - 1 - tap : tap)) * c.channels];
        result[pixel * filters + f] += std::transform_reduce(a, a + c.channels, b, 0.0);
      }
    }
  }
  return result;
}

/// An [N, H, W, C] array as a convolution's problem has it.
inline Matrix in_groups(const Matrix& array, std::int64_t groups, std::int64_t width) {
  return {array.data,
          array.dtype,
          array.row_stride,
          width > 1 ? array.column_stride : 0,
          {array.batch_strides[0], groups > 1 ? array.column_stride * width : 0,
           array.batch_strides[1]}};
}

/// The plain product of x [N, H, W, C] and weight [K, R, S, C / groups], without its output.
/// If `packed` is given, it receives the weight.
inline Product conv_problem(const ConvCase& c, const Matrix& x, const TensorView& weight, bool flip,
                            Packed* packed) {
  const auto in_torch_order = [](const Dims& d) { return Dims{d[0], d[3], d[1], d[2]}; };
  TensorView w{weight.data, weight.dtype, in_torch_order(weight.shape),
               in_torch_order(weight.strides)};
  if (packed != nullptr) {
    backend().pack_filter(*packed, w, {});
    w = *packed->filter;
  }
  Product p = plain_product(c.columns, c.channels * c.height.taps * c.width.taps, c.filters,
                            nullptr, nullptr, nullptr);
  p.batch = {c.images, c.groups, c.rows};
  p.a = in_groups(x, c.groups, c.channels);
  p.b = {static_cast<std::byte*>(w.data),
         w.dtype,
         w.strides[0],
         w.strides[1],
         {0, w.strides[0] * c.filters, 0}};
  p.packed = packed != nullptr;
  p.conv = {c.channels, c.height, c.width, ConvAlgorithm::automatic,
            p.packed ? packed->layouts.get() : nullptr};
  for (const auto& [axis, stride] :
       {std::pair{&p.conv->height, w.strides[2]}, {&p.conv->width, w.strides[3]}}) {
    axis->tap_stride = flip ? -stride : stride;
    if (flip) p.b.data += (axis->taps - 1) * stride * size_of(w.dtype);
  }
  return p;
}

/// Checks y = product + c + index + y in place, with random types and layouts; y clipped to what
/// every type holds exactly; and perhaps a reduction of y over random axes.
inline void check_every_conv_plan(Random& random, const ConvCase& c) {
  const auto any_float = [&] {
    return pick(random, {DType::float32, DType::float32, DType::float16, DType::bfloat16});
  };
  const DType dtype = any_float();
  const std::int64_t filters = c.groups * c.filters;
  const Dims shape{c.images, c.rows, c.columns, filters};
  const Array x(random, dtype, {c.images, c.height.input, c.width.input, c.groups * c.channels},
                random() % 4 == 0);
  const Array weight(random, dtype, {filters, c.height.taps, c.width.taps, c.channels},
                     random() % 4 == 0);
  const Array operand(random, any_float(), shape, true);
  std::vector<Array> outputs = {Array(random, DType::float32, shape, false),
                                Array(random, any_float(), shape, false)};
  const bool flip = random() % 3 == 0;
  Packed packed;
  Product p = conv_problem(c, x.matrix, weight.view(), flip, random() % 2 == 0 ? &packed : nullptr);

  const auto indexed = static_cast<int>(random() % 4);
  Dims steps{0, 0, 0, 0};
  Dims along_index{1, 1, 1, 1};
  steps[indexed] = shape[indexed] > 1 ? 1 : 0;
  along_index[indexed] = shape[indexed];
  const auto grouped = [&](const Matrix& array) { return in_groups(array, c.groups, c.filters); };
  p.indices = {grouped({nullptr, DType::float32, steps[2], steps[3], {steps[0], steps[1]}})};
  p.operands = {grouped(operand.matrix), grouped(outputs[0].matrix)};
  p.scalars = {256};
  p.program = {{{Op::product},
                {Op::operand, {0}},
                {Op::add, {0, 1}},
                {Op::index, {0}},
                {Op::add, {2, 3}},
                {Op::operand, {1}},
                {Op::add, {4, 5}},
                {Op::relu, {6}},
                {Op::scalar, {0}},
                {Op::minimum, {7, 8}}},
               {{6}, {9}}};

  std::vector<std::vector<double>> expected = {convolved(c, x.values(), weight.values(), flip), {}};
  const std::vector<double> added = operand.values();
  const std::vector<double> old = outputs[0].values();
  const std::vector<std::int64_t> indices = positions(shape, along_index);
  for (std::size_t i = 0; i < old.size(); ++i) {
    expected[0][i] += added[i] + static_cast<double>(indices[i]) + old[i];
    expected[1].push_back(std::clamp(expected[0][i], 0.0, 256.0));
  }
  // A wrong term is off by at least 1. Products are about 2 * sqrt(k).
  const double error = 2e-4 * std::sqrt(p.k);
  std::vector<double> tolerances = {error, error};
  if (random() % 2 == 0) {
    const Reduction kind = pick(random, {Reduction::sum, Reduction::max, Reduction::min});
    Dims kept = shape;
    for (int axis = 0; axis < 4; ++axis) kept[axis] = pick<std::int64_t>(random, {1, shape[axis]});
    outputs.emplace_back(random, DType::float32, kept, false);
    p.program.results.push_back({6, kind});
    expected.push_back(reduced(expected[0], shape, kept, kind));
    tolerances.push_back(error * std::sqrt(old.size()));
  }
  p.outputs.clear();
  std::vector<std::vector<std::byte>> before;
  std::vector<std::vector<std::byte>> gaps;
  for (const Array& output : outputs) {
    p.outputs.push_back(grouped(output.matrix));
    before.push_back(output.memory());
    gaps.push_back(output.gaps());
  }

  std::set<std::string> configs;
  for (const Candidate& candidate : backend().candidates(p)) {
    SCOPED_TRACE(concat(candidate.config, " for ", x.view().shape, " * ", weight.view().shape,
                        " = ", shape, " ", dtype, p.packed ? ", packed" : ""));
    ASSERT_TRUE(configs.insert(candidate.config).second);
    const bool exact = candidate.config.find("winograd") == std::string::npos;
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].restore(before[i]);
    candidate.plan->run(p, {});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const std::vector<double> got = outputs[i].values();
      for (std::size_t j = 0; j < got.size(); ++j) {
        const double tolerance = exact ? 0 : tolerances[i] + 2e-7 * std::abs(expected[i][j]);
        if (std::abs(got[j] - expected[i][j]) <= tolerance) continue;
        FAIL() << "output " << i << " has " << got[j] << " at " << j << ", not " << expected[i][j];
      }
      ASSERT_TRUE(outputs[i].gaps() == gaps[i]) << "output " << i;
    }
  }
  ASSERT_FALSE(configs.empty());
}

}  // namespace sateen::detail::cpu::testing
