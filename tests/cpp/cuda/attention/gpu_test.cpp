// Attention against its definition in float64, on every GPU candidate.
#include "support/attention_cases.h"
#include "support/gpu_cases.h"

namespace sateen::test {
namespace {

class GpuAttention : public GpuCases {};
INSTANTIATE_TEST_SUITE_P(, GpuAttention, GpuCases::shares());

Case make(Random& random, const AttentionSpec& spec) {
  return make_case(random, spec, spec.dtype != DType::float32);
}

/// Persistent blocks take several units each, and their queues go round.
std::vector<AttentionSpec> crowded_specs(DType dtype) {
  using Layout = AttentionSpec::Layout;
  using Mask = AttentionSpec::Mask;
  std::vector<std::int32_t> lengths(70);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = static_cast<int>(i * 37 % 270);
  std::vector<AttentionSpec> specs = {
      {.batch = 900,
       .key_heads = 3,
       .queries = 9,
       .keys = 9,
       .depth = 32,
       .mask = Mask::bias,
       .mask_broadcast = 0b0001},
      {.batch = 35, .key_heads = 2, .queries = 330, .keys = 330, .depth = 16, .causal = true},
      {.batch = 70, .key_heads = 5, .queries = 20, .keys = 260, .depth = 24, .lengths = lengths},
      {.batch = 70,
       .key_heads = 4,
       .queries = 70,
       .keys = 70,
       .layout = Layout::feature_major_out,
       .lengths = lengths},
      {.batch = 40,
       .key_heads = 8,
       .queries = 24,
       .keys = 24,
       .depth = 80,
       .layout = Layout::token_major,
       .ending = Ending::residual},
      {.key_heads = 2, .queries = 260, .keys = 250, .depth = 128, .causal = true},
  };
  for (AttentionSpec& spec : specs) spec.dtype = dtype;
  return specs;
}

TEST_P(GpuAttention, ListedCases) { check_listed(attention_specs, make); }
TEST_P(GpuAttention, ManyUnitsForEachBlock) { check_listed(crowded_specs, make); }
TEST_P(GpuAttention, RandomCases) { check_drawn(random_attention_spec, 48, make); }

}  // namespace
}  // namespace sateen::test
