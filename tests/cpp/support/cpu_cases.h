// Runs a case on every CPU plan of every target.
#pragma once

#include <set>

#include "support/cases.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {

inline constexpr std::array kFloatTypes = {DType::float32, DType::float16, DType::bfloat16};

/// Each plan must agree with the reference, and give the same bits on one thread as on five. The
/// targets are a loop and not a test's parameter because the reference takes longer than they do.
inline void check_on_every_target(const test::Case& c) {
  static const std::vector<std::int64_t> all = targets();
  const Draft draft = c.draft(c.host_views());
  ASSERT_EQ(draft.parts.size(), 1);
  const Array& out = c.arrays[c.output];
  const std::vector<std::byte> before = out.memory();
  const auto run = [&](const Candidate& candidate, int threads) {
    set_num_threads(threads);
    out.restore(before);
    candidate.plan->run(draft.parts[0], {});
    return out.memory();
  };
  for (const std::int64_t target : all) {
    hwy::SetSupportedTargetsForTest(target);
    std::set<std::string> configs;
    for (const Candidate& candidate : backend().candidates(draft.parts[0])) {
      SCOPED_TRACE(candidate.config + " on " + instruction_set());
      EXPECT_TRUE(configs.insert(candidate.config).second);
      const std::vector<std::byte> alone = run(candidate, 1);
      EXPECT_TRUE(c.agrees());
      EXPECT_TRUE(run(candidate, 5) == alone) << "the bits depend on the threads";
    }
    EXPECT_FALSE(configs.empty());
  }
  hwy::SetSupportedTargetsForTest(0);
  set_num_threads(0);
}

/// `specs_of(dtype)` lists some specs.
inline void check_listed(auto specs_of) {
  Random random(1);
  for (const DType dtype : kFloatTypes) {
    for (const auto& spec : specs_of(dtype)) {
      SCOPED_TRACE(describe(spec));
      check_on_every_target(make_case(random, spec));
    }
  }
}

/// `random_spec(random)` draws one.
inline void check_drawn(auto random_spec, int trials) {
  Random random(2);
  for (int trial = 0; trial < trials && !::testing::Test::HasFailure(); ++trial) {
    const auto spec = random_spec(random);
    SCOPED_TRACE(describe(spec));
    check_on_every_target(make_case(random, spec));
  }
}

}  // namespace sateen::detail::cpu::testing
