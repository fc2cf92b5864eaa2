// The public C++ interface of quantised tensors, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>

#include "sateen/sateen.h"

namespace sateen::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class QuantizedInterface : public testing::Test {
 protected:
  std::vector<float> w_values = {127, -3.2F, 0, 1, 0, 0, 508, -8};
  TensorView w{w_values.data(), DType::float32, {2, 4}};
};

TEST_F(QuantizedInterface, ALinearLayerTakesIt) {
  const QuantizedTensor q = quantize(w, {.format = QuantizedFormat::int8, .activations = true});
  EXPECT_EQ(q.quantization().group_size, 4);
  std::vector<float> x = {1, 127, 0.9F, -2};
  std::vector<float> y(2);
  linear({x.data(), DType::float32, {4}}, q, std::nullopt,
         TensorView(y.data(), DType::float32, {2}));
  EXPECT_THAT(y, ElementsAre(127 - 3 * 127 - 2, 508 + 16));
}

TEST_F(QuantizedInterface, PartsAreReadWithTheirStrides) {
  const std::vector<std::uint8_t> codes = {0x0F, 0x88, 0x09, 0x8A};
  const std::vector<float> scales = {3, 2};
  const QuantizedTensor q = from_parts({.shape = {2, 3},
                                        .codes = {codes.data(), DType::uint8, {2, 2}, {1, 2}},
                                        .scales = {&scales[1], DType::float32, {2}, {-1}}},
                                       {QuantizedFormat::int4});
  std::vector<float> dense(6);
  q.to_dense({dense.data(), DType::float32, {2, 3}, {1, 2}});
  EXPECT_THAT(dense, ElementsAre(14, 0, -16, 0, 2, 6));
}

TEST_F(QuantizedInterface, OnlyLoadTensorsReadsItsFile) {
  const auto path = std::filesystem::temp_directory_path() / ("q" + std::to_string(getpid()));
  const SparseTensor sparse = sparse::prune(w, "2:4");
  save_tensors(path, {{"s", sparse}, {"q", quantize(sparse, {QuantizedFormat::fp8})}});
  EXPECT_EQ(std::get<QuantizedTensor>(load_tensors(path).at("q")).pattern(), "2:4");
  EXPECT_THAT([&] { load(path); }, ThrowsMessage<ValueError>(HasSubstr("with load_tensors")));
  std::filesystem::remove(path);
}

TEST_F(QuantizedInterface, AFormatOutsideTheListIsRefused) {
  EXPECT_THAT([&] { quantize(w, {static_cast<QuantizedFormat>(9)}); },
              ThrowsMessage<ValueError>(HasSubstr("quantize: the format is not known")));
}

}  // namespace
}  // namespace sateen::test
