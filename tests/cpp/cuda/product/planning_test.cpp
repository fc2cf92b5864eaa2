// Folding, and the GPU's choice of kernel, which is a pure function that needs no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "cuda/conv/routes.h"
#include "cuda/cost/constants.h"
#include "cuda/product/source.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

Schedule choice(const detail::Product& problem) {
  return std::ranges::min(all_schedules(kHopper, problem), {},
                          [](const Schedule& s) { return std::pair(s.reserve, s.microseconds); });
}

TEST(Choice, AnNvrtcWithoutAllOfHoppersInstructionsGetsAnotherFamily) {
  Gpu gpu = kHopper;
  gpu.compiler_version = 12010;
  const auto schedules = all_schedules(gpu, linear_problem(fake(DType::bfloat16, {512, 512}),
                                                           fake(DType::bfloat16, {512, 512}), {}));
  EXPECT_EQ(std::ranges::min(schedules, {}, &Schedule::microseconds).family, "mma");
  EXPECT_EQ(std::ranges::count(schedules, "wgmma", &Schedule::family), 0);
}

TEST(Choice, EveryCandidateFitsAdasSharedMemoryAndTheBestHasTensorCores) {
  const auto check = [](const std::vector<Schedule>& schedules) {
    for (const Schedule& s : schedules)
      EXPECT_LE(s.launch.shared_bytes, kAda.shared_bytes) << s.variant;
  };
  for (const std::int64_t tokens : {16, 197, 4096}) {
    const TensorView gate = fake(DType::bfloat16, {tokens, 3072});
    detail::Product problem =
        linear_problem(fake(DType::bfloat16, {tokens, 768}), fake(DType::bfloat16, {3072, 768}),
                       gelu(acc) * load(gate));
    for (const detail::Pattern pattern : {detail::Pattern{0, 0}, {1, 4}, {64, 8}}) {
      if (pattern.m > 0) {
        problem.b = {
            problem.b.data, DType::bfloat16, 1, 0, {}, detail::SparseForm{pattern, 3072, 768}};
      }
      const std::vector<Schedule> schedules = all_schedules(kAda, problem);
      check(schedules);
      EXPECT_NE(std::ranges::min(schedules, {}, &Schedule::microseconds).family, "fma");
    }
  }
  for (const DType dtype : {DType::float16, DType::float32}) {
    for (const Route& route : conv_routes(kAda, conv_problem(dtype, 128, 128, 28, 3)))
      check(route.schedules);
  }
}

TEST(Choice, ACardTakesItsOwnCostsOrElseItsKinsOrElseTheFirst) {
  const auto tables = std::to_array<detail::CostTable<double>>(
      {{"H200", "sm_90", 1}, {"A100", "sm_80", 2}, {"A30", "sm_80", 3}});
  EXPECT_EQ(detail::nearest<double>(tables, "A30", "sm_80"), 3);
  EXPECT_EQ(detail::nearest<double>(tables, "A800", "sm_80"), 2);
  EXPECT_EQ(detail::nearest<double>(tables, "L4", "sm_89"), 1);
}

TEST(Choice, FollowsTheConstantsOfATrial) {
  const detail::Product problem =
      linear_problem(fake(DType::bfloat16, {512, 512}), fake(DType::bfloat16, {512, 512}), {});
  Costs slow = costs_of(kHopper);
  slow.wgmma_launch = slow.wgmma_small_launch = 1000;
  detail::CostTrial trial{detail::CostsInUse::of("", "", slow).constants};
  detail::cost_trial = &trial;
  EXPECT_GT(choice(problem).microseconds, 1000);
  detail::cost_trial = nullptr;
  EXPECT_LT(choice(problem).microseconds, 1000);
}

TEST(Fold, LeadingAxesBecomeRows) {
  const auto problem =
      linear_problem(fake(DType::float16, {2, 3, 1, 197, 64}), fake(DType::float16, {32, 64}), acc);
  EXPECT_EQ(problem.m, 2 * 3 * 197);
  EXPECT_TRUE(problem.batch.empty());
}

TEST(Fold, AnOperandThatRepeatsKeepsItsAxisApart) {
  const auto problem =
      linear_problem(fake(DType::float16, {8, 197, 64}), fake(DType::float16, {32, 64}),
                     acc + load(fake(DType::float16, {197, 32})));
  EXPECT_EQ(problem.m, 197);
  EXPECT_EQ(problem.batch, Dims{8});
  EXPECT_EQ(problem.operands[1].batch_strides, Dims{0});
}

TEST(Choice, AThousandTokenCountsShareTwelveKernels) {
  for (const auto& [k, n] : {std::pair{192, 576}, {768, 3072}, {3072, 768}, {4096, 14336}}) {
    std::set<std::string> sources;
    for (int tokens = 1; tokens <= 1000; ++tokens) {
      const auto problem =
          linear_problem(fake(DType::bfloat16, {tokens, k}), fake(DType::bfloat16, {n, k}),
                         acc + load(fake(DType::bfloat16, {tokens, n})));
      sources.insert(product_source(choice(problem), problem).text);
    }
    EXPECT_LE(sources.size(), 12) << k << " to " << n;
  }
}

TEST(Choice, ScalarsAreNotPartOfTheSource) {
  const auto source = [](double a, double b) {
    const auto problem = linear_problem(fake(DType::float16, {64, 64}),
                                        fake(DType::float16, {64, 64}), pow(acc, a) * b);
    return product_source(choice(problem), problem).text;
  };
  EXPECT_EQ(source(2, 2), source(0.3, 1));
}

TEST(Choice, AlignedOperandsAreReadInPlace) {
  const TensorView w(fake_address(), DType::float16, {768, 512}, {1, 768}, kGpu);
  const Schedule schedule = choice(linear_problem(fake(DType::float16, {197, 512}), w, acc));
  EXPECT_EQ(schedule.family, "wgmma");
  EXPECT_FALSE(schedule.feeds[0].relayout || schedule.feeds[1].relayout);
}

}  // namespace
}  // namespace sateen::test
