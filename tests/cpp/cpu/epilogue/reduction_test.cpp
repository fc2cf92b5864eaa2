// What exact sums of small integers cannot show about reductions: order, accuracy, NaN and memory.
#include <random>

#include "cpu/runtime/memory.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuReduction = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuReduction, ::testing::ValuesIn(targets()), OnEveryTarget::name);

Matrix strided(float* data, std::int64_t row_stride, std::int64_t column_stride) {
  return {reinterpret_cast<std::byte*>(data), DType::float32, row_stride, column_stride};
}

/// Reduces the product along each row, along each column and as a whole, to m + n + 1 floats.
void reduce_three_ways(Product& problem, Reduction kind, std::vector<float>& out) {
  out.assign(problem.m + problem.n + 1, 0);
  problem.program.results = {{0, kind}, {0, kind}, {0, kind}};
  problem.outputs = {strided(&out[0], 1, 0), strided(&out[problem.m], 0, 1),
                     strided(&out.back(), 0, 0)};
}

TEST_P(CpuReduction, BitsDoNotDependOnTheThreads) {
  for (const auto [m, k, n] : {std::array{700, 40, 900}, {30'000, 5, 7}}) {
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::vector<float> inputs((m + n) * k);
    for (float& value : inputs) value = normal(random);
    Product problem = plain_product(m, k, n, &inputs[0], &inputs[m * k], nullptr);
    std::vector<float> out;
    reduce_three_ways(problem, Reduction::sum, out);
    for (const Candidate& candidate : backend().candidates(problem)) {
      set_num_threads(1);
      candidate.plan->run(problem, {});
      const std::vector<float> first = out;
      for (const int threads : {2, 3, 7}) {
        std::fill(out.begin(), out.end(), NAN);
        set_num_threads(threads);
        candidate.plan->run(problem, {});
        EXPECT_EQ(out, first) << candidate.config;
      }
    }
  }
}

TEST_P(CpuReduction, LongSumsAreAccurate) {
  // Added one by one in float32, these would stop growing at 2^21.
  constexpr int kSide = 6000;
  std::vector<float> tenths(kSide, 0.1f);
  std::vector<float> ones(kSide, 1);
  Product problem = plain_product(kSide, 1, kSide, tenths.data(), ones.data(), nullptr);
  std::vector<float> out;
  reduce_three_ways(problem, Reduction::sum, out);
  for (const Candidate& candidate : backend().candidates(problem)) {
    candidate.plan->run(problem, {});
    EXPECT_NEAR(out[0] / (0.1 * kSide), 1, 2e-6) << candidate.config;
    EXPECT_NEAR(out[kSide] / (0.1 * kSide), 1, 2e-6) << candidate.config;
    EXPECT_NEAR(out.back() / (0.1 * kSide * kSide), 1, 2e-6) << candidate.config;
  }
}

TEST_P(CpuReduction, NaNReachesItsOwnRowAndColumnOnly) {
  constexpr int kM = 15, kN = 29;
  for (const Reduction kind : {Reduction::sum, Reduction::max, Reduction::min}) {
    for (int place = 0; place < kM * kN; place += 7) {
      std::vector<float> values(kM * kN, 1);
      values[place] = NAN;
      Product problem = plain_product(kM, 1, kN, values.data(), values.data(), nullptr);
      problem.program.code = {{Op::operand}};
      problem.operands = {strided(values.data(), kN, 1)};
      std::vector<float> out;
      reduce_three_ways(problem, kind, out);
      for (const Candidate& candidate : backend().candidates(problem)) {
        candidate.plan->run(problem, {});
        for (int i = 0; i < std::ssize(out); ++i) {
          ASSERT_EQ(std::isnan(out[i]), i == place / kN || i == kM + place % kN || i == kM + kN)
              << candidate.config << " at " << place;
        }
      }
    }
  }
}

TEST_P(CpuReduction, OutputCanBeAnOperand) {
  constexpr int kM = 500, kK = 2, kN = 30;
  set_num_threads(3);
  std::vector<float> ones(kM * kK, 1);
  std::vector<float> totals(kN);
  Product problem = plain_product(kM, kK, kN, ones.data(), ones.data(), nullptr);
  problem.program = {{{Op::product}, {Op::operand}, {Op::add, {0, 1}}}, {{2, Reduction::sum}}};
  problem.operands = problem.outputs = {strided(totals.data(), 0, 1)};
  for (const Candidate& candidate : backend().candidates(problem)) {
    std::fill(totals.begin(), totals.end(), 3);
    candidate.plan->run(problem, {});
    EXPECT_EQ(totals, std::vector<float>(kN, kM * (kK + 3))) << candidate.config;
  }
}

TEST_P(CpuReduction, PartialsAreAFewTimesTheResult) {
  set_num_threads(1);
  Product problem = plain_product(1 << 17, 1024, 1 << 17, nullptr, nullptr, nullptr);
  std::vector<float> out;
  reduce_three_ways(problem, Reduction::sum, out);
  for (const Candidate& candidate : backend().candidates(problem)) {
    EXPECT_LE(candidate.plan->workspace_bytes(), 4 * out.size() * sizeof(double) + 2 * l2_bytes())
        << candidate.config;
  }
}

TEST_P(CpuReduction, MergedTasksCoverEveryTile) {
  // Rows and columns so long that partial results for every task would pass their budget.
  constexpr int kM = 20'000, kN = 3000;
  set_num_threads(3);
  std::vector<float> ones(kM, 1);
  Product problem = plain_product(kM, 1, kN, ones.data(), ones.data(), nullptr);
  std::vector<float> out;
  reduce_three_ways(problem, Reduction::sum, out);
  std::vector<float> expected(kM, kN);
  expected.resize(kM + kN, kM);
  expected.push_back(static_cast<float>(kM) * kN);
  for (const Candidate& candidate : backend().candidates(problem)) {
    std::fill(out.begin(), out.end(), NAN);
    candidate.plan->run(problem, {});
    EXPECT_EQ(out, expected) << candidate.config;
  }
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
