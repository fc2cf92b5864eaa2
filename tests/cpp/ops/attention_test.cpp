// The public interface of attention, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cmath>

#include "sateen/sateen.h"
#include "support/float_array.h"

namespace sateen::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

/// Two heads of two queries share three keys. All scores are 0, so a result is a mean of values.
class AttentionCall : public testing::Test {
 protected:
  void run(const Options& options = {}) {
    attention(q.view, k.view, v.view, out.view, parameters, options);
  }

  template <class Error = ValueError>
  void expect_refused(const char* values, const char* rule, const Options& options = {}) {
    const auto refusal =
        ThrowsMessage<Error>(AllOf(StartsWith("attention: "), HasSubstr(values), HasSubstr(rule)));
    EXPECT_THAT([&] { run(options); }, refusal);
    EXPECT_THAT([&] { explain_attention(q.view, k.view, v.view, out.view, parameters, options); },
                refusal);
    EXPECT_THAT(out.values, Each(-1));
  }

  FloatArray q{{1, 2, 2, 2}, {1, 0, 2, 0, 3, 0, 4, 0}};
  FloatArray k{{1, 1, 3, 2}, {0, 1, 0, 2, 0, 3}};
  FloatArray v{{1, 1, 3, 1}, {2, 4, 18}};
  FloatArray out{{1, 2, 2, 1}};
  AttentionParameters parameters;
  std::int32_t length = 2;
};

TEST_F(AttentionCall, TheDefaultScaleIsTheInverseRootOfTheFeatures) {
  k.values[0] = std::sqrt(2.0F) * std::log(2.0F);
  run();
  // The first key's weight is 2 to the power of the query's first feature.
  EXPECT_THAT(out.values, ElementsAre(FloatEq(26.0F / 4), FloatEq(30.0F / 6), FloatEq(38.0F / 10),
                                      FloatEq(54.0F / 18)));
}

TEST_F(AttentionCall, TheLastQuerySeesTheLastValidKey) {
  parameters = {.causal = true, .key_lengths = TensorView(&length, DType::int32, {1})};
  run();
  EXPECT_THAT(out.values, ElementsAre(2, 3, 2, 3));
  length = 1;
  run();
  EXPECT_THAT(out.values, ElementsAre(0, 2, 0, 2));
  length = 99;
  run();
  EXPECT_THAT(out.values, ElementsAre(3, 8, 3, 8));
}

TEST_F(AttentionCall, AMaskBroadcastsAndTheEpilogueFollows) {
  const std::array<bool, 6> seen = {true, false, true, false, false, false};
  parameters.mask = TensorView(seen.data(), DType::boolean, {2, 1, 3});
  run({.epilogue = acc * 2 + load(out.view)});
  EXPECT_THAT(out.values, ElementsAre(19, 19, -1, -1));
}

TEST_F(AttentionCall, ReducesInASecondPass) {
  FloatArray total({});
  const Options options{.epilogue = sum(acc)};
  attention(q.view, k.view, v.view, total.view, {}, options);
  EXPECT_THAT(total.values, ElementsAre(32));
  EXPECT_THAT(explain_attention(q.view, k.view, v.view, total.view, {}, options).config,
              StartsWith("cpu-attention:twopass-"));
}

TEST_F(AttentionCall, NoQueriesIsNoWork) {
  q.view.shape[2] = out.view.shape[2] = 0;
  run();
  EXPECT_THAT(out.values, Each(-1));
  EXPECT_EQ(explain_attention(q.view, k.view, v.view, out.view).kernel, "none");
}

TEST_F(AttentionCall, ExplainsWithoutRunningAndTakesEachConfig) {
  const Explanation plan = explain_attention(q.view, k.view, v.view, out.view);
  EXPECT_THAT(out.values, Each(-1));
  EXPECT_EQ(plan.kernel, "cpu-attention");
  EXPECT_EQ(plan.launches, 1);
  EXPECT_GT(plan.workspace_bytes, 0U);
  ASSERT_EQ(plan.candidates.size(), 2U);
  expect_refused("\"fastest\"", plan.config.c_str(), {.config = "fastest"});
  for (const std::string& config : plan.candidates) {
    out.values.assign(4, -1);
    run({.config = config});
    EXPECT_THAT(out.values, Each(8)) << config;
  }
}

TEST_F(AttentionCall, LeadingAxesBroadcast) {
  EXPECT_EQ(attention_shape({5, 1, 8, 7, 64}, {3, 2, 9, 64}, {2, 9, 32}), Dims({5, 3, 8, 7, 32}));
  EXPECT_THAT(
      [] {
        attention_shape({2, 1, 1, 4}, {3, 1, 1, 4}, {1, 1, 4});
      },
      ThrowsMessage<ValueError>(HasSubstr("the axes before the heads must broadcast")));
}

TEST_F(AttentionCall, RefusesHeadsThatDoNotDivide) {
  k.view.shape = {1, 3, 1, 2};
  v.view.shape = {1, 3, 1, 1};
  expect_refused("q has shape [1, 2, 2, 2], k [1, 3, 1, 2] and v [1, 3, 1, 1]",
                 "the 3 heads of k and v must divide the 2 of q");
}

TEST_F(AttentionCall, RefusesShapesThatDoNotFit) {
  v.view.shape[2] = 2;
  expect_refused("v [1, 1, 2, 1]", "the same number of heads and of tokens");
  q.view.shape[3] = k.view.shape[3] = kMaxHeadSize + 1;
  expect_refused("k [1, 1, 3, 257]", "a head must have 1 to 256 features");
  k.view.shape[3] = 1;
  expect_refused("q has 257 features and k 1", "must match");
  q.view = {q.values.data(), DType::float32, {4, 2}};
  expect_refused("q has shape [4, 2]", "at least three axes");
}

TEST_F(AttentionCall, RefusesABadMask) {
  parameters.mask = q.view;
  expect_refused("mask has shape [1, 2, 2, 2]", "does not broadcast to the scores' [1, 2, 2, 3]");
  parameters.mask = TensorView(&length, DType::int32, {1});
  expect_refused<TypeError>("mask is int32", "convert it to bool");
}

TEST_F(AttentionCall, RefusesBadLengths) {
  parameters.key_lengths = TensorView(&length, DType::float32, {1});
  expect_refused<TypeError>("key_lengths is float32", "convert it to int32");
  parameters.key_lengths = TensorView(&length, DType::int32, {2}, Dims{0});
  expect_refused("key_lengths has shape [2]", "must broadcast to [1]");
  parameters.key_lengths = TensorView(&length, DType::int32, {1}, Device::cuda());
  expect_refused("q is on cpu and key_lengths on cuda:0", "one device");
}

TEST_F(AttentionCall, RefusesMixedTypesAndDevices) {
  v.view.dtype = DType::bfloat16;
  expect_refused<TypeError>("q is float32 and v bfloat16", "the same type");
  k.view.device = Device::cuda();
  expect_refused("q is on cpu and k on cuda:0", "one device");
}

TEST_F(AttentionCall, RefusesAScaleThatIsNotFinite) {
  parameters.scale = 1e39;
  expect_refused("scale is 1e+39", "finite in float32");
  parameters.scale = NAN;
  expect_refused("scale is nan", "finite in float32");
}

TEST_F(AttentionCall, RefusesABadOutput) {
  v.view.data = out.values.data();
  expect_refused("out overlaps v", "a separate array");
  out.view.shape[1] = 1;
  expect_refused("out has shape [1, 1, 2, 1]", "the result's, [1, 2, 2, 1]");
}

}  // namespace
}  // namespace sateen::test
