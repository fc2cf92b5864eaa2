// Compiles the kernels of products and convolutions with NVRTC, which needs no GPU, and reads the
// assembler's report.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "cuda/conv/phases.h"
#include "cuda/conv/routes.h"
#include "cuda/jit/compiler.h"
#include "cuda/product/reduction.h"
#include "cuda/product/relayout.h"
#include "cuda/product/source.h"
#include "cuda/sparse/recoding.h"
#include "cuda/sparse/sparse_backend.h"
#include "support/compiles_cleanly.h"
#include "support/problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

class KernelCompile : public CompilesCleanly {
 protected:
  using CompilesCleanly::expect_clean;

  static void expect_clean(const Gpu& gpu, const detail::Product& problem,
                           std::string_view family) {
    int compiled = 0;
    for (const Schedule& schedule : all_schedules(gpu, problem)) {
      if (schedule.family != family) continue;
      expect_clean(product_source(schedule, problem), gpu.architecture);
      ++compiled;
    }
    EXPECT_GT(compiled, 0);
  }

  /// Compiles every `stride`th distinct kernel of the problem.
  static void expect_clean(const Gpu& gpu, const detail::Product& problem, int stride = 1) {
    std::set<std::string> seen;
    for (const Schedule& schedule : all_schedules(gpu, problem)) {
      const Source source = product_source(schedule, problem);
      if (seen.insert(source.text).second && (seen.size() - 1) % stride == 0) {
        expect_clean(source, gpu.architecture);
      }
    }
    EXPECT_FALSE(seen.empty());
  }

  static void expect_clean_routes(const Gpu& gpu, const detail::Product& problem, int stride = 1) {
    std::set<std::string> seen;
    for (const Route& route : conv_routes(gpu, problem)) {
      for (const Schedule& schedule : route.schedules) {
        const Source source = product_source(schedule, route.arranged);
        if (seen.insert(source.text).second && (seen.size() - 1) % stride == 0) {
          expect_clean(source, gpu.architecture);
        }
      }
    }
    EXPECT_FALSE(seen.empty());
  }
};

TEST_F(KernelCompile, EveryTileWithAFusedEpilogue) {
  const TensorView scale = fake(DType::bfloat16, {64, 1024});
  expect_clean(kHopper,
               linear_problem(fake(DType::bfloat16, {64, 1024}),
                              fake(DType::bfloat16, {1024, 1024}), gelu(acc) * load(scale)));
}

TEST_F(KernelCompile, FewTokensWithAndWithoutANorm) {
  const std::vector<Expr> parts = chunk(acc, 2);
  detail::Product problem = linear_problem(
      fake(DType::float16, {2, 128}), fake(DType::float16, {96, 128}), silu(parts[0]) * parts[1]);
  expect_clean(kAda, problem, "strip");
  const detail::Matrix row{problem.a.data, DType::float16, 0, 1};
  problem.norm = {true, 1e-5F, true, row, row};
  ASSERT_TRUE(fits_token_norm(problem));
  expect_clean(kHopper, problem);
}

TEST_F(KernelCompile, TransposedBatchedAndUnaligned) {
  const TensorView x(fake_address(), DType::float16, {3, 200, 256}, {60000, 1, 200}, kGpu);
  const TensorView w(fake_address(), DType::float16, {1001, 256}, {1, 1008}, kGpu);
  expect_clean(kHopper, linear_problem(x, w, acc * load(fake(DType::float32, {200, 1}))), 4);
}

TEST_F(KernelCompile, Float32OnEveryArchitecture) {
  const auto problem =
      linear_problem(fake(DType::float32, {300, 256}), fake(DType::float32, {512, 256}), silu(acc));
  for (const Gpu& gpu : {kTuring, kAmpere, kHopper}) expect_clean(gpu, problem);
}

TEST_F(KernelCompile, ChunksIndicesAndReductions) {
  const auto parts = chunk(acc, 2);
  const Expr gated = where(index(-1) <= index(-2), silu(parts[0]) * parts[1], 0);
  const Epilogue epilogue = {gated, sum(gated, Dims{-1}), amax(gated, Dims{0}), amin(gated)};
  expect_clean(
      kHopper,
      linear_problem(fake(DType::float16, {300, 256}), fake(DType::float16, {512, 256}), epilogue),
      4);
  expect_clean(reduce_source(kernels::Combine::max, DType::float16), kHopper.architecture);
}

TEST_F(KernelCompile, TensorCoresWithoutWgmma) {
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    const TensorView w(fake_address(), dtype, {512, 256}, {1, 512}, kGpu);
    auto problem =
        linear_problem(fake(dtype, {300, 256}), w, gelu(acc) * load(fake(dtype, {300, 512})));
    problem.tf32 = dtype == DType::float32;
    expect_clean(dtype == DType::float32 ? kAmpere : kAda, problem, "mma");
  }
}

TEST_F(KernelCompile, SparseWeights) {
  auto problem =
      linear_problem(fake(DType::bfloat16, {512, 256}), fake(DType::bfloat16, {512, 256}),
                     acc + load(fake(DType::bfloat16, {512, 512})));
  problem.b.row_stride = 1;
  problem.b.column_stride = 0;
  problem.b.sparse = {{256, 8}, 512, 256};
  expect_clean(kHopper, problem, 2);
  expect_clean(kAmpere, problem, 4);
  problem.b.sparse = {{16, 16}, 512, 256};
  expect_clean(kHopper, problem, 5);
  problem.b.sparse = {{}, 512, 256};
  expect_clean(kHopper, problem, 4);
}

