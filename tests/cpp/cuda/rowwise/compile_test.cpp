// Compiles the kernels of norms and pooling with NVRTC, which needs no GPU.
#include "cuda/rowwise/configs.h"
#include "support/compiles_cleanly.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

class RowwiseCompile : public CompilesCleanly {
 protected:
  template <class Kind>
  static void expect_clean_kernels(const Gpu& gpu, const detail::Draft& draft) {
    const Kind& problem = std::get<Kind>(draft.parts[0]);
    for (const KernelConfig& config : rowwise_configs(gpu, problem)) {
      expect_clean(rowwise_source(config, problem), gpu.architecture);
    }
  }

  static void expect_clean_norm(const Gpu& gpu, const TensorView& x, const TensorView& out,
                                bool centred) {
    const TensorView weight = fake(x.dtype, {x.shape.back()});
    expect_clean_kernels<detail::Normalization>(
        gpu, detail::draft_norm(x, weight, std::nullopt, out, {centred, 1e-5}, gelu(acc)));
  }
};

TEST_F(RowwiseCompile, NormsInEitherLayout) {
  const TensorView tokens = fake(DType::bfloat16, {4096, 384});
  const TensorView features(fake_address(), DType::bfloat16, {4096, 384}, {1, 4096}, kGpu);
  expect_clean_norm(kHopper, tokens, features, true);
  expect_clean_norm(kAmpere, features, tokens, true);
  expect_clean_norm(kTuring, fake(DType::float32, {7, 5001}), fake(DType::float32, {7, 5001}),
                    false);
}

TEST_F(RowwiseCompile, PoolingInEitherLayout) {
  const detail::PoolWindow window{{3, 3}, {2, 2}, {1, 1}};
  const auto channels_last = [](std::int64_t side) {
    return TensorView(fake_address(), DType::float16, {2, 64, side, side},
                      {64 * side * side, 1, 64 * side, 64}, kGpu);
  };
  expect_clean_kernels<detail::Pooling>(
      kHopper, detail::draft_max_pool2d(channels_last(112), channels_last(56), window, {}));
  expect_clean_kernels<detail::Pooling>(
      kTuring, detail::draft_max_pool2d(fake(DType::float32, {2, 5, 112, 112}),
                                        fake(DType::float32, {2, 5, 56, 56}), window, {}));
}

}  // namespace
}  // namespace sateen::test
