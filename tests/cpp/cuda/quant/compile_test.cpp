// Compiles the passes of quantised products with NVRTC, which needs no GPU.
#include "cuda/product/schedule.h"
#include "cuda/quant/code_storage.h"
#include "cuda/quant/decoding.h"
#include "support/compiles_cleanly.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

class QuantizedCompile : public CompilesCleanly {};

TEST_F(QuantizedCompile, EveryFormatAndRounding) {
  for (int format = 0; format < std::ssize(detail::kCodeTypes); ++format) {
    expect_clean(
        decode_source(static_cast<QuantizedFormat>(format), static_cast<DType>(format % 3)),
        format % 2 == 0 ? 90 : 75);
  }
  expect_clean(round_tokens_source(QuantizedFormat::int8, DType::float32), 80);
  expect_clean(round_tokens_source(QuantizedFormat::fp8, DType::bfloat16), 90);
}

TEST(QuantizedPlanning, RaggedOperandsAreWrittenAsAlignedRows) {
  const TensorView x(fake_address(), DType::bfloat16, {3, 50, 1001}, {60000, 1, 51}, kGpu);
  detail::Product problem = linear_problem(x, fake(DType::bfloat16, {96, 1001}), {});
  problem.quantized = {QuantizedFormat::fp8, 96, 1001, 1001, true};
  const detail::Product decoded = decoded_product(problem);
  EXPECT_EQ(decoded.a.batch_strides, Dims{50 * 1008});
  const Schedule first = all_schedules(kHopper, decoded).front();
  EXPECT_EQ(first.family, "wgmma");
  EXPECT_FALSE(first.feeds[0].relayout || first.feeds[1].relayout);
}

}  // namespace
}  // namespace sateen::test
