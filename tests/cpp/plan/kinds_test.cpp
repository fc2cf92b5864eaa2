// Tuning attention, norms and pooling with the CPU's real candidates and meter.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <set>

#include "plan/devices.h"
#include "plan/tuner.h"
#include "plan/tuning_key.h"
#include "support/attention_cases.h"
#include "support/rowwise_cases.h"

namespace sateen::detail {
namespace {

std::set<std::string> cpu_configs(const Problem& problem) {
  std::set<std::string> configs;
  for (const Candidate& each : backend_for(Device::cpu()).candidates(problem)) {
    configs.insert(each.config);
  }
  return configs;
}

/// The tuner warns of any candidate whose result it does not believe.
void check_tuned(auto random_spec) {
  test::Random random(4);
  for (int trial = 0; trial < 12; ++trial) {
    const auto spec = random_spec(random);
    SCOPED_TRACE(describe(spec));
    const test::Case c = make_case(random, spec);
    const Problem problem = c.draft(c.host_views()).parts.at(0);
    const std::vector<std::byte> before = c.arrays[c.output].memory();
    Warnings warnings;
    const auto entry =
        tune(backend_for(Device::cpu()), problem, *open_meter(Device::cpu(), {}), warnings);
    EXPECT_THAT(warnings, testing::IsEmpty());
    ASSERT_TRUE(entry.has_value());
    EXPECT_THAT(cpu_configs(problem), testing::Contains(entry->config));
    EXPECT_TRUE(c.arrays[c.output].memory() == before) << "tuning wrote to the caller's output";
  }
}

TEST(TuningKinds, Attention) { check_tuned(test::random_attention_spec); }
TEST(TuningKinds, Norms) { check_tuned(test::random_norm_spec); }
TEST(TuningKinds, Pooling) { check_tuned(test::random_pool_spec); }

TEST(TuningKinds, AttentionProblemsWithOneKeyHaveTheSameConfigs) {
  std::map<std::string, std::set<std::string>> by_key;
  int problems = 0;
  for (const std::int64_t queries : {1, 5, 7, 8, 100, 128}) {
    for (const std::int64_t keys : {0, 1, 2, 16, 300, 512, 513, 1024}) {
      for (const Dims& k_strides : {Dims{0, 64, 1}, Dims{0, 1, 1024}}) {
        // Nothing is read, so the addresses need only be far apart.
        const auto view = [](std::uintptr_t place, std::int64_t tokens,
                             const Dims& strides = {0, 64, 1}) {
          return TensorView(reinterpret_cast<void*>(place << 40), DType::float32, {1, tokens, 64},
                            strides);
        };
        const Problem problem = draft_attention(view(1, queries), view(2, keys, k_strides),
                                                view(3, keys), view(4, queries), {}, {})
                                    .parts.at(0);
        const std::string key = tuning_key(problem).problem;
        EXPECT_EQ(by_key.emplace(key, cpu_configs(problem)).first->second, cpu_configs(problem))
            << key;
        ++problems;
      }
    }
  }
  EXPECT_LT(std::ssize(by_key), problems / 2);
}

}  // namespace
}  // namespace sateen::detail
