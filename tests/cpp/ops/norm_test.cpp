// The public interface of the norms, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sateen/sateen.h"
#include "support/float_array.h"

namespace sateen::test {
namespace {

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

class NormCall : public testing::Test {
 protected:
  template <class Error = ValueError>
  void expect_refused(const char* values, const char* rule) {
    const auto refusal = [&](const char* operation) {
      return ThrowsMessage<Error>(AllOf(StartsWith(operation), HasSubstr(values), HasSubstr(rule)));
    };
    EXPECT_THAT([&] { layer_norm(x.view, weight.view, bias.view, out.view, eps); },
                refusal("layer_norm: "));
    EXPECT_THAT([&] { rms_norm(x.view, weight.view, out.view, eps); }, refusal("rms_norm: "));
    EXPECT_THAT(out.values, Each(-1));
  }

  FloatArray x{{2, 2}, {0, 4, 2, -2}};
  FloatArray weight{{2}, {2, 3}};
  FloatArray bias{{2}, {10, 20}};
  FloatArray out{{2, 2}};
  double eps = 0;
};

TEST_F(NormCall, TheEpilogueFollowsWeightAndBias) {
  layer_norm(x.view, weight.view, bias.view, out.view, eps, {.epilogue = acc * 2 + load(x.view)});
  EXPECT_THAT(out.values, ElementsAre(16, 50, 26, 32));
}

TEST_F(NormCall, EpsIsUnderTheRoot) {
  x.values = {0, 0, 2, -2};
  rms_norm(x.view, weight.view, out.view, 12);
  EXPECT_THAT(out.values, ElementsAre(0, 0, 1, -1.5));
}

TEST_F(NormCall, RunsInPlaceWithASecondResult) {
  layer_norm(x.view, std::nullopt, bias.view, {x.view, out.view}, eps,
             {.epilogue = {acc, load(x.view)}});
  EXPECT_THAT(x.values, ElementsAre(9, 21, 11, 19));
  EXPECT_THAT(out.values, ElementsAre(0, 4, 2, -2));
}

TEST_F(NormCall, AConstantRowGivesItsBiasExactly) {
  const FloatArray constant({3, 203}, std::vector<float>(609, 987.6F));
  const FloatArray ones({203}, std::vector<float>(203, 1));
  const FloatArray result({3, 203});
  layer_norm(constant.view, ones.view, ones.view, result.view, 1e-12);
  EXPECT_THAT(result.values, Each(1));
}

TEST_F(NormCall, ExplainsWithoutRunning) {
  const Explanation plan = explain_layer_norm(x.view, weight.view, bias.view, out.view);
  EXPECT_EQ(plan.config, "cpu-norm:rows");
  EXPECT_EQ(plan.launches, 1);
  EXPECT_EQ(explain_rms_norm(x.view, weight.view, out.view).candidates, plan.candidates);
  EXPECT_THAT(out.values, Each(-1));
}

TEST_F(NormCall, RefusesABadWeight) {
  weight.view = x.view;
  expect_refused("x has shape [2, 2] and weight [2, 2]", "weight must have shape [2]");
  weight.view.device = Device::cuda();
  expect_refused("x is on cpu and weight on cuda:0", "one device");
  weight.view.dtype = DType::int32;
  expect_refused<TypeError>("weight is int32", "convert it to float32");
}

TEST_F(NormCall, RefusesAScalar) {
  x.view = {x.values.data(), DType::float32, {}};
  expect_refused("x has shape []", "at least one axis");
}

TEST_F(NormCall, RefusesABadEps) {
  eps = -1;
  expect_refused("eps is -1", "not negative");
  eps = 1e39;
  expect_refused("eps is 1e+39", "finite in float32");
}

TEST_F(NormCall, RefusesAnotherViewOfX) {
  x.view = {out.values.data(), DType::float32, {2, 2}, Dims{1, 2}};
  expect_refused("out overlaps x", "the very same view or a separate array");
}

}  // namespace
}  // namespace sateen::test
