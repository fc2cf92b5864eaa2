// The public C++ interface of sparse tensors, on the CPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <filesystem>
#include <random>

#include "sateen/sateen.h"

namespace sateen::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TensorView view(std::vector<float>& values, const Dims& shape) {
  return {values.data(), DType::float32, shape};
}

std::vector<float> dense_of(const SparseTensor& tensor) {
  std::vector<float> values(tensor.shape().product(), -1);
  tensor.to_dense(view(values, tensor.shape()));
  return values;
}

class SparseInterface : public testing::Test {
 protected:
  std::vector<float> w_values = {1, -4, 3, 2, 5, 0, 0, 7, 6, 0};
  std::vector<float> x_values = {1, 2, 3, 4, 5};
  TensorView w = view(w_values, {2, 5});
  TensorView x = view(x_values, {5});
};

TEST_F(SparseInterface, AMovedTensorStaysUsable) {
  std::vector<SparseTensor> from = {sparse::prune(w, "2:4")};
  std::vector<SparseTensor> to(std::move_iterator(from.begin()), std::move_iterator(from.end()));
  std::move(from.begin(), from.end(), to.begin());
  EXPECT_EQ(dense_of(from[0]), dense_of(to[0]));
}

TEST_F(SparseInterface, PrunesAndMultiplies) {
  const SparseTensor weight = sparse::prune(w, "2:4");
  EXPECT_EQ(weight.pattern(), "2:4");
  EXPECT_THAT(dense_of(weight), ElementsAre(0, -4, 3, 0, 5, 0, 0, 7, 6, 0));
  std::array<bool, 10> mask{};
  weight.mask({mask.data(), DType::boolean, {2, 5}});
  EXPECT_THAT(mask, ElementsAre(0, 1, 1, 0, 1, 0, 0, 1, 1, 1));

  std::vector<float> result(2);
  linear(x, weight, std::nullopt, view(result, {2}));
  EXPECT_THAT(result, ElementsAre(26, 45));
}

TEST_F(SparseInterface, SparsifiesBesideAnotherResult) {
  std::vector<float> scales = {1, -3, 2, 0.5};
  std::vector<float> two = {2};
  std::vector<float> total(1);
  const SparseTensor hidden = SparseTensor::empty({4}, DType::float32);
  linear(view(two, {1}), view(scales, {4, 1}), std::nullopt, {hidden, view(total, {})},
         {.epilogue = {sparsify(acc), sum(acc)}});
  EXPECT_THAT(dense_of(hidden), ElementsAre(0, -6, 4, 0));
  EXPECT_THAT(total, ElementsAre(1));

  linear(hidden, pack(view(scales, {1, 4})), std::nullopt, view(total, {1}));
  EXPECT_THAT(total, ElementsAre(26));
}

TEST_F(SparseInterface, SavesAndLoads) {
  const auto path = testing::TempDir() + "sateen-" + std::to_string(std::random_device{}());
  const SparseTensor weight = sparse::prune(w, "16:2:5");
  save(path, {{"w", weight}});
  const SparseTensor loaded = load(path).at("w");
  std::filesystem::remove(path);
  EXPECT_EQ(loaded.pattern(), "16:2:5");
  EXPECT_EQ(dense_of(loaded), dense_of(weight));
  EXPECT_THROW(load(path), std::system_error);
  EXPECT_THROW(save(path, {{"\xFF", weight}}), ValueError);
}

TEST_F(SparseInterface, RefusesWrongDestinations) {
  const SparseTensor weight = sparse::prune(w, "2:4");
  EXPECT_THAT([&] { weight.to_dense(x); },
              ThrowsMessage<ValueError>(HasSubstr("to_dense: out has shape [5]")));
  EXPECT_THAT([&] { weight.mask(w); },
              ThrowsMessage<TypeError>(HasSubstr("mask: out is float32; pass an array of bool")));
  EXPECT_THROW(SparseTensor::empty({}, DType::float32), ValueError);
  EXPECT_THROW(SparseTensor::empty({-1, 4}, DType::float32), ValueError);
  EXPECT_THROW(SparseTensor::empty({4}, DType::boolean), TypeError);
}

}  // namespace
}  // namespace sateen::test
