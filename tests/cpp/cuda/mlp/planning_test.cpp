// Which MLPs take one launch, and with which tile. These are pure functions that need no GPU.
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "cuda/mlp/candidates.h"
#include "cuda/mlp/cost.h"
#include "support/mlp_problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

MlpSchedule fastest_for(const detail::Mlp& problem) {
  return std::ranges::min(mlp_schedules(kHopper, problem), {}, &KernelConfig::microseconds);
}

bool has_kernel(const detail::Mlp& problem) { return !mlp_schedules(kHopper, problem).empty(); }

TEST(MlpChoice, EstimatesFollowAnH200) {
  struct Measured {
    MlpShape shape;
    const char* variant;
    double microseconds;
  };
  for (const auto& [shape, variant, microseconds] :
       {Measured{{12608, 192}, "96x192", 14.91}, Measured{{12608, 384}, "96x128", 38.31},
        Measured{{197, 192}, "16x192-split4", 3.13}, Measured{{197, 384}, "16x192-split8", 5.33}}) {
    const detail::Mlp problem = mlp_problem(shape);
    EXPECT_EQ(fastest_for(problem).variant, variant);
    EXPECT_NEAR(fastest_for(problem).microseconds / microseconds, 1.04, 0.06) << variant;
    EXPECT_TRUE(fastest_for(problem).reserve || prefers_one_launch(kHopper, problem)) << variant;
  }
}

TEST(MlpChoice, TwoLaunchesStayWhereTilesWouldLeaveTheCardIdle) {
  EXPECT_FALSE(prefers_one_launch(kHopper, mlp_problem({.tokens = 3000, .inputs = 384})));
  EXPECT_FALSE(prefers_one_launch(kHopper, mlp_problem({.tokens = 133 * 96, .inputs = 384})));
  // Its 21 blocks of hidden features cannot be divided among a cluster.
  EXPECT_FALSE(prefers_one_launch(kHopper, mlp_problem({.tokens = 197, .hidden = 21 * 64})));
}

TEST(MlpChoice, OnlyHopperHasTheKernel) {
  for (const Gpu& gpu : {kTuring, kAmpere, kAda})
    EXPECT_FALSE(prefers_one_launch(gpu, mlp_problem({})));
}

TEST(MlpChoice, OtherLayersHaveNoKernel) {
  EXPECT_FALSE(has_kernel(mlp_problem({.inputs = 448, .outputs = 192})));
  EXPECT_FALSE(has_kernel(mlp_problem({.outputs = 448})));
  EXPECT_FALSE(has_kernel(mlp_problem({.inputs = 96, .outputs = 192})));
  EXPECT_FALSE(has_kernel(mlp_problem({.outputs = 200})));
  EXPECT_FALSE(has_kernel(mlp_problem({.hidden = 5 * 64})));
  EXPECT_FALSE(has_kernel(mlp_problem({.dtype = DType::float32})));
  EXPECT_FALSE(has_kernel(mlp_problem({.pattern = {64, 8}})));
  EXPECT_FALSE(
      has_kernel(mlp_problem({.tokens = 50}, acc * load(fake(DType::bfloat16, {50, 768})))));
  EXPECT_FALSE(has_kernel(mlp_problem({.tokens = 50}, acc * load(fake(DType::bfloat16, {50, 1})))));
}

TEST(MlpChoice, OnlyAClusterReadsMoreThanAResidual) {
  const Expr scale = load(fake(DType::float32, {50, 1}));
  const auto schedules = mlp_schedules(kHopper, mlp_problem({.tokens = 50}, acc, acc * scale));
  EXPECT_FALSE(schedules.empty());
  for (const MlpSchedule& s : schedules) EXPECT_GT(s.tile.splits, 1);
}

TEST(MlpChoice, EveryWidthFitsWithTwoStagesInFlight) {
  for (int inputs = 64; inputs <= 384; inputs += 64) {
    for (int outputs = 64; outputs <= 384; outputs += 64) {
      for (const int hidden : {128, 192, 3072}) {
        const auto schedules = mlp_schedules(kHopper, mlp_problem({197, inputs, hidden, outputs}));
        EXPECT_FALSE(schedules.empty());
        for (const MlpSchedule& s : schedules) {
          EXPECT_LE(s.launch.shared_bytes, kHopper.shared_bytes);
          EXPECT_GE(std::map(s.settings.begin(), s.settings.end()).at("kStages"), 2);
        }
      }
    }
  }
}

TEST(MlpChoice, NoKernelDependsOnTheTokenCount) {
  const auto sources = [](std::int64_t tokens) {
    const detail::Mlp problem = mlp_problem({.tokens = tokens});
    std::set<std::string> texts;
    for (const MlpSchedule& s : mlp_schedules(kHopper, problem))
      texts.insert(mlp_source(s, problem).text);
    return texts;
  };
  for (const std::int64_t tokens : {2, 96, 197, 1000001})
    EXPECT_EQ(sources(tokens), sources(12608));
}

}  // namespace
}  // namespace sateen::test
