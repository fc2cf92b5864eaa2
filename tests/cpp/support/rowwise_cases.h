// Norms and pooling by their definitions in float64, and the cases that every kernel must pass.
#pragma once

#include <optional>

#include "support/cases.h"

namespace sateen::test {

enum class RowLayout : std::uint8_t {
  /// A norm's features, or an image's channels, are adjacent.
  last,
  /// A norm's rows are adjacent; an image is NCHW.
  first,
  /// Any order, with gaps and negative strides, and in an input zero ones.
  scattered,
};

struct NormSpec {
  DType dtype = DType::float32;
  /// Two axes or more.
  Dims shape;
  bool centred = true;
  bool weight = true;
  /// Ignored unless `centred`.
  bool bias = true;
  /// Of the weight and the bias; by default `dtype`.
  std::optional<DType> affine_dtype = {};
  RowLayout x_layout = RowLayout::last;
  RowLayout out_layout = RowLayout::last;
  /// The ending must then be plain.
  bool in_place = false;
  /// x is normal with this mean and deviation. With a deviation of 0, a layer norm must give
  /// exactly its bias.
  double mean = 0;
  double deviation = 1;
  double eps = 1e-5;
  /// Whether one element of x is NaN.
  bool nan = false;
  Ending ending = Ending::plain;
};

inline std::string describe(const NormSpec& s) {
  return detail::concat(s.dtype, s.centred ? " layer_norm of " : " rms_norm of ", s.shape,
                        s.weight ? ", weight" : "", s.bias ? ", bias" : "", " in ",
                        s.affine_dtype.value_or(s.dtype), ", layouts ",
                        static_cast<int>(s.x_layout), " and ", static_cast<int>(s.out_layout),
                        s.in_place ? ", in place" : "", ", mean ", s.mean, ", deviation ",
                        s.deviation, s.nan ? ", NaN" : "", ", ending ", static_cast<int>(s.ending));
}

inline Dims norm_strides(Random& random, const Dims& shape, RowLayout layout, bool may_broadcast) {
  if (layout == RowLayout::scattered) return random_strides(random, shape, may_broadcast);
  Dims order;
  for (int axis = 0; layout == RowLayout::first && axis < shape.size(); ++axis) {
    order.push_back((axis + shape.size() - 1) % shape.size());
  }
  return dense_strides(shape, order);
}

inline void expect_norm(Case& c, const NormSpec& s, std::span<const double> x,
                        const std::vector<double>& weight, const std::vector<double>& bias) {
  const auto n = static_cast<double>(x.size());
  double mean = 0;
  double square = 0;
  for (const double value : x) mean += value - x[0];
  mean = s.centred ? x[0] + mean / n : 0;
  for (const double value : x) square += (value - mean) * (value - mean) / n;
  const double factor = 1 / std::sqrt(square + static_cast<float>(s.eps));
  const double noise = kFloatEpsilon * (4 + std::sqrt(n) / 4);
  // The mean may be rounded to float32, and its sum is off by a share of the deviation.
  const double shift =
      s.centred && square > 0 ? kFloatEpsilon * std::abs(mean) * factor + noise : 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const double y = (x[i] - mean) * factor * weight[i];
    c.expected.push_back(y + bias[i]);
    c.allowed.push_back(std::abs(y) * (noise + shift * shift) + std::abs(weight[i]) * shift);
  }
}

inline Case make_case(Random& random, const NormSpec& s) {
  Case c;
  const std::int64_t n = s.shape.back();
  const Array x(random, s.dtype, s.shape, norm_strides(random, s.shape, s.x_layout, !s.in_place));
  std::normal_distribution<double> normal;
  x.assign([&](std::int64_t i) {
    return s.nan && i == s.shape.product() / 2 ? kNaN : s.mean + s.deviation * normal(random);
  });
  c.add(x);
  const auto add_vector = [&](bool present,
                              std::vector<double>& values) -> std::optional<std::size_t> {
    if (!present) return {};
    const Dims steps =
        s.x_layout == RowLayout::scattered ? random_strides(random, {n}, true) : Dims{1};
    const Array vector(random, s.affine_dtype.value_or(s.dtype), {n}, steps);
    fill_normal(random, vector);
    values = vector.values();
    return c.add(vector);
  };
  std::vector<double> weights(n, 1);
  std::vector<double> biases(n, 0);
  const auto weight = add_vector(s.weight, weights);
  const auto bias = add_vector(s.bias && s.centred, biases);
  const std::vector<double> values = x.values();
  for (std::size_t first = 0; first < values.size(); first += n) {
    expect_norm(c, s, std::span(values).subspan(first, n), weights, biases);
  }

  std::function<Epilogue(Views)> epilogue = [](Views) { return Epilogue{}; };
  if (s.in_place) {
    c.gaps = x.gaps();
  } else {
    epilogue = add_ending(random, c, s.ending, s.shape, s.dtype, [&](const Dims& shape) {
      return norm_strides(random, shape, s.out_layout, false);
    });
  }
  c.draft = [=, output = c.output, norm = detail::Norm{s.centred, s.eps}](Views views) {
    const auto view = [&](std::optional<std::size_t> array) {
      return array ? std::optional(views[*array]) : std::nullopt;
    };
    return detail::draft_norm(views[0], view(weight), view(bias), views[output], norm,
                              epilogue(views));
  };
  return c;
}

