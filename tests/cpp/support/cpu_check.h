// Runs every CPU plan on a problem with random types and layouts that uses the whole contract. The
// inputs are small integers, so every sum is exact in any order and results are compared exactly.
#pragma once

#include <set>

#include "core/support.h"
#include "support/cpu_sparse_support.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {

/// For each element of `shape`, its position in an array of shape `kept` that broadcasts to it.
inline std::vector<std::int64_t> positions(const Dims& shape, const Dims& kept) {
  std::vector<std::int64_t> result = {0};
  for (int axis = 0; axis < shape.size(); ++axis) {
    for (const std::int64_t outer : std::exchange(result, {})) {
      for (std::int64_t i = 0; i < shape[axis]; ++i)
        result.push_back(outer * kept[axis] + i % kept[axis]);
    }
  }
  return result;
}

inline std::vector<double> reduced(const std::vector<double>& values, const Dims& shape,
                                   const Dims& kept, Reduction kind) {
  const double start = kind == Reduction::sum ? 0 : kind == Reduction::max ? -kInfinity : kInfinity;
  std::vector<double> result(kept.product(), start);
  const double* value = values.data();
  for (const std::int64_t position : positions(shape, kept)) {
    double& to = result[position];
    to = kind == Reduction::sum   ? to + *value
         : kind == Reduction::max ? std::max(to, *value)
                                  : std::min(to, *value);
    ++value;
  }
  for (double& total : result) total = static_cast<float>(total);
  return result;
}

