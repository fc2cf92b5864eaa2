// Compiles the kernels of attention with NVRTC, which needs no GPU.
#include <set>

#include "cuda/attention/source.h"
#include "cuda/quant/handover.h"
#include "support/attention_problems.h"
#include "support/compiles_cleanly.h"
#include "support/decoding_step.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

class AttentionCompile : public CompilesCleanly {
 protected:
  /// Compiles every `stride`th distinct kernel.
  static void expect_clean_kernels(const Gpu& gpu, const detail::Attention& p, int stride = 1) {
    std::set<std::string> seen;
    const auto compile_once = [&](const Source& source) {
      if (seen.insert(source.text).second && (seen.size() - 1) % stride == 0) {
        expect_clean(source, gpu.architecture);
      }
    };
    for (const AttentionSchedule& s : attention_schedules(gpu, p)) {
      compile_once(attention_source(s, p));
      if (s.split_bits > 0) compile_once(merge_source(merge_config(s, p), p));
    }
    EXPECT_FALSE(seen.empty());
  }
};

TEST_F(AttentionCompile, EveryTileForAVisionTransformer) {
  expect_clean_kernels(kHopper, attention_problem({.queries = 197, .keys = 197}));
}

TEST_F(AttentionCompile, WindowsWithABiasAndAnEpilogue) {
  const AttentionShape shape{.queries = 49, .keys = 49, .features = 32, .mask = DType::bfloat16};
  expect_clean_kernels(
      kHopper, attention_problem(shape, acc * load(fake(DType::bfloat16, {2, 8, 49, 32}))), 3);
}

TEST_F(AttentionCompile, CausalWithWideHeads) {
  for (const int features : {128, 256}) {
    const AttentionShape shape{.queries = 900, .keys = 900, .features = features, .causal = true};
    expect_clean_kernels(kHopper, attention_problem(shape), 3);
  }
}

TEST_F(AttentionCompile, RoundingItsResult) {
  for (const int features : {64, 128}) {
    auto p = attention_problem({.batch = 1, .queries = 1100, .keys = 200, .features = features});
    const auto rounding = [&] { return rounding_by(kHopper, p, {QuantizedFormat::fp8}, false); };
    detail::Matrix& result = p.outputs[0];
    ASSERT_EQ(p.batch.size(), 1);
    EXPECT_EQ(rounding().has_value(), features == 128);  // each head's rows are then the tokens
    result.row_stride = p.batch[0] * features;
    result.batch_strides = {features};
    result.rounding = rounding();
    ASSERT_TRUE(result.rounding);
    expect_clean_kernels(kHopper, p, 4);
  }
}

TEST_F(AttentionCompile, DecodingOnEveryArchitecture) {
  const auto problem = attention_problem({.key_heads = 2,
                                          .keys = 2048,
                                          .dtype = DType::float16,
                                          .mask = DType::boolean,
                                          .lengths = true});
  expect_clean_kernels(kHopper, problem, 2);
  for (const Gpu& gpu : {kTuring, kAmpere}) expect_clean_kernels(gpu, problem, 2);
}

TEST_F(AttentionCompile, DecodingWithAPrologue) {
  const auto p = attention_problem({.key_heads = 2, .keys = 2048, .lengths = true});
  for (const Gpu& gpu : {kTuring, kAmpere, kHopper}) {
    MapList prologue;
    for (const detail::Map& map : decoding_maps()) prologue.add(map_code(gpu, map), {});
    for (const AttentionSchedule& s : attention_schedules(gpu, p)) {
      if (s.split_bits == 1 && !s.reserve)
        expect_clean(attention_source(s, p, prologue), gpu.architecture);
    }
  }
}

TEST_F(AttentionCompile, Float32) {
  expect_clean_kernels(
      kAmpere,
      attention_problem({.queries = 77, .keys = 77, .features = 40, .dtype = DType::float32}));
}

}  // namespace
}  // namespace sateen::test
