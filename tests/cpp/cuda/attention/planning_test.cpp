// The GPU's choice of a kernel for attention, which is a pure function that needs no GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "cuda/attention/source.h"
#include "support/attention_problems.h"

namespace sateen::test {
namespace {

using namespace detail::cuda;

AttentionSchedule chosen_for(const detail::Attention& problem, const Gpu& gpu = kHopper) {
  return std::ranges::min(attention_schedules(gpu, problem), {}, [](const AttentionSchedule& s) {
    return std::pair(s.reserve, s.microseconds);
  });
}

std::set<std::string> names_for(const AttentionShape& shape) {
  std::set<std::string> names;
  for (const AttentionSchedule& s : attention_schedules(kHopper, attention_problem(shape))) {
    names.insert(s.candidate().config);
  }
  return names;
}

TEST(AttentionChoice, EachCardAndTypeHasItsFamily) {
  AttentionShape shape{.batch = 32, .queries = 197, .keys = 197};
  EXPECT_EQ(chosen_for(attention_problem(shape)).family, "wgmma");
  EXPECT_EQ(chosen_for(attention_problem(shape), kAmpere).family, "mma");
  EXPECT_EQ(chosen_for(attention_problem(shape), kTuring).family, "fma");
  shape.dtype = DType::float32;
  EXPECT_EQ(chosen_for(attention_problem(shape)).family, "fma");
}

TEST(AttentionChoice, EveryHeadSizeFitsEveryCard) {
  for (const Gpu& gpu : {kTuring, kAmpere, kAda, kHopper}) {
    for (int features = 1; features <= kMaxHeadSize; ++features) {
      for (const DType dtype : {DType::float16, DType::float32}) {
        const auto problem =
            attention_problem({.queries = 300, .keys = 300, .features = features, .dtype = dtype});
        EXPECT_LE(chosen_for(problem, gpu).launch.shared_bytes, gpu.shared_bytes);
      }
    }
  }
}

TEST(AttentionChoice, KeysAreSplitOnlyToFillTheCard) {
  EXPECT_GT(chosen_for(attention_problem({.batch = 1, .keys = 16384})).split_bits, 0);
  EXPECT_EQ(chosen_for(attention_problem({.batch = 256, .keys = 16384})).split_bits, 0);
}

TEST(AttentionChoice, AGrowingCacheCompilesFewKernels) {
  std::set<std::string> sources;
  for (int keys = 1; keys <= 4000; keys += 3) {
    const auto problem = attention_problem({.batch = 1, .heads = 32, .keys = keys});
    sources.insert(attention_source(chosen_for(problem), problem).text);
  }
  EXPECT_LE(sources.size(), 8);
}

/// A tuned configuration is stored for all of them.
TEST(AttentionChoice, SizesThatShareATuningKeyShareTheirCandidates) {
  EXPECT_EQ(names_for({.queries = 129, .keys = 193}), names_for({.queries = 256, .keys = 208}));
  EXPECT_EQ(names_for({.batch = 3, .queries = 513, .keys = 1025}),
            names_for({.batch = 4, .queries = 1024, .keys = 2048}));
}

}  // namespace
}  // namespace sateen::test
