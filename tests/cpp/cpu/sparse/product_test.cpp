// Products with a sparse weight, sparse activations or a sparse output, on every CPU plan.
#include <map>

#include "support/cpu_check.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuSparse = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuSparse, ::testing::ValuesIn(targets()), OnEveryTarget::name);

void check_random_problem(Random& random, const Sparsity& sparsity) {
  set_num_threads(pick(random, {1, 3}));
  const Dims batch = pick(random, {Dims{}, Dims{}, Dims{3}, Dims{2, 2}});
  check_every_plan(random, batch, pick(random, {1, 2, 5, 7, 19, 40, batch.empty() ? 150 : 3}),
                   pick(random, {0, 1, 3, 32, 45, 130, 301}),
                   pick(random, {1, 7, 16, 33, 64, 96, 150}), sparsity);
}

TEST_P(CpuSparse, Weights) {
  Random random(1);
  for (int trial = 0; trial < 100 && !HasFailure(); ++trial) {
    check_random_problem(random, {.b = any_pattern(random), .output = trial % 4 == 0});
  }
}

TEST_P(CpuSparse, Activations) {
  Random random(2);
  for (int trial = 0; trial < 60 && !HasFailure(); ++trial) {
    check_random_problem(random, {.a = any_pattern(random), .output = trial % 4 == 0});
  }
}

TEST_P(CpuSparse, Outputs) {
  Random random(3);
  for (int trial = 0; trial < 30 && !HasFailure(); ++trial) {
    check_random_problem(random, {.output = true});
  }
}

TEST_P(CpuSparse, SeveralBlocksOfK) {
  Random random(4);
  for (int trial = 0; trial < 3; ++trial) {
    check_every_plan(random, {}, 70, 4501, 21, {.b = any_pattern(random)});
    check_every_plan(random, {}, 5, 9001, 140, {.b = any_pattern(random)});
    check_every_plan(random, {}, 9, 2103, 70, {.a = any_pattern(random)});
  }
}

TEST_P(CpuSparse, TokenCountsThatNoTileDivides) {
  Random random(5);
  for (const int tokens : {1, 197, 3168}) {
    check_every_plan(random, {}, tokens, 192, 192, {.b = Pattern{64, 8}});
  }
}

/// A float32 product whose sparse factor is pruned from the arrays.
struct Layer {
  Layer(std::int64_t m, std::int64_t k, std::int64_t n) : m(m), k(k), n(n), a(m * k), b(n * k) {}

  /// What each config gives.
  [[nodiscard]] std::map<std::string, std::vector<float>> run(Pattern pattern, bool sparse_a) {
    std::vector<float> out(m * n);
    Product problem = plain_product(m, k, n, a.data(), b.data(), out.data());
    Matrix& factor = sparse_a ? problem.a : problem.b;
    const Sparse sparse = sparse_backend().prune(
        {factor.data, DType::float32, {sparse_a ? m : n, k}}, nullptr, pattern, {});
    factor = matrix_of(sparse);
    std::map<std::string, std::vector<float>> results;
    for (const Candidate& candidate : backend().candidates(problem)) {
      std::fill(out.begin(), out.end(), NAN);
      candidate.plan->run(problem, {});
      results[candidate.config] = out;
    }
    return results;
  }

  std::int64_t m, k, n;
  std::vector<float> a;
  std::vector<float> b;
};

TEST_P(CpuSparse, NegativeZerosAndEmptyBlocks) {
  Layer layer(9, 21, 40);
  std::fill(layer.a.begin(), layer.a.end(), 2);
  std::fill(layer.b.begin(), layer.b.end(), -0.0f);
  layer.b.back() = 3;
  std::vector<float> expected(layer.m * layer.n);
  for (int row = 1; row <= layer.m; ++row) expected[row * layer.n - 1] = 6;
  for (const auto& [config, out] : layer.run({16, 8}, false)) EXPECT_EQ(out, expected) << config;
}

TEST_P(CpuSparse, DroppedColumnsAndPaddingMultiplyNothing) {
  for (const bool sparse_a : {false, true}) {
    // Columns 0, 1 and 8 are kept, and a place past the edge. Zero times infinity would be NaN.
    Layer layer(7, 9, 20);
    std::vector<float>& dense = sparse_a ? layer.b : layer.a;
    std::fill(layer.a.begin(), layer.a.end(), 1);
    std::fill(layer.b.begin(), layer.b.end(), 1);
    for (std::size_t row = 0; row < dense.size(); row += 9) {
      std::fill_n(&dense[row + 2], 6, NAN);
      dense[row] = dense[row + 8] = INFINITY;
    }
    for (const auto& [config, out] : layer.run({16, 8}, sparse_a)) {
      EXPECT_EQ(out, std::vector<float>(out.size(), INFINITY)) << config;
    }
  }
}

TEST_P(CpuSparse, BitsAndConfigsDoNotDependOnThreadsOrRows) {
  Random random(6);
  std::normal_distribution<float> normal;
  for (const bool sparse_a : {false, true}) {
    std::set<std::vector<std::string>> names;
    for (const int m : {1, 3, 141}) {
      Layer layer(m, 600, 700);
      for (float& value : layer.a) value = normal(random);
      for (float& value : layer.b) value = normal(random);
      set_num_threads(1);
      const auto alone = layer.run({64, 6}, sparse_a);
      set_num_threads(7);
      EXPECT_TRUE(layer.run({64, 6}, sparse_a) == alone) << m << " rows";
      std::vector<std::string> configs;
      for (const auto& result : alone) configs.push_back(result.first);
      names.insert(configs);
    }
    EXPECT_EQ(names.size(), 1);
  }
}

TEST_P(CpuSparse, AnOutputIsPrunedAfterRounding) {
  // The first three are equal in bfloat16, so the first two win.
  std::vector<float> values = {1, 1.001f, 1.002f, 0.5f, -7};
  const Sparse out = sparse_backend().allocate({}, DType::bfloat16, 1, 5, {});
  evaluate({{{Op::operand}}, {{0}}}, 5, {row_of(values, DType::float32)}, {}, {matrix_of(out, 0)});
  Random random(7);
  EXPECT_EQ(expanded(random, out, DType::bfloat16), (std::vector<double>{1, 1, 0, 0, -7}));
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
