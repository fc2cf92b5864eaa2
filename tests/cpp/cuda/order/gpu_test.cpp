// Every family of products and convolutions visits all of its tiles when it goes backwards, as
// every other layer of an engine does.
#include <gtest/gtest.h>

#include <set>

#include "ops/drafts.h"
#include "ops/prepared.h"
#include "support/gpu_arrays.h"

namespace sateen::test {
namespace {

class GpuBackwards : public NeedsGpu {
 protected:
  /// The likeliest candidate of each kind: of each family, and with each word after its tile.
  static void check(const Mirrored& out,
                    const std::function<detail::Draft(Device, Outputs)>& draft_on) {
    check_candidates(
        {&out},
        [&](Device on, Outputs to, const std::string& config) {
          detail::Draft draft = draft_on(on, to);
          for (detail::Problem& part : draft.parts) base_of(part).backwards = true;
          detail::run(std::move(draft), {.config = config});
        },
        [&](Device on, Outputs to) {
          Explanation plan = detail::explain(draft_on(on, to), {});
          std::set<std::string> kinds;
          std::erase_if(plan.candidates, [&kinds](std::string kind) {
            std::erase_if(kind, [](char letter) { return std::isdigit(letter) != 0; });
            return !kinds.insert(kind).second;
          });
          return plan;
        });
  }

  static void check_conv(DType dtype, const Dims& x_shape, const Dims& w_shape, Conv2d conv) {
    const auto image = [dtype](const Dims& s) {
      return Mirrored(dtype, s, {s[1] * s[2] * s[3], 1, s[1] * s[3], s[1]});
    };
    const Mirrored x = image(x_shape);
    const Mirrored w(dtype, w_shape);
    check(image(conv2d_shape(x_shape, w_shape, conv)), [&](Device on, Outputs to) {
      Conv2d exact = conv;
      if (on == Device::cpu()) exact.algorithm = ConvAlgorithm::gemm;
      return detail::draft_conv(x.on(on), w.on(on), std::nullopt, to, exact, {});
    });
  }
};

TEST_F(GpuBackwards, Products) {
  for (const auto& [batch, m, n] : {std::tuple{3, 2900, 520}, {700, 5, 3}, {1, 3, 520}}) {
    const Mirrored a(DType::float16, {batch, m, 264});
    const Mirrored b(DType::float16, {batch, 264, n}, {264L * n, 1, 264});
    check(Mirrored(DType::float16, {batch, m, n}),
          [&](Device on, Outputs to) { return detail::draft_matmul(a.on(on), b.on(on), to, {}); });
  }
}

TEST_F(GpuBackwards, SparseProducts) {
  const Mirrored x(DType::float16, {9000, 264});
  const Mirrored w(DType::float16, {520, 264});
  const SparseTensor on_cpu = sparse::prune(w.on(Device::cpu()), "128:2:8");
  const SparseTensor on_gpu = sparse::prune(w.on(Device::cuda()), "128:2:8");
  check(Mirrored(DType::float16, {9000, 520}), [&](Device on, Outputs to) {
    return detail::draft_linear(x.on(on), on == Device::cpu() ? on_cpu : on_gpu, std::nullopt, to,
                                {});
  });
}

TEST_F(GpuBackwards, Convolutions) {
  check_conv(DType::float16, {5, 32, 130, 131}, {72, 32, 3, 3}, {.padding = {1, 1}});
  check_conv(DType::float16, {5, 3, 130, 131}, {72, 3, 3, 3}, {.padding = {1, 1}});
  check_conv(DType::float16, {3, 24, 13, 9}, {24, 1, 3, 3}, {.padding = {1, 1}, .groups = 24});
  check_conv(DType::float32, {3, 40, 13, 9}, {70, 40, 3, 3},
             {.padding = {1, 1}, .algorithm = ConvAlgorithm::winograd});
}

}  // namespace
}  // namespace sateen::test