TEST_F(KernelCompile, TheLongestHeldRowsLeaveTheEpilogueItsRegisters) {
  const Expr scale = load(fake(DType::bfloat16, {512}));
  const Expr residual = load(fake(DType::bfloat16, {4096, 512}));
  for (const Expr& epilogue : {gelu(acc), acc * scale + residual, tanh(acc) + residual}) {
    std::map<std::string, Source> longest;
    for (std::int64_t k = 64; k <= 4096; k += 64) {
      auto problem = linear_problem(fake(DType::bfloat16, {4096, k}),
                                    fake(DType::bfloat16, {512, k}), epilogue);
      problem.b.row_stride = 1;
      problem.b.column_stride = 0;
      for (const detail::Pattern pattern : {detail::Pattern{}, {128, 8}}) {
        problem.b.sparse = {pattern, 512, k};
        for (const Schedule& s : all_schedules(kHopper, problem)) {
          if (s.holds) longest[s.variant] = product_source(s, problem);
        }
      }
    }
    EXPECT_EQ(longest.size(), 3);
    for (const auto& [variant, source] : longest) expect_clean(source, kHopper.architecture);
  }
}

TEST_F(KernelCompile, Recoding) {
  auto problem =
      linear_problem(fake(DType::float16, {512, 256}), fake(DType::float16, {512, 256}), acc);
  for (const auto& [m, count] : {std::pair{4, 0U}, {5, 2U}, {8, 1U}, {15, 2U}, {17, 0U}}) {
    problem.b.sparse = {{64, m}, 512, 256};
    const std::vector<Recoding> recodings = Recoding::all_for(kHopper, problem);
    EXPECT_EQ(recodings.size(), count) << m;
    for (const Recoding& recoding : recodings)
      expect_clean(recoding.source(), kHopper.architecture);
  }
}

TEST_F(KernelCompile, SparseResultsAndConversions) {
  auto problem =
      linear_problem(fake(DType::float16, {512, 128}), fake(DType::float16, {512, 128}), relu(acc));
  problem.outputs[0].row_stride = 1;
  problem.outputs[0].column_stride = 0;
  problem.outputs[0].sparse = {{}, 512, 512};
  expect_clean(kHopper, problem, 7);
  expect_clean(prune_source(DType::bfloat16, DType::float32), kHopper.architecture);
  expect_clean(expand_source(DType::float32, DType::boolean), kTuring.architecture);
}

TEST_F(KernelCompile, EveryConvolutionTile) {
  expect_clean_routes(kHopper, conv_problem(DType::bfloat16, 128, 128, 28, 3));
}

TEST_F(KernelCompile, Halos) {
  expect_clean_routes(kHopper, conv_problem(DType::bfloat16, 16, 16, 28, 3, 1, 20), 2);
  expect_clean_routes(kAmpere, conv_problem(DType::float16, 8, 8, 28, 3, 2, 11), 3);
}

TEST_F(KernelCompile, JoinedPhases) {
  auto problem = conv_problem(DType::bfloat16, 64, 64, 28, 4);
  problem.operands[1] = problem.operands[0];
  problem.conv->height.input_dilation = problem.conv->width.input_dilation = 2;
  ASSERT_TRUE(can_join_phases(kHopper, problem));
  expect_clean_routes(kHopper, problem);
}

TEST_F(KernelCompile, Winograd) {
  for (const DType dtype : {DType::float32, DType::float16}) {
    auto problem = conv_problem(dtype, 64, 64, 14, 3);
    problem.conv->algorithm = ConvAlgorithm::winograd;
    expect_clean_routes(kHopper, problem);
    expect_clean_routes(kAmpere, problem, 2);
    expect_clean(filter_source(dtype, true), kAmpere.architecture);
    EXPECT_THROW(conv_routes(kTuring, problem), ValueError);
  }
}

TEST_F(KernelCompile, StemsAndDepthwise) {
  expect_clean_routes(kHopper, conv_problem(DType::bfloat16, 3, 64, 224, 7, 2), 4);
  expect_clean_routes(kAmpere, conv_problem(DType::float16, 3, 32, 224, 3, 2, 1, true), 5);
  expect_clean_routes(kTuring, conv_problem(DType::float16, 1, 1, 56, 3, 1, 128));
  expect_clean(filter_source(DType::float16, false), kTuring.architecture);
}

TEST_F(KernelCompile, SizesPast32Bits) {
  expect_clean(kHopper, linear_problem(fake(DType::float16, {std::int64_t{1} << 32, 8}),
                                       fake(DType::float16, {8, 8}), acc));
}

TEST_F(KernelCompile, EveryOperationInBothPrecisions) {
  Expr all = acc;
  for (std::size_t row = 0; row < detail::kOperations.size(); ++row) {
    const std::vector<Expr> args(detail::kOperations[row].arity, all);
    if (!args.empty()) all = detail::apply(static_cast<detail::Op>(row), args) + acc;
  }
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const auto problem = linear_problem(fake(dtype, {8, 8}), fake(dtype, {8, 8}), all);
    const Source source = product_source(all_schedules(kTuring, problem).back(), problem);
    EXPECT_FALSE(compile(source.text, kTuring.architecture).cubin.empty());
  }
}

TEST_F(KernelCompile, Relayout) {
  expect_clean(relayout_source(DType::bfloat16, false), kHopper.architecture);
  expect_clean(relayout_source(DType::float32, true), kAmpere.architecture);
}

}  // namespace
}  // namespace sateen::test
