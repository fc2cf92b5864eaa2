// Compiles the MLP kernel with NVRTC, which needs no GPU.
#include "cuda/mlp/candidates.h"
#include "support/compiles_cleanly.h"
#include "support/mlp_problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

class MlpCompile : public CompilesCleanly {
 protected:
  static void expect_variants(const detail::Mlp& problem,
                              const std::vector<std::string>& variants) {
    const std::vector<MlpSchedule> schedules = mlp_schedules(kHopper, problem);
    for (const std::string& variant : variants) {
      SCOPED_TRACE(variant);
      const auto found = std::ranges::find(schedules, variant, &KernelConfig::variant);
      ASSERT_NE(found, schedules.end());
      expect_clean(mlp_source(*found, problem), 90);
    }
  }
};

TEST_F(MlpCompile, TheWidest) {
  expect_variants(mlp_problem({.inputs = 384}),
                  {"96x128", "64x192", "32x128-split2", "32x192-split2", "16x192-split8"});
}

TEST_F(MlpCompile, ThreeWarpgroupsInFloat16) {
  expect_variants(mlp_problem({.inputs = 192, .dtype = DType::float16}),
                  {"96x192", "16x192-split4"});
}

TEST_F(MlpCompile, AFragmentPastTheEdge) {
  expect_variants(mlp_problem({.inputs = 128, .hidden = 384, .outputs = 320}),
                  {"96x128", "32x192-split2"});
}

TEST_F(MlpCompile, OneRoundAndNoResidual) {
  expect_variants(mlp_problem({.inputs = 256, .hidden = 128, .outputs = 64}, relu(acc), acc),
                  {"96x128"});
}

TEST_F(MlpCompile, AsManyVectorsAsFit) {
  for (const std::int64_t width : {192, 384}) {
    const auto scaled = [](std::int64_t features) {
      const auto vector = [features] { return load(fake(DType::float32, {features})); };
      return silu(acc * vector() + vector()) * vector() * 0.5;
    };
    const Expr residual = load(fake(DType::bfloat16, {MlpShape().tokens, width}));
    expect_variants(mlp_problem({.inputs = width}, scaled(4 * width), scaled(width) + residual),
                    {width == 192 ? "96x192" : "96x128"});
  }
}

}  // namespace
}  // namespace sateen::test
