#include "ops/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace sateen::test {
namespace {

using detail::overlap;
using detail::overlaps_itself;

/// Every byte of every element, once for each element.
std::multiset<const char*> bytes_of(const TensorView& view) {
  std::multiset<const char*> bytes;
  for (std::int64_t flat = 0; flat < view.shape.product(); ++flat) {
    std::int64_t offset = 0;
    std::int64_t rest = flat;
    for (int axis = 0; axis < view.rank(); ++axis) {
      offset += rest % view.shape[axis] * view.strides[axis];
      rest /= view.shape[axis];
    }
    for (int byte = 0; byte < size_of(view.dtype); ++byte) {
      bytes.insert(static_cast<const char*>(view.data) + offset * size_of(view.dtype) + byte);
    }
  }
  return bytes;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return std::uniform_int_distribution(low, high)(random);
  };
  std::vector<float> memory(1000);
  const auto random_view = [&] {
    Dims shape;
    Dims strides;
    for (int axis = between(0, 3); axis > 0; --axis) {
      shape.push_back(between(0, 4));
      strides.push_back(between(-12, 12));
    }
    return TensorView(&memory[between(490, 510)],
                      between(0, 1) == 0 ? DType::float32 : DType::float16, shape, strides);
  };
  for (int trial = 0; trial < 20000; ++trial) {
    const TensorView a = random_view();
    const TensorView b = random_view();
    const auto in_a = bytes_of(a);
    const auto shared = [&](const char* byte) { return in_a.contains(byte); };
    ASSERT_EQ(overlap(a, b), std::ranges::any_of(bytes_of(b), shared)) << "trial " << trial;
    ASSERT_EQ(overlaps_itself(a), std::ranges::adjacent_find(in_a) != in_a.end())
        << "trial " << trial;
  }
}

TEST(Overlap, ColumnRangesOfALargeBufferAreApart) {
  std::vector<float> memory(2048);
  const Dims strides = {std::int64_t{4096} * 2048, 2048, 1};
  const TensorView left(memory.data(), DType::float32, {1000, 4096, 1024}, strides);
  const TensorView right(&memory[1024], DType::float32, {1000, 4096, 1024}, strides);
  const TensorView middle(&memory[1023], DType::float32, {1000, 4096, 1024}, strides);
  EXPECT_FALSE(overlap(left, right));
  EXPECT_TRUE(overlap(left, middle));
}

}  // namespace
}  // namespace sateen::test
