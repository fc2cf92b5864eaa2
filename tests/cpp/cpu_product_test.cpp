// Every CPU plan over shapes, strides, types, batches and threads. The inputs are small integers,
// so every sum is exact in any order and results are compared for equality.
#include <omp.h>
#include <sys/mman.h>

#include <random>
#include <set>
#include <thread>
#include <utility>

#include "core/support.h"
#include "cpu/memory.h"
#include "cpu_array.h"
#include "cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuProduct = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuProduct, ::testing::ValuesIn(targets()), OnEveryTarget::name);

/// Checks y = (a @ b.T + c) * 2 + y, in place, and a second output that is y clipped to what every
/// type holds exactly.
void check_every_plan(Random& random, const Dims& batch, std::int64_t m, std::int64_t k,
                      std::int64_t n) {
  const auto any_float = [&] {
    return pick(random, {DType::float32, DType::float32, DType::float16, DType::bfloat16});
  };
  const auto batched = [&](std::int64_t rows, std::int64_t columns) {
    Dims shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const DType dtype = any_float();
  const bool packed = random() % 2 == 0;
  const Array a(random, dtype, batched(m, k), true);
  const Array b(random, dtype, packed ? Dims{n, k} : batched(n, k), true);
  const Array c(random, pick(random, {any_float(), any_float(), DType::boolean}), batched(m, n),
                true);
  const Array y(random, DType::float32, batched(m, n), false);
  const Array clipped(random, any_float(), batched(m, n), false);

  Problem problem{.device = {},
                  .m = m,
                  .n = n,
                  .k = k,
                  .batch = batch,
                  .a = a.matrix,
                  .b = b.matrix,
                  .packed = packed,
                  .program = {{{Op::product},
                               {Op::operand, {0}},
                               {Op::add, {0, 1}},
                               {Op::scalar, {0}},
                               {Op::multiply, {2, 3}},
                               {Op::operand, {1}},
                               {Op::add, {4, 5}},
                               {Op::relu, {6}},
                               {Op::scalar, {1}},
                               {Op::minimum, {7, 8}}},
                              {6, 9}},
                  .operands = {c.matrix, y.matrix},
                  .scalars = {2, 256},
                  .outputs = {y.matrix, clipped.matrix}};
  if (random() % 2 == 0) {
    std::swap(problem.outputs[0], problem.outputs[1]);
    std::swap(problem.program.results[0], problem.program.results[1]);
  }
  Packed weight;
  if (packed) {
    weight = backend().pack(
        {b.matrix.data, dtype, {n, k}, {b.matrix.row_stride, b.matrix.column_stride}}, {});
    problem.b = weight.matrix;
  }

  const std::vector<double> as = a.values();
  const std::vector<double> bs = b.values();
  const std::vector<double> cs = c.values();
  std::vector<double> expected = y.values();
  std::vector<double> expected_clipped;
  for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
    const std::int64_t b_row = (packed ? 0 : i / (m * n) * n) + i % n;
    double sum = cs[i];
    for (std::int64_t j = 0; j < k; ++j) sum += as[i / n * k + j] * bs[b_row * k + j];
    expected[i] += 2 * sum;
    expected_clipped.push_back(std::clamp(expected[i], 0.0, 256.0));
  }

  const auto before = std::pair(y.memory(), clipped.memory());
  const auto gaps = std::pair(y.gaps(), clipped.gaps());
  std::set<std::string> configs;
  for (const Candidate& candidate : backend().candidates(problem)) {
    SCOPED_TRACE(concat(candidate.config, " for ", batch, " of ", m, "x", k, "x", n, " ", dtype,
                        packed ? " packed" : ""));
    ASSERT_TRUE(configs.insert(candidate.config).second);
    y.restore(before.first);
    clipped.restore(before.second);
    candidate.plan->run(problem, {});
    ASSERT_EQ(y.values(), expected);
    ASSERT_EQ(clipped.values(), expected_clipped);
    ASSERT_EQ(std::pair(y.gaps(), clipped.gaps()), gaps);
  }
  ASSERT_FALSE(configs.empty());
}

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
    check_every_plan(random, {}, 2, 30'001, 9);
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

/// out = a @ b.T on contiguous float32.
Problem plain_product(std::int64_t m, std::int64_t k, std::int64_t n, float* a, float* b,
                      float* out) {
  const auto matrix = [](float* data, std::int64_t stride) {
    return Matrix{reinterpret_cast<std::byte*>(data), DType::float32, stride, 1};
  };
  return {{},
          m,
          n,
          k,
          {},
          matrix(a, k),
          matrix(b, k),
          false,
          {{{Op::product}}, {0}},
          {},
          {},
          {matrix(out, n)}};
}

TEST_P(CpuProduct, BitsDoNotDependOnTheThreads) {
  constexpr std::size_t kM = 60, kK = 1100, kN = 200;
  Random random(4);
  std::normal_distribution<float> normal;
  std::vector<float> inputs((kM + kN) * kK);
  for (float& value : inputs) value = normal(random);
  std::vector<float> out(kM * kN);
  const Problem problem = plain_product(kM, kK, kN, &inputs[0], &inputs[kM * kK], out.data());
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
  Problem problem = plain_product(2, 2, 2, data, data, data + 2);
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
    const Problem problem = plain_product(m, 1 << 20, 1 << 20, nullptr, nullptr, nullptr);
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
