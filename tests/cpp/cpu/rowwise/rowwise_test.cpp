// Pooling, normalisation and attention, against their definitions in float64.
#include <random>

#include "cpu/rowwise/glue.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

class CpuGlue : public OnEveryTarget {};

/// Normal values, contiguous, and with no room after them.
struct Sample {
  explicit Sample(const Dims& shape, float mean = 0)
      : values(shape.product()), view(values.data(), DType::float32, shape, Device::cpu()) {
    std::mt19937 random(values.size() + shape[shape.size() - 2]);
    std::normal_distribution<float> normal(mean);
    for (float& value : values) value = normal(random);
  }

  /// The vector at some leading indices.
  [[nodiscard]] float* at(std::initializer_list<std::int64_t> indices) const {
    auto* first = static_cast<float*>(view.data);
    int axis = 0;
    for (const std::int64_t index : indices) first += index * view.strides[axis++];
    return first;
  }

  std::vector<float> values;
  TensorView view;
};

TEST_P(CpuGlue, PoolingSkipsPaddingAndKeepsNaN) {
  constexpr int kChannels = 19;
  const Sample x({2, 5, 7, kChannels}, -3);
  const Sample out({2, 3, 8, kChannels});
  x.at({1, 2, 3})[17] = x.at({0, 0, 0})[2] = static_cast<float>(kNaN);
  max_pool(x.view, out.view, {{3, 2}, {2, 1}, {1, 1}});
  for (int i = 0; i < std::ssize(out.values); ++i) {
    const int pixel = i / kChannels;
    const int top = pixel / 8 % 3 * 2 - 1;
    const int left = pixel % 8 - 1;
    double most = -kInfinity;
    for (int row = std::max(top, 0); row < std::min(top + 3, 5); ++row) {
      for (int column = std::max(left, 0); column < std::min(left + 2, 7); ++column) {
        const float value = x.at({pixel / 24, row, column})[i % kChannels];
        if (value > most || std::isnan(value)) most = value;
      }
    }
    ASSERT_TRUE(std::isnan(most) ? std::isnan(out.values[i]) : out.values[i] == most) << i;
  }
}

TEST_P(CpuGlue, NormalisationSurvivesALargeMean) {
  for (const int features : {1, 13, 64, 203}) {
    for (const bool centred : {false, true}) {
      const Sample x({300, features}, 20);
      const Sample affine({2, features});
      const Sample out({300, features});
      const float* weight = affine.at({0});
      const float* bias = centred ? affine.at({1}) : nullptr;
      normalize(x.view, out.view, {weight, bias, 1e-5f, centred});
      for (int row = 0; row < 300; ++row) {
        const float* in = x.at({row});
        double mean = 0;
        double square = 0;
        for (int i = 0; i < features && centred; ++i) mean += double{in[i]} / features;
        for (int i = 0; i < features; ++i) square += std::pow(in[i] - mean, 2) / features;
        for (int i = 0; i < features; ++i) {
          const double scaled = (in[i] - mean) / std::sqrt(square + 1e-5) * weight[i];
          ASSERT_NEAR(out.at({row})[i], scaled + (centred ? bias[i] : 0), 1e-5) << features;
        }
      }
    }
  }
}

std::vector<double> attention_of(const float* query, const Sample& k, const Sample& v, int entry,
                                 int head, double scale) {
  std::vector<double> result(v.view.shape[3]);
  double total = 0;
  for (int key = 0; key < k.view.shape[2]; ++key) {
    double score = 0;
    for (int i = 0; i < k.view.shape[3]; ++i) score += query[i] * k.at({entry, head, key})[i];
    const double weight = std::exp(scale * score);
    for (int i = 0; i < std::ssize(result); ++i) result[i] += weight * v.at({entry, head, key})[i];
    total += weight;
  }
  for (double& each : result) each /= total;
  return result;
}

TEST_P(CpuGlue, AttentionIsASoftmaxOfProducts) {
  set_num_threads(3);
  for (const auto [queries, keys, depth, width] :
       {std::array{1, 1, 1, 1}, {7, 16, 5, 70}, {50, 131, 64, 24}}) {
    const Sample q({2, 2, queries, depth});
    const Sample k({2, 2, keys, depth}, 0.5f);
    const Sample v({2, 2, keys, width});
    const Sample out({2, 2, queries, width});
    // With the larger scale, a plain exponential would overflow.
    for (const float scale : {0.125f, 4.0f}) {
      attend(q.view, k.view, v.view, out.view, scale);
      for (int row = 0; row < 4 * queries; ++row) {
        const int entry = row / queries / 2;
        const int head = row / queries % 2;
        const auto expected =
            attention_of(q.at({entry, head, row % queries}), k, v, entry, head, scale);
        for (int i = 0; i < width; ++i) {
          ASSERT_NEAR(out.values[row * width + i], expected[i], 3e-5 * scale) << keys;
        }
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, CpuGlue, ::testing::ValuesIn(targets()), OnEveryTarget::name);

}  // namespace
}  // namespace sateen::detail::cpu::testing
