// Every plan for convolutions, on every target.
#include "cpu/runtime/memory.h"
#include "cpu/runtime/meter.h"
#include "support/cpu_conv_check.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuConv = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuConv, ::testing::ValuesIn(targets()), OnEveryTarget::name);

ConvCase three_by_three(std::int64_t channels, std::int64_t filters, std::int64_t height,
                        std::int64_t width, std::int64_t padding = 1) {
  return {.channels = channels,
          .filters = filters,
          .height = ConvCase::padded(height, padding),
          .width = ConvCase::padded(width, padding),
          .rows = height + 2 * padding - 2,
          .columns = width + 2 * padding - 2};
}

std::int64_t between(Random& random, std::int64_t least, std::int64_t most) {
  return std::uniform_int_distribution(least, most)(random);
}

ConvAxis any_axis(Random& random) {
  return {.input = between(random, 1, 20),
          .taps = pick(random, {1, 2, 3, 3, 5, 7}),
          .stride = pick(random, {1, 1, 2, 3}),
          .dilation = pick(random, {1, 1, 1, 2, 5}),
          .before = pick(random, {0, 0, 1, 1, 3, 8, -2}),
          .input_dilation = pick(random, {1, 1, 1, 1, 1, 1, 2, 3})};
}

TEST_P(CpuConv, EveryMapUpTo17By17) {
  Random random(1);
  set_num_threads(1);
  for (int height = 1; height <= 17; ++height) {
    for (int width = 1; width <= 17; ++width) {
      ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(
          random, three_by_three(pick(random, {3, 16}), pick(random, {5, 16}), height, width)));
    }
  }
}

TEST_P(CpuConv, RandomParameters) {
  Random random(2);
  for (int i = 0; i < 250; ++i) {
    set_num_threads(i % 16 == 0 ? 2 : 1);
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(
        random,
        {pick(random, {1, 1, 2, 3}), pick(random, {1, 1, 2, 3}), pick(random, {1, 3, 4, 17, 48}),
         pick(random, {1, 2, 16, 23, 70}), any_axis(random), any_axis(random),
         between(random, 1, 7), between(random, 1, 15)}));
  }
}

TEST_P(CpuConv, RandomThreeByThree) {
  Random random(3);
  for (int i = 0; i < 32; ++i) {
    set_num_threads(i % 16 == 0 ? 2 : 1);
    const auto axis = [&] {
      return ConvCase::padded(between(random, 1, 20), between(random, -2, 8));
    };
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(
        random, {pick(random, {1, 2, 3}), pick(random, {1, 1, 2}),
                 pick(random, {1, 7, 32, 65, 150}), pick(random, {1, 16, 23, 70}), axis(), axis(),
                 between(random, 1, 12), between(random, 1, 20)}));
  }
}

TEST_P(CpuConv, Depthwise) {
  Random random(4);
  for (int i = 0; i < 150; ++i) {
    set_num_threads(i % 16 == 0 ? 2 : 1);
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(
        random, {pick(random, {1, 2}), pick(random, {2, 16, 21, 64, 80}), 1,
                 pick(random, {1, 1, 1, 2, 3}), any_axis(random), any_axis(random),
                 between(random, 1, 5), pick(random, {1, 5, 7, 14, 40})}));
  }
}

TEST_P(CpuConv, NarrowGroups) {
  Random random(8);
  for (int i = 0; i < 60; ++i) {
    set_num_threads(i % 8 == 0 ? 2 : 1);
    const std::int64_t channels = pick(random, {2, 4, 8, 16, 32});
    const auto axis = [&](std::int64_t taps) {
      return ConvAxis{.input = between(random, 1, 20),
                      .taps = taps,
                      .stride = between(random, 1, 2),
                      .before = between(random, 0, 2)};
    };
    // Some counts of groups end within a vector, and some pass a tile's 128 columns.
    ASSERT_NO_FATAL_FAILURE(
        check_every_conv_plan(random, {pick(random, {1, 2}), pick(random, {2, 3, 5, 9}), channels,
                                       channels, axis(between(random, 1, 3)), axis(3),
                                       between(random, 1, 3), pick(random, {1, 7, 8, 17})}));
  }
}

TEST(CpuMeter, LetsAPackedFilterBeLaidOutBeforeEachTurn) {
  struct Counted final : PlanFor<Product> {
    void run_on(const Product& /*problem*/, const Context& /*context*/) const override { ++runs; }
    [[nodiscard]] std::vector<std::string> steps() const override { return {}; }
    [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }
    mutable int runs = 0;
  };
  for (const bool packed : {false, true}) {
    Product convolution;
    convolution.conv.emplace();
    convolution.packed = packed;
    const std::vector<Problem> calls(3, convolution);
    const Counted plan;
    open_meter()->stopwatch(plan, calls)();
    EXPECT_EQ(plan.runs, packed ? 4 : 3);
  }
}

TEST_P(CpuConv, ShapesThatOtherLibrariesGotWrong) {
  Random random(5);
  set_num_threads(1);
  const ConvAxis padded_after{.input = 8, .taps = 3, .stride = 2};
  const ConvAxis transposed{.input = 7, .taps = 3, .before = 1, .input_dilation = 2};
  for (const ConvCase& c :
       {three_by_three(320, 320, 3, 3), three_by_three(320, 80, 1, 168),
        three_by_three(320, 80, 7, 7), three_by_three(320, 80, 14, 14),
        three_by_three(128, 24, 23, 40), three_by_three(80, 6, 73, 73, 0),
        three_by_three(8, 8, 5, 5, 3), ConvCase{1, 1, 8, 8, padded_after, padded_after, 4, 4},
        ConvCase{1, 1, 16, 3, transposed, transposed, 14, 14}}) {
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(random, c));
  }
}

TEST_P(CpuConv, BatchesThatOutgrowTheCache) {
  Random random(7);
  ConvCase c = three_by_three(48, 2, 4, 5);
  c.images = l2_bytes() / (50 * 4 * 5) + 1;
  check_every_conv_plan(random, c);
}

TEST_P(CpuConv, StemsAndPatchEmbeddings) {
  Random random(6);
  const ConvAxis stem{.input = 40, .taps = 7, .stride = 2, .before = 3};
  const ConvAxis patch{.input = 64, .taps = 16, .stride = 16};
  for (int layout = 0; layout < 6; ++layout) {
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(random, {1, 1, 3, 64, stem, stem, 20, 20}));
    ASSERT_NO_FATAL_FAILURE(check_every_conv_plan(random, {2, 1, 3, 200, patch, patch, 4, 4}));
  }
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
