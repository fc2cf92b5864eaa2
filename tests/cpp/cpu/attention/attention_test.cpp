// Attention against its definition in float64, on every CPU plan.
#include <sys/mman.h>

#include "support/attention_cases.h"
#include "support/cpu_cases.h"

namespace sateen::detail::cpu::testing {
namespace {

TEST(CpuAttention, ListedCases) { check_listed(test::attention_specs); }

TEST(CpuAttention, RandomCases) { check_drawn(test::random_attention_spec, 200); }

TEST(CpuAttention, WorkspaceDoesNotGrowWithTheLength) {
  const auto workspace_for = [](std::int64_t tokens) {
    // Nothing is read, so the addresses need only be far apart.
    const auto view = [&](std::uintptr_t place) {
      return TensorView(reinterpret_cast<void*>(place << 40), DType::float32, {2, tokens, 64});
    };
    return explain_attention(view(1), view(2), view(3), view(4)).workspace_bytes;
  };
  set_num_threads(1);
  EXPECT_LE(workspace_for(1 << 22), workspace_for(1 << 16) * 11 / 10);
  set_num_threads(0);
}

using CpuAttentionMemory = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuAttentionMemory, ::testing::ValuesIn(targets()), OnEveryTarget::name);

TEST_P(CpuAttentionMemory, KeysPastTheLengthAreNeverRead) {
  // The valid keys end with a page, and the others lie in pages that cannot be read.
  constexpr std::int64_t kKeys = 2000, kQueries = 7;
  for (const auto& [length, depth] : {std::pair{3, 64}, {37, 20}, {601, 64}}) {
    const std::int64_t valid = std::int64_t{length} * depth;
    const std::int64_t readable = round_up(valid * 4, sysconf(_SC_PAGESIZE));
    const std::int64_t bytes = readable + kKeys * depth * 4;
    void* pages = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ASSERT_EQ(mprotect(pages, readable, PROT_READ | PROT_WRITE), 0);
    float* const keys = static_cast<float*>(pages) + readable / 4 - valid;
    std::fill_n(keys, valid, 0.5F);

    std::vector<float> q(kQueries * depth, 1);
    std::vector<float> out(q.size());
    const TensorView kv(keys, DType::float32, {1, kKeys, depth});
    const Draft draft =
        draft_attention({q.data(), DType::float32, {1, kQueries, depth}}, kv, kv,
                        TensorView(out.data(), DType::float32, {1, kQueries, depth}),
                        {.key_lengths = TensorView(&length, DType::int32, {})}, {});
    for (const Candidate& candidate : backend().candidates(draft.parts[0])) {
      std::ranges::fill(out, NAN);
      candidate.plan->run(draft.parts[0], {});
      for (const float value : out) ASSERT_FLOAT_EQ(value, 0.5F) << candidate.config;
    }
    munmap(pages, bytes);
  }
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
