// Attention against its definition in float64, on every CPU plan.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <numeric>

#include "cpu/simd/kernels.h"
#include "support/attention_cases.h"
#include "support/cpu_cases.h"

namespace sateen::detail::cpu::testing {
namespace {

TEST(CpuAttention, ListedCases) { check_listed(test::attention_specs); }

TEST(CpuAttention, RandomCases) { check_drawn(test::random_attention_spec, 200); }

/// Row r sees keys below `ends[r]`, but for some gaps. The kernel skips what a whole strip hides.
void check_hidden_ends(DType mask_dtype, std::int64_t keys, const std::vector<std::int64_t>& ends) {
  Random random(5);
  const auto rows = std::ssize(ends);
  const auto sees = [&](std::int64_t row, std::int64_t key) {
    return key < ends[row] && (key % 3 == 0 || key + 1 == ends[row]);
  };
  const Array mask(random, mask_dtype, {rows, keys}, {keys, 1});
  mask.assign([&](std::int64_t i) -> double {
    const bool seen = sees(i / keys, i % keys);
    return mask_dtype == DType::boolean ? seen : seen ? 0 : -INFINITY;
  });
  // All scores are 0 and a value is its key's number, so a result is the mean of those seen.
  const std::int64_t queries = rows == 1 ? 7 : rows;
  const std::vector<float> zeros(std::max(queries, keys));
  std::vector<float> numbers(keys);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  std::vector<float> expected;
  for (std::int64_t query = 0; query < queries; ++query) {
    float sum = 0;
    float count = 0;
    for (std::int64_t key = 0; key < keys; ++key) {
      if (!sees(query % rows, key)) continue;
      sum += numbers[key];
      ++count;
    }
    expected.push_back(sum / std::max(count, 1.0F));
  }
  std::vector<float> out(queries, NAN);
  attention({zeros.data(), DType::float32, {1, queries, 1}},
            {zeros.data(), DType::float32, {1, keys, 1}},
            {numbers.data(), DType::float32, {1, keys, 1}},
            TensorView(out.data(), DType::float32, {1, queries, 1}), {.mask = mask.view()});
  EXPECT_THAT(out, ::testing::Pointwise(::testing::FloatEq(), expected))
      << concat(mask_dtype, " mask, ends ", ::testing::PrintToString(ends));
}

using CpuAttentionMasks = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuAttentionMasks, ::testing::ValuesIn(targets()), OnEveryTarget::name);

TEST_P(CpuAttentionMasks, MayEndAtAnyKey) {
  for (const DType dtype : {DType::boolean, DType::float32, DType::float16, DType::bfloat16}) {
    for (std::int64_t end = 0; end <= 53; ++end) {
      check_hidden_ends(dtype, 53, {end});
      // Each row of a strip is the longest in turn.
      std::vector<std::int64_t> ends(kTileRows, end / 2);
      ends[end % kTileRows] = end;
      check_hidden_ends(dtype, 53, ends);
    }
    // Whole segments are hidden, and with many queries whole blocks.
    for (const std::int64_t end : {0, 40, 600, 1099}) {
      check_hidden_ends(dtype, 1100, {end});
      check_hidden_ends(dtype, 1100, std::vector<std::int64_t>(200, end));
    }
  }
}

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
