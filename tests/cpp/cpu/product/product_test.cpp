// Every CPU plan over shapes, strides, types, batches and threads. The inputs are small integers,
// so every sum is exact in any order and results are compared for equality.
#include <omp.h>
#include <sys/mman.h>

#include <random>
#include <set>
#include <thread>
#include <utility>

#include "core/support.h"
#include "cpu/runtime/memory.h"
#include "support/cpu_check.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuProduct = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuProduct, ::testing::ValuesIn(targets()), OnEveryTarget::name);

TEST_P(CpuProduct, AnyShapeStrideTypeAndBatch) {
  Random random(1);
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    set_num_threads(pick(random, {1, 1, 2, 3}));
    const Dims batch = pick<Dims>(random, {{}, {}, {}, {3}, {2, 2}});
    const auto m = 1 + random() % pick(random, {1, 7, 20, 70});
    const auto k = random() % pick(random, {3, 40, 40, 300});
    const auto n = pick(random, {1, 1, 16}) * (1 + random() % 12) + pick(random, {0, 0, 60});
    check_every_plan(random, batch, m, k, n);
  }
}

TEST_P(CpuProduct, SeveralBlocksAlongEachAxis) {
  Random random(2);
  for (const int threads : {1, 2, 5, 1, 2, 5}) {
    set_num_threads(threads);
    check_every_plan(random, {}, 801, 270, 70);
    check_every_plan(random, {}, 50, 290, 1100);
    check_every_plan(random, {2}, 9, 2500, 67);
    check_every_plan(random, {3, 2}, 31, 1100, 20);
    check_every_plan(random, {}, 2, 30'001, 9);
  }
}

TEST_P(CpuProduct, ManyTinyEntries) {
  Random random(5);
  for (int trial = 0; trial < 200 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    set_num_threads(pick(random, {1, 2, 3}));
    const Dims batch = pick<Dims>(random, {{101}, {37, 2}, {2, 3, 17}});
    const auto size = [&] { return pick(random, {1, 1, 2, 3, 4, 5, 8, 9, 16, 19}); };
    check_every_plan(random, batch, size(), size(), size());
  }
  check_every_plan(random, {900}, 1, 37, 1);
  check_every_plan(random, {3}, 1000, 3, 3);
  check_every_plan(random, {3}, 50, 64, 32);
}

TEST_P(CpuProduct, ConfigsDependOnNeitherRowsNorThreads) {
  Random random(6);
  for (int trial = 0; trial < 200; ++trial) {
    const auto size = [&] { return pick(random, {1, 8, 100, 600, 5000}); };
    Product problem = plain_product(1, size(), size(), nullptr, nullptr, nullptr);
    if (random() % 2 == 0) std::swap(problem.b.row_stride, problem.b.column_stride);
    if (random() % 2 == 0)
      std::swap(problem.outputs[0].row_stride, problem.outputs[0].column_stride);
    std::set<std::vector<std::string>> lists;
    for (const int m : {1, 2, 7, 64, 65, 100'000}) {
      problem.m = m;
      set_num_threads(pick(random, {1, 2, 64}));
      std::vector<std::string> configs;
      for (const Candidate& candidate : backend().candidates(problem))
        configs.push_back(candidate.config);
      lists.insert(configs);
    }
    ASSERT_EQ(lists.size(), 1);
  }
}

TEST_P(CpuProduct, WorkspaceDoesNotGrowWithTheBatch) {
  set_num_threads(4);
  for (const std::int64_t size : {8, 3000}) {
    for (const std::int64_t b_stride : {std::int64_t{0}, size * size}) {
      Product problem = plain_product(size, size, size, nullptr, nullptr, nullptr);
      problem.batch = {1 << 20};
      problem.a.batch_strides = problem.outputs[0].batch_strides = {size * size};
      problem.b.batch_strides = {b_stride};
      for (const Candidate& candidate : backend().candidates(problem)) {
        EXPECT_LE(candidate.plan->workspace_bytes(), 4 * (l2_bytes() + (64 << 10)))
            << candidate.config;
      }
    }
  }
}

TEST_P(CpuProduct, CalledFromSeveralThreadsAtOnce) {
  set_num_threads(2);
  std::vector<std::thread> callers;
  for (int seed = 0; seed < 3; ++seed) {
    callers.emplace_back([seed] {
      Random random(seed);
      for (int trial = 0; trial < 3; ++trial) check_every_plan(random, {}, 40, 300, 200);
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST_P(CpuProduct, GrantedFewerThreadsThanAsked) {
  set_num_threads(4);
  const int levels = omp_get_max_active_levels();
  omp_set_max_active_levels(0);
  Random random(3);
  check_every_plan(random, {}, 100, 300, 300);
  omp_set_max_active_levels(levels);
}

TEST_P(CpuProduct, BitsDoNotDependOnTheThreads) {
  constexpr std::size_t kM = 60, kK = 1100, kN = 200;
  Random random(4);
  std::normal_distribution<float> normal;
  std::vector<float> inputs((kM + kN) * kK);
  for (float& value : inputs) value = normal(random);
  std::vector<float> out(kM * kN);
  const Product problem = plain_product(kM, kK, kN, &inputs[0], &inputs[kM * kK], out.data());
  for (const Candidate& candidate : backend().candidates(problem)) {
    set_num_threads(1);
    candidate.plan->run(problem, {});
    const std::vector<float> first = out;
    std::ranges::fill(out, NAN);
    set_num_threads(7);
    candidate.plan->run(problem, {});
    EXPECT_EQ(out, first) << candidate.config;
  }
}

TEST_P(CpuProduct, OffsetsPast32Bits) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 16;
  constexpr std::size_t kBytes = (kStride + 16) * sizeof(float);
  void* pages = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) GTEST_SKIP() << "8 GB of address space is not available";
  auto* data = static_cast<float*>(pages);
  // a is [[1, 2], [3, 4]], and so is b.
  std::ranges::copy(std::array{1.0f, 2.0f}, data);
  std::ranges::copy(std::array{3.0f, 4.0f}, data + kStride);
  Product problem = plain_product(2, 2, 2, data, data, data + 2);
  problem.a.row_stride = problem.b.row_stride = problem.outputs[0].row_stride = kStride;
  for (const Candidate& candidate : backend().candidates(problem)) {
    data[3] = data[kStride + 3] = NAN;
    candidate.plan->run(problem, {});
    EXPECT_EQ(data[3], 11) << candidate.config;
    EXPECT_EQ(data[kStride + 3], 25) << candidate.config;
  }
  munmap(pages, kBytes);
}

TEST_P(CpuProduct, WorkspaceIsBoundedByTheCache) {
  set_num_threads(4);
  for (const std::int64_t m : {1, 16, 1 << 24}) {
    const Product problem = plain_product(m, 1 << 20, 1 << 20, nullptr, nullptr, nullptr);
    for (const Candidate& candidate : backend().candidates(problem)) {
      EXPECT_LE(candidate.plan->workspace_bytes(), 4 * (l2_bytes() + (64 << 10)))
          << candidate.config;
    }
  }
}

TEST_P(CpuProduct, PackedWeightsKeepTheirType) {
  std::vector<std::uint16_t> weight(128 * 10);
  EXPECT_EQ(backend().pack({weight.data(), DType::bfloat16, {128, 10}}, {}).bytes, 128 * 10 * 2);
  EXPECT_EQ(backend().pack({weight.data(), DType::float16, {0, 10}}, {}).bytes, 0);
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
