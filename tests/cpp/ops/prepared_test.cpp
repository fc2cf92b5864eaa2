// A prepared call on other arrays than those that it was prepared for.
#include "ops/prepared.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "support/attention_cases.h"
#include "support/float_array.h"
#include "support/rowwise_cases.h"

namespace sateen::test {
namespace {

using detail::Prepared;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Prepares a case on one copy of its arrays and runs it on another. The first has other values,
/// and must not change.
void check_moved(const Case& c) {
  // As aligned as the case's own arrays, which start or end with a page.
  std::vector<std::vector<std::byte>> decoys;
  std::vector<TensorView> views;
  for (const Array& array : c.arrays) {
    std::vector<std::byte>& decoy =
        decoys.emplace_back(array.memory().size() + detail::kPlanAlignment);
    const auto distance = reinterpret_cast<std::uintptr_t>(array.view().data) -
                          reinterpret_cast<std::uintptr_t>(array.view_in(decoy.data(), {}).data);
    views.push_back(array.view_in(decoy.data() + distance % detail::kPlanAlignment, {}));
  }
  const Prepared prepared(c.draft(views), {});
  prepared.run(c.draft(c.host_views()).addresses, {});
  EXPECT_TRUE(c.agrees());
  for (const auto& decoy : decoys) {
    EXPECT_EQ(std::ranges::count(decoy, std::byte{}), std::ssize(decoy));
  }
}

void check_moved_specs(auto random_spec) {
  Random random(3);
  for (int trial = 0; trial < 30; ++trial) {
    const auto spec = random_spec(random);
    SCOPED_TRACE(describe(spec));
    check_moved(make_case(random, spec));
  }
}

TEST(PreparedKinds, Attention) { check_moved_specs(random_attention_spec); }
TEST(PreparedKinds, Norms) { check_moved_specs(random_norm_spec); }
TEST(PreparedKinds, Pooling) { check_moved_specs(random_pool_spec); }

TEST(PreparedKinds, AConvolutionOfSeveralParts) {
  // A transposed convolution is one problem for each phase of its stride.
  const FloatArray x({1, 1, 1, 2}), w({1, 1, 1, 2}), out({1, 1, 1, 4}), residual({1, 1, 1, 4});
  const Prepared prepared(
      detail::draft_conv(x.view, w.view, {}, out.view, ConvTranspose2d{.stride = {1, 2}},
                         acc + load(residual.view)),
      {});
  FloatArray x2({2}, {1, 2}), w2({2}, {3, 4}), out2({4}), residual2({4}, {10, 20, 30, 40});
  prepared.run(std::array<void*, 5>{x2.view.data, w2.view.data, nullptr, out2.view.data,
                                    residual2.view.data},
               {});
  EXPECT_THAT(out2.values, ElementsAre(13, 24, 36, 48));
  EXPECT_THAT(out.values, Each(-1));
}

TEST(PreparedKinds, AConvolutionWithAPackedFilter) {
  const FloatArray x({1, 1, 1, 3}), w({1, 1, 1, 2}, {1, 10}), bias({1}), out({1, 1, 1, 2});
  const PackedWeight packed = pack(w.view);
  const Prepared prepared(detail::draft_conv(x.view, packed, bias.view, out.view, Conv2d{}, {}),
                          {});
  FloatArray x2({3}, {1, 2, 3}), bias2({1}, {100}), out2({2});
  prepared.run(std::array<void*, 4>{x2.view.data, nullptr, bias2.view.data, out2.view.data}, {});
  EXPECT_THAT(out2.values, ElementsAre(121, 132));
  EXPECT_THAT(out.values, Each(-1));
}

/// The halves of x @ w.T + bias, multiplied, plus a residual. Each half has its part of the bias.
class PreparedProduct : public testing::Test {
 protected:
  static Epilogue gated(const TensorView& residual) {
    const std::vector<Expr> halves = chunk(acc, 2);
    return halves[0] * halves[1] + load(residual);
  }

  FloatArray x{{2, 1}};
  FloatArray w{{2, 1}};
  FloatArray bias{{2}};
  FloatArray out{{2, 1}};
  FloatArray residual{{2, 1}};
  Prepared prepared{detail::draft_linear(x.view, w.view, bias.view, out.view, gated(residual.view)),
                    {}};

  FloatArray x2{{3}, {1, 2, 0}};
  FloatArray w2{{2}, {3, 4}};
  FloatArray bias2{{2}, {1, 2}};
  FloatArray out2{{2}};
  FloatArray residual2{{2}, {100, 200}};
  std::vector<void*> others = {x2.view.data, w2.view.data, bias2.view.data, out2.view.data,
                               residual2.view.data};
};

TEST_F(PreparedProduct, NumbersInputsThenOutputsThenOperands) {
  EXPECT_THAT(
      std::vector(prepared.addresses().begin(), prepared.addresses().end()),
      ElementsAre(x.view.data, w.view.data, bias.view.data, out.view.data, residual.view.data));
}

TEST_F(PreparedProduct, RunsOnOtherArraysAndStillOnItsOwn) {
  prepared.run(others, {});
  EXPECT_THAT(out2.values, ElementsAre(124, 270));
  EXPECT_THAT(out.values, Each(-1));
  residual.values = {5, 6};
  prepared.run({});
  EXPECT_THAT(out.values, ElementsAre(5, 6));
}

TEST_F(PreparedProduct, RefusesTheWrongNumberOfArrays) {
  others.pop_back();
  EXPECT_THAT(
      [&] { prepared.run(others, {}); },
      ThrowsMessage<ValueError>(HasSubstr("linear: the call was prepared for 5 arrays and got 4")));
  EXPECT_THAT(out2.values, Each(-1));
}

TEST_F(PreparedProduct, RefusesAnotherAlignment) {
  others[0] = &x2.values[1];
  EXPECT_THAT([&] { prepared.run(others, {}); },
              ThrowsMessage<ValueError>(HasSubstr(
                  "array 0 lies 4 bytes past a multiple of 16, and the call was prepared for 0")));
  EXPECT_THAT(out2.values, Each(-1));
}

}  // namespace
}  // namespace sateen::test
