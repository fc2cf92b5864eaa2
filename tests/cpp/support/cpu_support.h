// For tests of the CPU back end. They build Problems themselves and run on every Highway target of
// this machine; through the planner they would get the first target's cached plans.
#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>
#include <vector>

#include "cpu/backend.h"
#include "sateen/runtime.h"
#include "support/host_array.h"

namespace sateen::detail::cpu::testing {

using test::Array;
using test::decode;
using test::kInfinity;
using test::kNaN;
using test::pick;
using test::Random;

/// One Highway target for each set of kernels that can run here.
inline std::vector<std::int64_t> targets() {
  std::vector<std::int64_t> result;
  std::vector<std::string> seen;
  for (std::int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    hwy::SetSupportedTargetsForTest(left);
    if (std::find(seen.begin(), seen.end(), instruction_set()) == seen.end()) {
      seen.push_back(instruction_set());
      result.push_back(left);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  return result;
}

class OnEveryTarget : public ::testing::TestWithParam<std::int64_t> {
 public:
  static std::string name(const ::testing::TestParamInfo<std::int64_t>& target) {
    hwy::SetSupportedTargetsForTest(target.param);
    std::string name = instruction_set();
    hwy::SetSupportedTargetsForTest(0);
    std::erase(name, '-');
    return name;
  }

 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override {
    hwy::SetSupportedTargetsForTest(0);
    set_num_threads(0);
  }
};

template <class T>
Matrix row_of(std::vector<T>& values, DType dtype) {
  return {reinterpret_cast<std::byte*>(values.data()), dtype, 0, 1};
}

/// out = a @ b.T on contiguous float32.
inline Product plain_product(std::int64_t m, std::int64_t k, std::int64_t n, float* a, float* b,
                             float* out) {
  const auto matrix = [](float* data, std::int64_t stride) {
    return Matrix{reinterpret_cast<std::byte*>(data), DType::float32, stride, 1};
  };
  Product problem;
  problem.m = m;
  problem.n = n;
  problem.k = k;
  problem.a = matrix(a, k);
  problem.b = matrix(b, k);
  problem.program = {{{Op::product}}, {{0}}};
  problem.outputs = {matrix(out, n)};
  return problem;
}

/// Runs a program on one row of n elements, with an empty product.
inline void evaluate(const Program& program, std::size_t n, const std::vector<Matrix>& operands,
                     const std::vector<float>& scalars, const std::vector<Matrix>& outputs) {
  Product problem;
  problem.m = 1;
  problem.n = static_cast<std::int64_t>(n);
  problem.program = program;
  problem.operands = operands;
  problem.scalars = scalars;
  problem.outputs = outputs;
  backend().candidates(problem).front().plan->run(problem, {});
}

}  // namespace sateen::detail::cpu::testing
