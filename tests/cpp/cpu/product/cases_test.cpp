// Products that other libraries got wrong, on every CPU plan.
#include <sys/mman.h>

#include "support/cpu_check.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuCases = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuCases, ::testing::ValuesIn(targets()), OnEveryTarget::name);

/// Multiplies contiguous matrices, whose entries overlap if the strides are short.
void check_batched(std::int64_t entries, std::int64_t m, std::int64_t k, std::int64_t n,
                   std::int64_t a_stride, std::int64_t b_stride) {
  Random random(1);
  std::vector<float> a(entries * a_stride + m * k);
  std::vector<float> b(entries * b_stride + k * n);
  for (float& value : a) value = pick(random, {-2.0f, -1.0f, 1.0f, 2.0f});
  for (float& value : b) value = pick(random, {-2.0f, -1.0f, 1.0f, 2.0f});
  std::vector<float> expected(entries * m * n);
  for (std::int64_t row = 0; row < entries * m; ++row) {
    const float* x = &a[row / m * a_stride + row % m * k];
    const float* y = &b[row / m * b_stride];
    for (std::int64_t i = 0; i < k; ++i) {
      for (std::int64_t j = 0; j < n; ++j) expected[row * n + j] += x[i] * y[i * n + j];
    }
  }

  std::vector<float> out(expected.size());
  Product problem = plain_product(m, k, n, a.data(), b.data(), out.data());
  problem.batch = {entries};
  problem.b.row_stride = 1;
  problem.b.column_stride = n;
  problem.a.batch_strides = {a_stride};
  problem.b.batch_strides = {b_stride};
  problem.outputs[0].batch_strides = {m * n};
  for (const Candidate& candidate : backend().candidates(problem)) {
    std::fill(out.begin(), out.end(), NAN);
    candidate.plan->run(problem, {});
    EXPECT_EQ(out, expected) << candidate.config;
  }
}

TEST_P(CpuCases, MoreThan65535Entries) { check_batched(65536, 8, 64, 8, 3, 5); }

TEST_P(CpuCases, EitherSideBroadcast) {
  check_batched(4, 128, 768, 768, 128 * 768, 0);
  check_batched(4, 128, 768, 768, 0, 768 * 768);
}

TEST_P(CpuCases, FewRowsAgainstLongRowsOfB) { check_batched(2, 4, 130, 5003, 4 * 130, 130 * 5003); }

TEST_P(CpuCases, VectorTimesOneColumn) {
  Random random(2);
  for (int trial = 0; trial < 20; ++trial) check_every_plan(random, {}, 1, 3, 1);
}

TEST_P(CpuCases, EpilogueRunsOnAnEmptyProduct) {
  Random random(3);
  for (int trial = 0; trial < 20; ++trial) check_every_plan(random, {}, 2, 0, 2);
}

TEST_P(CpuCases, BatchOffsetsPast32Bits) {
  // As far as the last entry of [8209, 512, 512], without touching the 8 GB before it.
  constexpr std::int64_t kStride = std::int64_t{8208} * 512 * 512;
  constexpr int kM = 512, kN = 32;
  constexpr std::size_t kBytes = (kStride + (kM + 1) * (kN + 1)) * sizeof(float);
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) GTEST_SKIP() << "8 GB of address space is not available";
  auto* data = static_cast<float*>(pages);
  std::fill_n(data + kStride, kM + kN, 3);
  Product problem = plain_product(kM, 1, kN, data, data + kM, data + kM + kN);
  problem.batch = {2};
  problem.a.batch_strides = problem.b.batch_strides = problem.outputs[0].batch_strides = {kStride};
  float* const last = data + kStride + kM + kN;
  for (const Candidate& candidate : backend().candidates(problem)) {
    std::fill_n(last, kM * kN, NAN);
    candidate.plan->run(problem, {});
    EXPECT_EQ(std::count(last, last + kM * kN, 9), kM * kN) << candidate.config;
  }
  munmap(pages, kBytes);
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
