// The kernels between a model's products, on allocations of their exact size for compute-sanitizer.
#include <gtest/gtest.h>

#include "cuda/rowwise/glue.h"
#include "support/gpu_arrays.h"

namespace sateen::test {
namespace {

using GpuGlue = NeedsGpu;

template <class Element>
Element* host(const Mirrored& array) {
  return static_cast<Element*>(array.on(Device::cpu()).data);
}

TEST_F(GpuGlue, MaxPoolOfAnOddMap) {
  constexpr std::int64_t kChannels = 4;
  const Mirrored x(DType::float32, {1, kChannels, 1, 7}, {0, 1, 0, kChannels});
  const Mirrored out(DType::float32, {1, kChannels, 1, 4}, {0, 1, 0, kChannels});
  for (std::int64_t i = 0; i < 4 * kChannels; ++i) {
    const auto at = [&](std::int64_t step) {
      const std::int64_t column = std::clamp<std::int64_t>(i / kChannels * 2 + step, 0, 6);
      return host<float>(x)[column * kChannels + i % kChannels];
    };
    host<float>(out)[i] = std::max({at(-1), at(0), at(1)});
  }
  ASSERT_TRUE(detail::cuda::max_pool(x.on(Device::cuda()), out.on(Device::cuda()),
                                     {{3, 3}, {2, 2}, {1, 1}}, nullptr));
  EXPECT_EQ(out.first_difference(), -1);
}

TEST_F(GpuGlue, NormalizationIsTheSameInBothLayouts) {
  constexpr std::int64_t kRows = 40;
  constexpr std::int64_t kFeatures = 200;
  const Mirrored x(DType::bfloat16, {kRows, kFeatures});
  const Mirrored weight(DType::bfloat16, {kFeatures});
  const Mirrored plain(DType::bfloat16, {kRows, kFeatures});
  const Mirrored turned(DType::bfloat16, {kRows, kFeatures}, {1, kRows});
  const TensorView scale = weight.on(Device::cuda());
  for (const Mirrored* out : {&plain, &turned}) {
    ASSERT_TRUE(detail::cuda::normalize(x.on(Device::cuda()), out->on(Device::cuda()),
                                        {&scale, nullptr, 1e-5F, false}, nullptr));
  }
  plain.read_from_gpu();
  for (std::int64_t i = 0; i < kRows * kFeatures; ++i) {
    host<std::uint16_t>(turned)[i % kFeatures * kRows + i / kFeatures] =
        host<std::uint16_t>(plain)[i];
  }
  EXPECT_EQ(turned.first_difference(), -1);
}

}  // namespace
}  // namespace sateen::test