/// The edges of the contract, and the shapes of real models.
inline std::vector<NormSpec> norm_specs(DType dtype) {
  std::vector<NormSpec> specs = {
      {.shape = {2, 50, 768}},
      {.shape = {9, 576}, .centred = false, .eps = 1e-6},
      {.shape = {300, 96}, .in_place = true},
      {.shape = {3, 4096}, .centred = false, .affine_dtype = DType::float32, .in_place = true},
      {.shape = {5, 1}},
      {.shape = {40, 13}, .weight = false},
      {.shape = {40, 203}, .bias = false, .nan = true},
      {.shape = {2, 36, 200}, .out_layout = RowLayout::first},
      {.shape = {70, 200}, .x_layout = RowLayout::first, .in_place = true},
      {.shape = {33, 384}, .ending = Ending::residual},
      {.shape = {33, 384}, .ending = Ending::halves},
      // Rows too long for any cache or set of registers.
      {.shape = {2, 40'003}, .in_place = true},
      {.shape = {7, 17'000}, .centred = false, .out_layout = RowLayout::first},
      // A mean that swamps the deviation.
      {.shape = {20, 203}, .mean = 100},
      {.shape = {20, 203}, .mean = 987.6, .deviation = 0, .eps = 1e-12},
      {.shape = {4, 768}, .mean = 987.6, .deviation = 0, .eps = 1e-12},
      {.shape = {4, 64}, .centred = false, .deviation = 0},
      // Squares that overflow float16.
      {.shape = {4, 320}, .centred = false, .deviation = 5000},
  };
  for (NormSpec& spec : specs) spec.dtype = dtype;
  return specs;
}

inline RowLayout any_row_layout(Random& random) {
  return pick(random, {RowLayout::last, RowLayout::last, RowLayout::first, RowLayout::scattered});
}

/// Small, and any combination of all the settings.
inline NormSpec random_norm_spec(Random& random) {
  const auto upto = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % most) + 1;
  };
  NormSpec s;
  s.dtype = any_float(random);
  s.shape = {upto(3), upto(20), pick(random, {upto(20), 16 * upto(12), upto(700)})};
  s.centred = random() % 2 == 0;
  s.weight = random() % 4 != 0;
  s.bias = random() % 4 != 0;
  s.affine_dtype = pick(random, {s.dtype, any_float(random)});
  s.x_layout = any_row_layout(random);
  s.out_layout = any_row_layout(random);
  s.in_place = random() % 4 == 0;
  s.mean = pick(random, {0, 0, -20});
  if (!s.in_place) {
    s.ending = pick(random, {Ending::plain, Ending::plain, Ending::residual,
                             s.shape.back() % 2 == 0 ? Ending::halves : Ending::plain});
  }
  return s;
}

struct PoolSpec {
  DType dtype = DType::float32;
  /// [images, channels, height, width].
  Dims shape;
  detail::PoolWindow window = {{3, 3}, {2, 2}, {1, 1}};
  RowLayout x_layout = RowLayout::last;
  RowLayout out_layout = RowLayout::last;
  /// Not `halves`.
  Ending ending = Ending::plain;
};

inline std::string describe(const PoolSpec& s) {
  const auto& [size, stride, padding] = s.window;
  return detail::concat(s.dtype, " max_pool2d of ", s.shape, ", size ", Dims{size[0], size[1]},
                        ", stride ", Dims{stride[0], stride[1]}, ", padding ",
                        Dims{padding[0], padding[1]}, ", layouts ", static_cast<int>(s.x_layout),
                        " and ", static_cast<int>(s.out_layout), ", ending ",
                        static_cast<int>(s.ending));
}

/// x is mostly negative, so that padding with zeros would show, and has some NaN and -inf.
inline Case make_case(Random& random, const PoolSpec& s) {
  const auto strides = [&](const Dims& shape, RowLayout layout, bool may_broadcast) {
    if (layout == RowLayout::scattered) return random_strides(random, shape, may_broadcast);
    return dense_strides(shape, layout == RowLayout::last ? Dims{0, 2, 3, 1} : Dims{});
  };
  Case c;
  const Array x(random, s.dtype, s.shape, strides(s.shape, s.x_layout, true));
  std::normal_distribution<double> normal(-2);
  x.assign([&](std::int64_t) {
    return random() % 300 == 0 ? pick(random, {kNaN, -kInfinity}) : normal(random);
  });
  c.add(x);

  const std::vector<double> values = x.values();
  const Dims shape = detail::max_pool2d_shape(s.shape, s.window);
  const auto covered = [&](int axis, std::int64_t result) {
    const std::int64_t first = result * s.window.stride[axis] - s.window.padding[axis];
    return std::pair(std::max<std::int64_t>(first, 0),
                     std::min(first + s.window.size[axis], s.shape[2 + axis]));
  };
  for (std::int64_t i = 0; i < shape.product(); ++i) {
    const auto [top, bottom] = covered(0, i / shape[3] % shape[2]);
    const auto [left, right] = covered(1, i % shape[3]);
    const double* plane = &values[i / (shape[2] * shape[3]) * s.shape[2] * s.shape[3]];
    double most = -kInfinity;
    for (std::int64_t row = top; row < bottom; ++row) {
      for (std::int64_t column = left; column < right; ++column) {
        const double value = plane[row * s.shape[3] + column];
        if (value > most || std::isnan(value)) most = value;
      }
    }
    c.expected.push_back(most);
    c.allowed.push_back(0);
  }
  const auto epilogue = add_ending(random, c, s.ending, shape, s.dtype, [&](const Dims& of) {
    return strides(of, s.out_layout, false);
  });
  c.draft = [epilogue, window = s.window](Views views) {
    return detail::draft_max_pool2d(views[0], views.back(), window, epilogue(views));
  };
  return c;
}

inline std::vector<PoolSpec> pool_specs(DType dtype) {
  std::vector<PoolSpec> specs = {
      {.shape = {2, 64, 28, 28}},
      {.shape = {2, 19, 5, 7}, .window = {{3, 2}, {2, 1}, {1, 1}}},
      {.shape = {1, 3, 1, 1}},
      {.shape = {1, 200, 6, 30}, .window = {{2, 2}, {2, 2}, {0, 0}}, .ending = Ending::residual},
      {.shape = {2, 20, 15, 15}, .x_layout = RowLayout::first, .out_layout = RowLayout::first},
      // Windows that are wide, and far apart.
      {.shape = {1, 5, 3, 200}, .window = {{2, 70}, {1, 20}, {0, 35}}},
      {.shape = {1, 5, 9, 300}, .window = {{1, 2}, {4, 41}, {0, 0}}},
  };
  for (PoolSpec& spec : specs) spec.dtype = dtype;
  return specs;
}

/// Small, and any combination of all the settings.
inline PoolSpec random_pool_spec(Random& random) {
  const auto upto = [&](std::int64_t most) {
    return static_cast<std::int64_t>(random() % most) + 1;
  };
  PoolSpec s;
  s.dtype = any_float(random);
  s.shape = {upto(2), pick(random, {upto(8), 16 * upto(3), upto(150)})};
  for (int axis = 0; axis < 2; ++axis) {
    const std::int64_t size = s.window.size[axis] = upto(4);
    const std::int64_t padding = s.window.padding[axis] = upto(size / 2 + 1) - 1;
    s.window.stride[axis] = upto(3);
    s.shape.push_back(std::max(size - 2 * padding, upto(axis == 0 ? 6 : 24)));
  }
  s.x_layout = any_row_layout(random);
  s.out_layout = any_row_layout(random);
  s.ending = pick(random, {Ending::plain, Ending::residual});
  return s;
}

}  // namespace sateen::test
