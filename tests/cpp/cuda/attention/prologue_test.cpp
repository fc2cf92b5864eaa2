// How maps are divided among the blocks of attention, which needs no GPU.
#include "cuda/attention/prologue.h"

#include <gtest/gtest.h>

#include "support/attention_problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

constexpr std::int64_t kCapacity = 512;
constexpr std::int64_t kDepth = 64;
constexpr std::int64_t kHead = kCapacity * kDepth;

/// Two sequences, each with four heads of keys.
detail::Attention decoding(std::int64_t queries = 1, std::int64_t batch = 2) {
  detail::Attention p = attention_problem(
      {.batch = batch, .key_heads = 4, .queries = queries, .keys = kCapacity, .causal = true});
  std::byte* next = p.q.data;
  for (detail::Matrix* matrix : {&p.k, &p.v}) matrix->data = next += 1L << 32;
  return p;
}

detail::Map writing(std::byte* data, const Dims& extents, const Dims& strides,
                    std::int64_t reach = 0) {
  detail::Map map;
  map.extents = extents;
  map.kept = extents.size();
  map.inner = map.kept - 1;
  map.code = {{.code = detail::Map::Code::number}};
  map.numbers = {1};
  map.output = {.data = data, .dtype = DType::bfloat16, .strides = strides, .reach = reach};
  return map;
}

detail::Map appending(const detail::Attention& p, std::int64_t reach = kHead - kDepth) {
  return writing(p.k.data, {8, kDepth}, {kHead, 1}, reach);
}

std::int64_t shares(const detail::Map& map, const detail::Attention& p) {
  return prologue_shares(map, map.extents.product() / 8, p);
}

TEST(PrologueShares, EachHeadOfKeysHasItsOwn) {
  const detail::Attention p = decoding();
  EXPECT_EQ(shares(appending(p), p), 8);
  EXPECT_EQ(shares(writing(p.q.data, {16 * kDepth}, {1}), p), 8);
}

TEST(PrologueShares, TheHeadsOfAGroupRepeatTheirAppend) {
  const detail::Attention p = decoding(3);
  ASSERT_EQ(p.batch.product(), 16);
  EXPECT_EQ(shares(appending(p), p), 8);
  EXPECT_EQ(shares(writing(p.q.data, {48 * kDepth}, {1}), p), 16);
}

TEST(PrologueShares, AWriteThatMayReachAnotherEntryIsRepeatedByAll) {
  const detail::Attention p = decoding();
  EXPECT_EQ(shares(appending(p, kHead - kDepth + 1), p), 1);
  // Its heads are in the other order.
  EXPECT_EQ(shares(writing(p.k.data + 14 * kHead, {8, kDepth}, {-kHead, 1}), p), 1);
}

TEST(PrologueShares, LoopsInAnotherOrderShareOnlyTheirSequence) {
  const detail::Attention p = decoding();
  EXPECT_EQ(shares(writing(p.v.data, {2, kDepth, 4}, {4 * kHead, 1, kHead}), p), 2);
}

TEST(Prologue, IsOnlyForLittleWorkInOneWave) {
  const auto fits = [](const detail::Attention& p, const detail::Map& map) {
    return prologue_for(kHopper, attention_schedules(kHopper, p).front(), p, {&map, 1}).has_value();
  };
  const detail::Attention p = decoding();
  EXPECT_TRUE(fits(p, appending(p)));
  EXPECT_FALSE(fits(p, writing(p.k.data, {8 * kHead}, {1})));
  EXPECT_FALSE(fits(decoding(1, 64), appending(p)));
}

}  // namespace
}  // namespace sateen::test
