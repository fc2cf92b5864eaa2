// Compiles the kernels of quantised products with NVRTC, which needs no GPU.
#include "cuda/product/source.h"
#include "cuda/quant/code_storage.h"
#include "cuda/quant/handover.h"
#include "cuda/quant/route.h"
#include "cuda/rowwise/configs.h"
#include "support/compiles_cleanly.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;
using detail::QuantizedForm;
using detail::TokenRounding;

constexpr int kFeatures = 1024;

detail::Product quantized_problem(QuantizedForm form, const Epilogue& epilogue = gelu(acc),
                                  DType dtype = DType::bfloat16) {
  detail::Product problem = linear_problem(fake(dtype, {4096, form.columns}),
                                           fake(dtype, {form.rows, form.columns}), epilogue);
  problem.quantized = form;
  return problem;
}

QuantizedForm rounding(QuantizedFormat format, bool two_of_four = false, int group = kFeatures) {
  return {format, kFeatures, kFeatures, group, true, 0, two_of_four};
}

QuantizedForm grouped(QuantizedFormat format, int group, bool zero_points,
                      bool two_of_four = false) {
  return {format, kFeatures, kFeatures, group, false, 0, two_of_four, zero_points};
}

class QuantizedCompile : public CompilesCleanly {
 protected:
  /// Every `stride`th of the kernels that read the cells.
  static void expect_tiles(const Gpu& gpu, const detail::Product& problem, std::size_t stride) {
    std::vector<Schedule> schedules = cell_schedules(gpu, problem);
    std::erase_if(schedules, [](const Schedule& s) { return s.splits > 1 && s.splits != 4; });
    ASSERT_FALSE(schedules.empty());
    const detail::Product routed = QuantizedRoute(gpu, problem, true).apply(problem);
    for (std::size_t i = 0; i < schedules.size(); i += stride) {
      SCOPED_TRACE(schedules[i].candidate().config);
      expect_clean(product_source(schedules[i], routed), gpu.architecture);
    }
  }
};

TEST_F(QuantizedCompile, Fp8) {
  expect_tiles(kHopper, quantized_problem(rounding(QuantizedFormat::fp8)), 3);
}

TEST_F(QuantizedCompile, Int8TwoOfFour) {
  expect_tiles(kHopper, quantized_problem(rounding(QuantizedFormat::int8, true)), 6);
}

TEST_F(QuantizedCompile, ReadingBlocks) {
  detail::Product problem = quantized_problem(rounding(QuantizedFormat::fp8, true),
                                              acc + load(fake(DType::bfloat16, {4096, kFeatures})));
  problem.a.rounding = TokenRounding{QuantizedFormat::fp8, true};
  expect_tiles(kHopper, problem, 3);
}

TEST_F(QuantizedCompile, WritingBlocks) {
  detail::Product problem = quantized_problem(rounding(QuantizedFormat::fp8, true));
  problem.outputs[0].rounding = rounding_by(kHopper, problem, {QuantizedFormat::fp8}, false);
  ASSERT_TRUE(problem.outputs[0].rounding);
  expect_tiles(kHopper, problem, 1);
}

TEST_F(QuantizedCompile, GatedInt4) {
  const std::vector<Expr> parts = chunk(acc, 2);
  expect_tiles(
      kHopper,
      quantized_problem(grouped(QuantizedFormat::int4, 128, true), silu(parts[0]) * parts[1]), 5);
}

TEST_F(QuantizedCompile, DecodingWithoutWgmma) {
  expect_tiles(kAda, quantized_problem(grouped(QuantizedFormat::int8, 32, true)), 3);
  expect_tiles(kAmpere, quantized_problem(rounding(QuantizedFormat::fp8, true)), 4);
}

TEST_F(QuantizedCompile, Passes) {
  for (int format = 0; format < std::ssize(detail::kCodeTypes); ++format) {
    expect_clean(decode_source(static_cast<QuantizedFormat>(format), format == 1, format != 2,
                               static_cast<DType>(format % 3)),
                 format % 2 == 0 ? 90 : 75);
  }
  using kernels::TokenForm;
  expect_clean(
      TokenPass(quantized_problem(rounding(QuantizedFormat::fp8)), TokenForm::bytes).source(), 90);
  const QuantizedForm ordered = {
      QuantizedFormat::int8, 64, 2001, 2001, true, 0, false, false, true};
  expect_clean(
      TokenPass(quantized_problem(ordered, acc, DType::float16), TokenForm::halves).source(), 75);
  for (const TokenForm form : {TokenForm::elements, TokenForm::floats})
    expect_clean(TokenPass(quantized_problem(ordered, acc, DType::float32), form).source(), 80);
}

TEST_F(QuantizedCompile, NormsThatRound) {
  const TensorView x = fake(DType::bfloat16, {4096, kFeatures});
  const TensorView weight = fake(DType::bfloat16, {kFeatures});
  auto norm = std::get<detail::Normalization>(
      detail::draft_norm(x, weight, weight, fake(x.dtype, x.shape), {true, 1e-5}, acc).parts[0]);
  norm.outputs[0].rounding = rounding_by(kHopper, norm, {QuantizedFormat::int8}, false);
  ASSERT_TRUE(norm.outputs[0].rounding);
  for (const KernelConfig& config : rowwise_configs(kHopper, norm))
    expect_clean(rowwise_source(config, norm), 90);
}

TEST(QuantizedPlanning, WhatNoKernelReadsIsWrittenAsAlignedRows) {
  const TensorView x(fake_address(), DType::bfloat16, {3, 50, 1001}, {60000, 1, 51}, kGpu);
  detail::Product problem = linear_problem(x, fake(DType::bfloat16, {96, 1001}), {});
  problem.quantized = {QuantizedFormat::fp8, 96, 1001, 8, true};
  EXPECT_TRUE(cell_schedules(kHopper, problem).empty());
  const detail::Product decoded = QuantizedRoute(kHopper, problem, false).apply(problem);
  EXPECT_EQ(decoded.a.batch_strides, Dims{50 * 1008});
  const Schedule first = all_schedules(kHopper, decoded).front();
  EXPECT_EQ(first.family, "wgmma");
  EXPECT_FALSE(first.feeds[0].relayout || first.feeds[1].relayout);
}

}  // namespace
}  // namespace sateen::test
