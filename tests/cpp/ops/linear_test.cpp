// The public C++ interface, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

#include "sateen/sateen.h"

namespace sateen::test {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class Linear : public testing::Test {
 protected:
  static TensorView view(std::vector<float>& values, const Dims& shape) {
    return {values.data(), DType::float32, shape};
  }

  template <class Error>
  void expect_refused(const char* message, const Options& options = {}) {
    EXPECT_THAT([&] { linear(x, w, bias, out, options); },
                ThrowsMessage<Error>(HasSubstr(message)));
    EXPECT_THAT(result, Each(-1));
  }

  std::vector<float> x_values = {1, 2, 3, 4, 5, 6};
  std::vector<float> w_values = {1, 0, -1, 2, 1, 0};
  std::vector<float> bias_values = {1, -5};
  std::vector<float> result = {-1, -1, -1, -1};
  TensorView x = view(x_values, {2, 1, 3});
  TensorView w = view(w_values, {2, 3});
  TensorView bias = view(bias_values, {2});
  TensorView out = view(result, {2, 1, 2});
};

TEST_F(Linear, AppliesBiasAndEpilogue) {
  std::vector<float> scale = {2, 3};
  linear(x, w, bias, out, {.epilogue = relu(acc) * load(view(scale, {2, 1, 1})) + 0.5});
  EXPECT_THAT(result, ElementsAre(0.5, 0.5, 0.5, 24.5));
}

TEST_F(Linear, APackedWeightIsACopy) {
  const PackedWeight packed = pack(w);
  w_values.assign(6, 0);
  linear(x, packed, std::nullopt, out);
  EXPECT_THAT(result, ElementsAre(-2, 4, -2, 13));
}

TEST_F(Linear, OutMayBeAnOperand) {
  linear(x, w, std::nullopt, out, {.epilogue = where(acc > 0, acc, load(out))});
  EXPECT_THAT(result, ElementsAre(-1, 4, -1, 13));
}

TEST_F(Linear, RefusesMismatchedShapes) {
  w = view(w_values, {3, 2});
  expect_refused<ValueError>("linear: x has shape [2, 1, 3] and weight [3, 2]");
}

TEST_F(Linear, RefusesMixedTypes) {
  w.dtype = DType::float16;
  expect_refused<TypeError>("x is float32 and weight float16");
}

TEST_F(Linear, RefusesMixedDevices) {
  bias.device = Device::cuda();
  expect_refused<ValueError>("x is on cpu and bias on cuda:0");
}

TEST_F(Linear, RefusesAViewOfConstData) {
  out = TensorView(std::as_const(result).data(), DType::float32, out.shape);
  expect_refused<ValueError>("out is read-only");
}

TEST_F(Linear, RefusesViewsThatCannotExist) {
  x.data = nullptr;
  expect_refused<ValueError>("its address is null");
  x.shape[0] = -2;
  expect_refused<ValueError>("no size may be negative");
  x.shape[0] = std::int64_t{1} << 62;
  expect_refused<ValueError>("no memory can hold");
  x.strides = {1};
  expect_refused<ValueError>("one stride for each axis");
}

TEST_F(Linear, AMovedWeightStaysUsable) {
  std::vector<PackedWeight> from = {pack(w)};
  std::vector<PackedWeight> to(std::move_iterator(from.begin()), std::move_iterator(from.end()));
  std::move(from.begin(), from.end(), to.begin());
  linear(x, from[0], bias, out);
  EXPECT_THAT(result, ElementsAre(-1, -1, -1, 8));
}

TEST_F(Linear, RefusesAnUnknownConfigAndNamesTheValid) {
  const std::string valid = explain_linear(x, w, bias, out).config;
  expect_refused<ValueError>(valid.c_str(), {.config = "fastest"});
}

TEST_F(Linear, RefusesAnEpilogueTooLargeToCompile) {
  Expr sum;
  for (int i = 0; i < 300; ++i) sum = sum + i;
  expect_refused<ValueError>("more than 512 steps", {.epilogue = sum});
}

}  // namespace
}  // namespace sateen::test
