// The public C++ interface for convolutions, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

#include "sateen/conv.h"
#include "sateen/sateen.h"

namespace sateen::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using testing::SizeIs;
using testing::ThrowsMessage;

class Conv : public testing::Test {
 protected:
  static TensorView view(std::vector<float>& values, const Dims& shape) {
    return {values.data(), DType::float32, shape};
  }

  void expect_refused(const char* message, const Conv2d& conv) {
    EXPECT_THAT([&] { conv2d(x, w, {}, out, conv); },
                ThrowsMessage<ValueError>(HasSubstr(message)));
    EXPECT_THAT(result, Each(-1));
  }

  std::vector<float> x_values = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  /// The pixel above and to the left, less the pixel itself.
  std::vector<float> w_values = {1, 0, 0, 0, -1, 0, 0, 0, 0};
  std::vector<float> differences = {-1, -2, -3, -4, -4, -4, -7, -4, -4};
  std::vector<float> result = std::vector<float>(9, -1);
  TensorView x = view(x_values, {1, 1, 3, 3});
  TensorView w = view(w_values, {1, 1, 3, 3});
  TensorView out = view(result, {1, 1, 3, 3});
};

TEST_F(Conv, ShapesFollowPyTorch) {
  EXPECT_EQ(conv2d_shape({2, 3, 224, 200}, {64, 3, 7, 7}, {.stride = {2, 2}, .padding = {3, 3}}),
            (Dims{2, 64, 112, 100}));
  EXPECT_EQ(
      conv2d_shape({4, 9, 8}, {6, 2, 3, 3}, {.stride = {2, 2}, .same_padding = true, .groups = 2}),
      (Dims{6, 5, 4}));
  EXPECT_EQ(conv1d_shape({2, 3, 10}, {5, 3, 3}, {.padding = {4, 0}, .dilation = 2}),
            (Dims{2, 5, 10}));
  EXPECT_EQ(conv_transpose2d_shape({1, 16, 7, 7}, {16, 3, 3, 3},
                                   {.stride = {2, 2}, .padding = {1, 1}, .output_padding = {1, 1}}),
            (Dims{1, 3, 14, 14}));
}

TEST_F(Conv, NamesWhatIsWrong) {
  expect_refused("stride is 0", {.stride = {0, 1}});
  expect_refused("padding is -1", {.padding = {-1, 1}});
  expect_refused("multiple of groups", {.groups = 2});
  expect_refused("the filter spans 5", {.dilation = {2, 1}});
  expect_refused("both padding and same_padding", {.padding = {1, 1}, .same_padding = true});
  expect_refused("Winograd needs", {.stride = {2, 2}, .algorithm = ConvAlgorithm::winograd});
  expect_refused("shape", {});
}

TEST_F(Conv, OffersOnlyTheAlgorithmThatIsAskedFor) {
  const Conv2d gemm{.padding = {1, 1}, .algorithm = ConvAlgorithm::gemm};
  const Conv2d winograd{.padding = {1, 1}, .algorithm = ConvAlgorithm::winograd};
  EXPECT_THAT(explain_conv2d(x, w, {}, out, gemm).candidates, Each(Not(HasSubstr("winograd"))));
  EXPECT_THAT(explain_conv2d(x, w, {}, out, winograd).candidates, Each(HasSubstr("winograd")));
  conv2d(x, w, {}, out, gemm);
  EXPECT_EQ(result, differences);
  result.assign(9, 0);
  conv2d(x, w, {}, out, winograd);
  EXPECT_THAT(result, Pointwise(FloatNear(1e-4f), differences));
}

TEST_F(Conv, StridedTransposeRunsInPhasesThatAllGetTheBias) {
  std::vector<float> taps = {1, 10};
  std::vector<float> bias = {100};
  const TensorView row = view(x_values, {1, 1, 1, 3});
  const TensorView spread = view(result, {1, 1, 1, 8});
  const TensorView filter = view(taps, {1, 1, 1, 2});
  const ConvTranspose2d conv{.stride = {1, 3}};
  conv_transpose2d(row, filter, view(bias, {1}), spread, conv);
  EXPECT_THAT(result, ElementsAre(101, 110, 100, 102, 120, 100, 103, 130, -1));
  EXPECT_THAT(explain_conv_transpose2d(row, filter, {}, spread, conv).steps, SizeIs(3));
}

TEST_F(Conv, OneTapIsOnePlainProduct) {
  const TensorView pixels = view(x_values, {1, 3, 1, 3});
  const TensorView filter = view(x_values, {1, 3, 1, 1});
  const TensorView sums = view(result, {1, 1, 1, 3});
  for (const Weight& weight : {Weight(filter), Weight(pack(filter))}) {
    result.assign(9, 0);
    conv2d(pixels, weight, {}, sums);
    EXPECT_THAT(result, ElementsAre(30, 36, 42, 0, 0, 0, 0, 0, 0));
    const Explanation plan = explain_conv2d(pixels, weight, {}, sums);
    EXPECT_THAT(plan.candidates, Each(Not(HasSubstr("patches"))));
    EXPECT_THAT(plan.steps, SizeIs(1));
  }
}

TEST_F(Conv, PackedWeightIsACopyThatThreadsLayOutOnce) {
  const PackedWeight packed = pack(w);
  const PackedWeight alone = pack(w);
  w_values.assign(9, 0);
  EXPECT_EQ(packed.shape(), w.shape);
  const auto check = [&](const PackedWeight& weight, bool flip) {
    std::vector<float> own(9);
    conv2d(x, weight, {}, view(own, out.shape), {.padding = {1, 1}, .flip = flip});
    const std::vector<float> flipped = {4, 4, -3, 4, 4, -6, -7, -8, -9};
    EXPECT_THAT(own, Pointwise(FloatNear(1e-4f), flip ? flipped : differences));
  };
  std::vector<std::thread> threads;
  for (const bool flip : {false, true, false, true}) threads.emplace_back(check, packed, flip);
  for (std::thread& thread : threads) thread.join();
  EXPECT_GT(packed.nbytes(), alone.nbytes());
  check(alone, false);
  check(alone, true);
  EXPECT_EQ(packed.nbytes(), alone.nbytes());
}

}  // namespace
}  // namespace sateen::test
