// The MLP kernel against two layers on the CPU. All sums are exact, so the results must be equal.
#include <gtest/gtest.h>

#include "ops/drafts.h"
#include "ops/prepared.h"
#include "support/gpu_arrays.h"
#include "support/mlp_problems.h"

namespace sateen::test {
namespace {

class GpuMlp : public NeedsGpu {
 protected:
  enum class Ending : std::uint8_t { nothing, residual, two_matrices };

  void SetUp() override {
    NeedsGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    if (!detail::cuda::gpu(0).has_wgmma()) GTEST_SKIP() << "the kernel needs a Hopper card";
  }

  static void check(const MlpShape& s, const std::vector<std::string>& variants,
                    Ending ending = Ending::residual, bool calls_a_function = false) {
    SCOPED_TRACE(testing::Message() << s.tokens << " tokens");
    // x and the residual are the first features of wider arrays.
    const Mirrored x(s.dtype, {s.tokens, s.inputs + 8});
    const Mirrored residual(s.dtype, {s.tokens, s.outputs + 64});
    const Mirrored up(s.dtype, {s.hidden, s.inputs});
    const Mirrored up_bias(s.dtype, {s.hidden});
    const Mirrored up_scale(DType::float32, {s.hidden});
    const Mirrored hidden(s.dtype, {s.tokens, s.hidden});
    const Mirrored down(s.dtype, {s.outputs, s.hidden});
    const Mirrored down_bias(s.dtype, {s.outputs});
    const Mirrored gate(DType::float32, {s.tokens, s.outputs});
    const Mirrored out(s.dtype, {s.tokens, s.outputs});
    const auto pruned = [&](Device on) {
      return std::pair(sparse::prune(up.on(on), "2:4"), sparse::prune(down.on(on), "2:4"));
    };
    const auto on_cpu = pruned(Device::cpu());
    const auto on_gpu = pruned(Device::cuda());

    const auto layers = [&](Device on, const Outputs& y) {
      const auto& [first, second] = on == Device::cpu() ? on_cpu : on_gpu;
      const auto cut = [on](const Mirrored& array, std::int64_t features) {
        TensorView view = array.on(on);
        view.shape[1] = features;
        return view;
      };
      // Small values about zero, so that rounding the result hides no bias or residual.
      const Expr centred = (acc - static_cast<int>(s.inputs / 5)) * load(up_scale.on(on));
      Expr activated = minimum(maximum(centred, -3), 2);
      if (calls_a_function) activated = pow(activated, 1);
      Expr last = ending == Ending::nothing ? acc : acc * 0.5 + load(cut(residual, s.outputs));
      if (ending == Ending::two_matrices) last = last * load(gate.on(on));
      const auto bias = ending == Ending::nothing ? std::nullopt : std::optional(down_bias.on(on));
      return std::pair(
          detail::draft_linear(cut(x, s.inputs), first, up_bias.on(on), hidden.on(on), activated),
          detail::draft_linear(hidden.on(on), second, bias, y, last));
    };
    check_candidates(
        {&out},
        [&](Device on, Outputs y, const std::string& config) {
          const auto [first, second] = layers(on, y);
          if (on != Device::cpu())
            return detail::run(detail::draft_mlp(first, second).value(), {.config = config});
          detail::run(first, {});
          detail::run(second, {});
        },
        [&](Device, Outputs) {
          // Each candidate is a kernel to compile, so a test names those that it is about.
          Explanation chosen;
          for (const std::string& variant : variants) chosen.candidates.push_back("mlp:" + variant);
          return chosen;
        });
  }
};

TEST_F(GpuMlp, ThreeWarpgroups) {
  check({.tokens = 197, .inputs = 192}, {"96x192", "16x192-split4", "32x192-split2"});
}

TEST_F(GpuMlp, TheWidestInFloat16) {
  check({.tokens = 203, .inputs = 384, .dtype = DType::float16},
        {"96x128", "64x192", "16x192-split8"});
}

TEST_F(GpuMlp, ManyTilesForEachBlock) {
  check({.tokens = 26001, .inputs = 192}, {"96x192", "16x192-split4"});
  check({.tokens = 13001, .inputs = 384, .dtype = DType::float16}, {"96x128"});
}

TEST_F(GpuMlp, OddRoundsAndAFragmentPastTheEdge) {
  check({.tokens = 9001, .inputs = 128, .hidden = 384, .outputs = 320},
        {"32x128", "32x192-split2"});
}

TEST_F(GpuMlp, OneRound) {
  check({.tokens = 9001, .inputs = 64, .hidden = 192, .outputs = 192}, {"32x192"});
  check({.tokens = 17001, .inputs = 256, .hidden = 128, .outputs = 64, .dtype = DType::float16},
        {"64x128"}, Ending::nothing);
}

TEST_F(GpuMlp, OneToken) { check({.tokens = 1, .inputs = 128}, {"32x128", "16x128-split4"}); }

/// A power is the one operation that is not inlined.
TEST_F(GpuMlp, ACallWhileProductsAreInFlight) {
  check({.tokens = 100, .inputs = 256}, {"96x128"}, Ending::residual, true);
}

TEST_F(GpuMlp, AClusterTakesAnyOperands) {
  check({.tokens = 75, .inputs = 256}, {"32x128-split8"}, Ending::two_matrices);
}

}  // namespace
}  // namespace sateen::test
