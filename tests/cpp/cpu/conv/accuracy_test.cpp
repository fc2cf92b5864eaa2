// What sums of small integers cannot show about convolutions: rounding, threads and memory.
#include "cpu/runtime/memory.h"
#include "support/cpu_conv_check.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuConvAccuracy = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuConvAccuracy, ::testing::ValuesIn(targets()), OnEveryTarget::name);

/// A 3x3 layer on one channels-last image of normal values.
struct NormalLayer {
  NormalLayer(std::int64_t channels, std::int64_t filters, std::int64_t side, bool packs)
      : shape{1,    1,   channels, filters, ConvCase::padded(side, 1), ConvCase::padded(side, 1),
              side, side},
        x(side * side * channels),
        weight(filters * 9 * channels),
        out(side * side * filters) {
    Random random(1);
    std::normal_distribution<float> normal;
    for (float& value : x) value = normal(random);
    for (float& value : weight) value = normal(random);
    const auto image = [&](std::vector<float>& values, std::int64_t width) {
      return Matrix{
          reinterpret_cast<std::byte*>(values.data()), DType::float32, width, 1, {0, side * width}};
    };
    problem = conv_problem(shape, image(x, channels),
                           {weight.data(), DType::float32, {filters, 3, 3, channels}}, false,
                           packs ? &packed : nullptr);
    problem.outputs = {in_groups(image(out, filters), 1, filters)};
  }

  ConvCase shape;
  std::vector<float> x;
  std::vector<float> weight;
  std::vector<float> out;
  Packed packed;
  Product problem;
};

TEST_P(CpuConvAccuracy, ErrorsAreWithinTheDocumentedBounds) {
  // Between them, these maps are offered every size of tile.
  for (const int side : {14, 18}) {
    const NormalLayer layer(256, 16, side, true);
    const std::vector<double> exact = convolved(layer.shape, {layer.x.begin(), layer.x.end()},
                                                {layer.weight.begin(), layer.weight.end()}, false);
    for (const Candidate& candidate : backend().candidates(layer.problem)) {
      candidate.plan->run(layer.problem, {});
      double errors = 0;
      double values = 0;
      for (std::size_t i = 0; i < exact.size(); ++i) {
        errors += std::pow(layer.out[i] - exact[i], 2);
        values += std::pow(exact[i], 2);
      }
      const double bound = candidate.config.starts_with("cpu-winograd") ? 6e-6 : 1e-6;
      EXPECT_LT(std::sqrt(errors / values), bound) << candidate.config;
    }
  }
}

TEST_P(CpuConvAccuracy, BitsDoNotDependOnTheThreads) {
  NormalLayer layer(20, 70, 14, true);
  for (const Candidate& candidate : backend().candidates(layer.problem)) {
    set_num_threads(1);
    candidate.plan->run(layer.problem, {});
    const std::vector<float> first = layer.out;
    std::ranges::fill(layer.out, NAN);
    set_num_threads(3);
    candidate.plan->run(layer.problem, {});
    EXPECT_TRUE(layer.out == first) << candidate.config;
  }
}

TEST_P(CpuConvAccuracy, WorkspaceDoesNotGrowWithTheImages) {
  set_num_threads(1);
  for (const bool packs : {false, true}) {
    NormalLayer layer(128, 64, 28, packs);
    layer.problem.batch[Convolution::kImages] = 100'000;
    for (const Candidate& candidate : backend().candidates(layer.problem)) {
      EXPECT_LT(candidate.plan->workspace_bytes(), 8 * l2_bytes()) << candidate.config;
    }
  }
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
