// Pruning, expanding and reading back on the CPU.
#include "support/cpu_sparse_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuSparseStorage = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuSparseStorage, ::testing::ValuesIn(targets()), OnEveryTarget::name);

DType any_float(Random& random) {
  return pick(random, {DType::float32, DType::float16, DType::bfloat16});
}

TEST_P(CpuSparseStorage, PrunesByTheRuleAndSurvivesARoundTrip) {
  Random random(1);
  for (int trial = 0; trial < 60; ++trial) {
    const Dims shape = {pick(random, {1, 3}), pick(random, {1, 16, 23, 100}),
                        pick(random, {1, 3, 4, 37, 256, 1101})};
    const Pattern pattern = any_pattern(random);
    SCOPED_TRACE(concat(shape, " at ", pattern.v, ":2:", pattern.m));
    const Array dense(random, any_float(random), shape, true);
    const Array scores(random, any_float(random), shape, true);
    const TensorView scores_view = scores.view();
    const bool scored = trial % 2 == 0;
    const Sparse sparse =
        sparse_backend().prune(dense.view(), scored ? &scores_view : nullptr, pattern, {});
    const std::vector<double> mask =
        kept_places(scored ? scores.values() : magnitudes(dense.values()), shape[0] * shape[1],
                    shape[2], pattern);
    ASSERT_EQ(expanded(random, sparse, DType::boolean), mask);
    ASSERT_EQ(expanded(random, sparse, sparse.dtype), masked(dense.values(), mask));

    const Portable portable = sparse_backend().read_back(sparse, {});
    const Sparse again = sparse_backend().lay_out(portable, {}, {});
    ASSERT_EQ(again.form.bytes, sparse.form.bytes);
    ASSERT_EQ(std::memcmp(again.storage.get(), sparse.storage.get(), sparse.form.bytes), 0);
  }
}

TEST_P(CpuSparseStorage, ScoresThatAreNotFinite) {
  Random random(2);
  for (int trial = 0; trial < 40; ++trial) {
    const Dims shape = {pick(random, {1, 2, 17}), 43};
    const Pattern pattern = any_pattern(random);
    std::vector<double> scores(shape.product());
    for (double& score : scores)
      score = pick(random, {kNaN, kInfinity, -kInfinity, 0., -0., 1., 1e8});
    const std::vector<float> floats(scores.begin(), scores.end());
    const TensorView view(floats.data(), DType::float32, shape);
    ASSERT_EQ(expanded(random, sparse_backend().prune(view, &view, pattern, {}), DType::boolean),
              kept_places(scores, shape[0], shape[1], pattern));
  }
}

TEST_P(CpuSparseStorage, ReadsBackThePortableForm) {
  const std::vector<float> row = {1, 0, 3, 0, 2, 0, 0, 0, 0, 0, 5};
  const Portable portable = sparse_backend().read_back(
      sparse_backend().prune({row.data(), DType::float32, {11}}, nullptr, {16, 5}, {}), {});
  const std::vector<float> values = {3, 2, 0, 0, 5, 0};
  ASSERT_EQ(portable.values.size(), values.size() * sizeof(float));
  EXPECT_EQ(std::memcmp(portable.values.data(), values.data(), portable.values.size()), 0);
  EXPECT_EQ(portable.positions, (std::vector<std::uint8_t>{0x4E, 0x44}));
  EXPECT_EQ(portable.columns, (std::vector<std::uint8_t>{0, 1, 2, 4, 0, 1, 2, 3, 0, 1, 2, 3}));
}

TEST_P(CpuSparseStorage, TakesLittleMoreThanThePortableForm) {
  Random random(3);
  for (const Dims& shape : {Dims{1, 4096}, Dims{17, 1000}, Dims{192, 192}}) {
    for (const Pattern pattern : {Pattern{}, Pattern{16, 5}, Pattern{64, 16}}) {
      const Array dense(random, DType::float16, shape, true);
      const Sparse sparse = sparse_backend().prune(dense.view(), nullptr, pattern, {});
      const Portable portable = sparse_backend().read_back(sparse, {});
      EXPECT_LE(sparse.form.bytes * 10, 11 * (portable.values.size() + portable.positions.size() +
                                              portable.columns.size()));
    }
  }
}

TEST_P(CpuSparseStorage, EmptyAndUnwrittenMatrices) {
  for (const Dims& shape : {Dims{0, 9}, Dims{9, 0}}) {
    const TensorView empty(static_cast<void*>(nullptr), DType::float32, shape);
    const Sparse sparse = sparse_backend().prune(empty, nullptr, {16, 8}, {});
    sparse_backend().expand(sparse, empty, {});
    EXPECT_EQ(sparse_backend().lay_out(sparse_backend().read_back(sparse, {}), {}, {}).form.bytes,
              0);
  }
  const Sparse unwritten = sparse_backend().allocate({}, DType::bfloat16, 3, 9, {});
  EXPECT_FALSE(unwritten.form.constant);
  EXPECT_EQ(sparse_backend().read_back(unwritten, {}).positions,
            std::vector<std::uint8_t>(6, 0x44));
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