/// Checks y = (p0 - p1 - ... + c + index) * 2 + y in place, for the parts p of a @ b.T; y clipped
/// to what every type holds exactly; and up to two reductions of y over random axes. A sparse
/// output is one more, of the clipped y.
inline void check_every_plan(Random& random, const Dims& batch, std::int64_t m, std::int64_t k,
                             std::int64_t n, const Sparsity& sparsity = {}) {
  const auto any_float = [&] {
    return pick(random, {DType::float32, DType::float32, DType::float16, DType::bfloat16});
  };
  const auto batched = [&](std::int64_t rows, std::int64_t columns) {
    Dims shape = batch;
    shape.push_back(rows);
    shape.push_back(columns);
    return shape;
  };
  const Dims shape = batched(m, n);
  const DType dtype = any_float();
  const bool packed = random() % 3 == 0 && !sparsity.b;
  const bool one_b = packed || sparsity.b;
  const int parts = pick(random, {1, 1, 1, 1, 2, 2, 3, 4});
  const Array a(random, dtype, batched(m, k), true);
  const Array b(random, dtype, one_b ? Dims{parts * n, k} : batched(parts * n, k), true);
  const Array c(random, pick(random, {any_float(), any_float(), DType::boolean}), shape, true);
  std::vector<Array> outputs = {Array(random, DType::float32, shape, false),
                                Array(random, any_float(), shape, false)};

  const auto indexed = static_cast<int>(random() % shape.size());
  Dims steps = shape;
  Dims along_index = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    steps[axis] = axis == indexed && shape[axis] > 1 ? 1 : 0;
    if (axis != indexed) along_index[axis] = 1;
  }

  Product problem = plain_product(m, k, n, nullptr, nullptr, nullptr);
  problem.batch = batch;
  problem.a = a.matrix;
  problem.b = b.matrix;
  problem.packed = packed;
  problem.parts = parts;
  problem.operands = {c.matrix, outputs[0].matrix};
  problem.scalars = {2, 256};
  problem.indices = {{nullptr, DType::float32, steps[batch.size()], steps.back(),
                      Dims(steps.begin(), steps.end() - 2)}};
  Packed weight;
  if (packed) {
    weight = backend().pack(
        {b.matrix.data, dtype, {parts * n, k}, {b.matrix.row_stride, b.matrix.column_stride}}, {});
    problem.b = weight.matrix;
  }

  Program& program = problem.program;
  const auto emit = [&](Op op, std::uint16_t first = 0, std::uint16_t second = 0) {
    program.code.push_back({op, {first, second}});
    return static_cast<std::uint16_t>(program.code.size() - 1);
  };
  std::uint16_t y = 0;
  for (int part = 1; part < parts; ++part) y = emit(Op::subtract, y, emit(Op::product, part));
  y = emit(Op::add, y, emit(Op::operand, 0));
  y = emit(Op::add, y, emit(Op::index, 0));
  y = emit(Op::multiply, y, emit(Op::scalar, 0));
  y = emit(Op::add, y, emit(Op::operand, 1));
  const std::uint16_t positive = emit(Op::relu, y);
  program.results = {{y}, {emit(Op::minimum, positive, emit(Op::scalar, 1))}};

  std::vector<double> as = a.values();
  std::vector<double> bs = b.values();
  Sparse factor;
  if (sparsity.a) {
    const RowMap map(random, batch, m, false);
    const Array stored(random, dtype, {map.size, k}, false);
    factor = sparse_backend().prune(stored.view(), nullptr, *sparsity.a, {});
    problem.a = map.matrix(factor);
    as = map.pick_rows(pruned(stored.values(), map.size, k, *sparsity.a));
  } else if (sparsity.b) {
    factor = sparse_backend().prune(b.view(), nullptr, *sparsity.b, {});
    problem.b = matrix_of(factor);
    bs = pruned(bs, parts * n, k, *sparsity.b);
  }
  const std::vector<double> cs = c.values();
  const std::vector<std::int64_t> indices = positions(shape, along_index);
  std::vector<std::vector<double>> expected = {outputs[0].values(), {}};
  for (std::int64_t i = 0; i < shape.product(); ++i) {
    double sum = cs[i] + static_cast<double>(indices[i]);
    for (int part = 0; part < parts; ++part) {
      const std::int64_t b_row = ((one_b ? 0 : i / (m * n) * parts) + part) * n + i % n;
      const double sign = part == 0 ? 1 : -1;
      for (std::int64_t j = 0; j < k; ++j) sum += sign * as[i / n * k + j] * bs[b_row * k + j];
    }
    expected[0][i] += 2 * sum;
    expected[1].push_back(std::clamp(expected[0][i], 0.0, 256.0));
  }

  for (int left = pick(random, {0, 1, 2}); left > 0; --left) {
    const Reduction kind = pick(random, {Reduction::sum, Reduction::max, Reduction::min});
    Dims kept = shape;
    for (int axis = 0; axis < shape.size(); ++axis)
      kept[axis] = pick<std::int64_t>(random, {1, shape[axis]});
    outputs.emplace_back(random, DType::float32, kept, false);
    program.results.push_back({y, kind});
    expected.push_back(reduced(expected[0], shape, kept, kind));
  }
  problem.outputs.clear();
  std::vector<std::vector<std::byte>> before;
  std::vector<std::vector<std::byte>> gaps;
  for (const Array& output : outputs) {
    problem.outputs.push_back(output.matrix);
    before.push_back(output.memory());
    gaps.push_back(output.gaps());
  }
  Sparse thinned;
  std::optional<RowMap> thinned_rows;
  if (sparsity.output) {
    thinned_rows.emplace(random, batch, m, true);
    thinned = sparse_backend().allocate({}, any_float(), thinned_rows->size, n, {});
    problem.outputs.push_back(thinned_rows->matrix(thinned));
    program.results.push_back({program.results[1].instruction});
  }
  const std::size_t first = random() % problem.outputs.size();
  std::swap(problem.outputs[0], problem.outputs[first]);
  std::swap(program.results[0], program.results[first]);

  std::set<std::string> configs;
  for (const Candidate& candidate : backend().candidates(problem)) {
    SCOPED_TRACE(concat(candidate.config, " for ", batch, " of ", m, "x", k, "x", n, " ", dtype,
                        " in ", parts, " parts", packed ? ", packed" : ""));
    ASSERT_TRUE(configs.insert(candidate.config).second);
    for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i].restore(before[i]);
    if (sparsity.output) std::memset(thinned.storage.get(), 0xEE, thinned.form.bytes);
    candidate.plan->run(problem, {});
    if (sparsity.output) {
      ASSERT_EQ(thinned_rows->pick_rows(expanded(random, thinned, thinned.dtype)),
                pruned(expected[1], thinned_rows->size, n, {}));
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      ASSERT_EQ(outputs[i].values(), expected[i]) << "output " << i;
      ASSERT_EQ(outputs[i].gaps(), gaps[i]) << "output " << i;
    }
  }
  ASSERT_FALSE(configs.empty());
}

}  // namespace sateen::detail::cpu::testing
