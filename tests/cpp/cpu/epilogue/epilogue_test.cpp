// The accuracy of each epilogue operation, and of each conversion, over all of float32's range.
#include <bit>
#include <cfloat>
#include <numeric>
#include <random>

#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using CpuEpilogue = OnEveryTarget;
INSTANTIATE_TEST_SUITE_P(, CpuEpilogue, ::testing::ValuesIn(targets()), OnEveryTarget::name);

double gelu_argument(double x) { return std::sqrt(8 / M_PI) * (x + 0.044715 * x * x * x); }

double nearest(double x, DType dtype, double least_step) {
  if (x == 0 || !std::isfinite(x)) return x;
  const double step = std::max(std::ldexp(element_type(dtype).epsilon, std::ilogb(x)), least_step);
  const double rounded = std::nearbyint(x / step) * step;
  return std::abs(rounded) > element_type(dtype).largest ? x * INFINITY : rounded;
}

double reference(Op op, double a, double b, double c) {
  // clang-format off
  switch (op) {
    case Op::add: return a + b;
    case Op::subtract: return a - b;
    case Op::multiply: return a * b;
    case Op::divide: return a / b;
    case Op::power: return std::pow(a, b);
    case Op::negative: return -a;
    case Op::less: return a < b;
    case Op::less_equal: return a <= b;
    case Op::equal: return a == b;
    case Op::not_equal: return a != b;
    case Op::logical_and: return a != 0 && b != 0;
    case Op::logical_or: return a != 0 || b != 0;
    case Op::logical_not: return a == 0;
    case Op::where: return a != 0 ? b : c;
    case Op::minimum: return std::isunordered(a, b) ? kNaN : std::min(a, b);
    case Op::maximum: return std::isunordered(a, b) ? kNaN : std::max(a, b);
    case Op::abs: return std::abs(a);
    case Op::relu: return a < 0 ? 0 : a;
    case Op::leaky_relu: return a > 0 ? a : a * b;
    case Op::gelu: return a * std::erfc(-a / M_SQRT2) / 2;
    case Op::gelu_tanh: return a / (1 + std::exp(-gelu_argument(a)));
    case Op::silu: return a / (1 + std::exp(-a));
    case Op::sigmoid: return 1 / (1 + std::exp(-a));
    case Op::tanh: return std::tanh(a);
    case Op::hardswish: return a * std::clamp(a + 3, 0.0, 6.0) / 6;
    case Op::exp: return std::exp(a);
    case Op::log: return std::log(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::rsqrt: return 1 / std::sqrt(a);
    case Op::expm1: return std::expm1(a);
    case Op::log1p: return std::log1p(a);
    case Op::erf: return std::erf(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::floor: return std::floor(a);
    case Op::round: return std::nearbyint(a);
    case Op::fmod: return std::fmod(a, b);
    case Op::as_float16: return nearest(a, DType::float16, 0x1p-24);
    case Op::as_bfloat16: return nearest(a, DType::bfloat16, 0x1p-133);
    case Op::product: case Op::operand: case Op::scalar: case Op::index: break;
  }
  // clang-format on
  throw std::invalid_argument("a leaf has no reference");
}

::testing::AssertionResult is_close(Op op, double x, double expected, float actual) {
  // 2 * FLT_EPSILON is between 2 and 4 units in the last place.
  double bound = 2 * FLT_EPSILON * std::abs(expected) + FLT_TRUE_MIN;
  if (op == Op::gelu || op == Op::gelu_tanh) bound = 1.8e-7 * std::abs(x) + FLT_TRUE_MIN;
  if (op == Op::erf || op == Op::expm1) bound *= 2;
  // As in PyTorch, exp(-x) overflows below -88.7, where these are under 3e-37.
  if (op == Op::silu || op == Op::sigmoid) bound += 3e-37;

  const auto rounded = static_cast<float>(expected);
  const bool close = std::isnan(rounded)   ? std::isnan(actual)
                     : std::isinf(rounded) ? actual == rounded
                                           : std::abs(actual - expected) <= bound;
  if (close) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << info(op).name << " of " << x << " is " << actual
                                       << ", off " << expected << " by " << actual - expected;
}

/// Every triple of special values, then arbitrary bits, then the ranges where functions bend.
std::array<std::vector<float>, 3> samples() {
  std::vector<float> special = {0, FLT_TRUE_MIN, FLT_MIN, 0.5f,   0.625f,  1,        2,  3,
                                6, 88.7f,        88.8f,   103.5f, FLT_MAX, INFINITY, NAN};
  for (const float value : std::vector(special)) special.push_back(-value);
  std::array<std::vector<float>, 3> result;
  std::mt19937 random(1);
  std::size_t period = 1;
  for (std::vector<float>& values : result) {
    const std::size_t count = special.size();
    for (std::size_t i = 0; i < count * count * count; ++i) {
      values.push_back(special[i / period % count]);
    }
    period *= count;
    for (int i = 0; i < 20'001; ++i) {
      const auto value = std::bit_cast<float>(static_cast<std::uint32_t>(random()));
      values.push_back(std::isnan(value) ? NAN : value);  // pow treats a signalling NaN apart.
    }
    for (const float range : {1.5f, 7.0f, 110.0f}) {
      std::uniform_real_distribution<float> uniform(-range, range);
      for (int i = 0; i < 30'000; ++i) values.push_back(uniform(random));
    }
  }
  return result;
}

TEST_P(CpuEpilogue, EveryOperationIsAccurate) {
  auto [a, b, c] = samples();
  std::vector<float> out(a.size());
  for (std::size_t row = 0; row < kOperations.size(); ++row) {
    const auto op = static_cast<Op>(row);
    if (info(op).arity == 0) continue;
    evaluate({{{Op::operand, {0}}, {Op::operand, {1}}, {Op::operand, {2}}, {op, {0, 1, 2}}}, {{3}}},
             a.size(),
             {row_of(a, DType::float32), row_of(b, DType::float32), row_of(c, DType::float32)}, {},
             {row_of(out, DType::float32)});
    for (std::size_t i = 0; i < a.size(); ++i) {
      // A whole vector of this exponent is a square root, which the next test covers.
      if (op == Op::power && std::abs(b[i]) == 0.5f) continue;
      ASSERT_TRUE(is_close(op, a[i], reference(op, a[i], b[i], c[i]), out[i])) << "with " << b[i];
    }
  }
}

TEST_P(CpuEpilogue, PowerTakesAnyScalarExponent) {
  std::vector<float> x = samples()[0];
  std::vector<float> out(x.size());
  for (const float y : {2.0f, 3.0f, 0.5f, -0.5f, -1.0f, 0.0f, 1.0f, 5.0f, -4.0f, 1.7f}) {
    evaluate({{{Op::operand}, {Op::scalar}, {Op::power, {0, 1}}}, {{2}}}, x.size(),
             {row_of(x, DType::float32)}, {y}, {row_of(out, DType::float32)});
    // PyTorch takes these two for roots, which differ from pow at -0 and at minus infinity.
    const Op op = y == 0.5f ? Op::sqrt : y == -0.5f ? Op::rsqrt : Op::power;
    for (std::size_t i = 0; i < x.size(); ++i) {
      ASSERT_TRUE(is_close(op, x[i], reference(op, x[i], y, 0), out[i])) << "exponent " << y;
    }
  }
}

const Program kCopy = {{{Op::operand}}, {{0}}};

TEST_P(CpuEpilogue, WidensEvery16BitValueExactly) {
  std::vector<std::uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> out(bits.size());
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    evaluate(kCopy, bits.size(), {row_of(bits, dtype)}, {}, {row_of(out, DType::float32)});
    for (const std::uint16_t value : bits) {
      const double expected = decode(value, dtype);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(out[value]) : out[value] == expected) << value;
      ASSERT_EQ(std::signbit(out[value]), value >> 15 != 0) << value;
    }
  }
}

TEST_P(CpuEpilogue, RoundsToNearestEvenAndKeepsNaN) {
  for (const DType dtype : {DType::float16, DType::bfloat16}) {
    const int infinity = dtype == DType::float16 ? 0x7C00 : 0x7F80;
    std::vector<float> values;
    std::vector<int> expected;
    const auto add = [&](float value, int bits) {
      values.insert(values.end(), {value, -value});
      expected.insert(expected.end(), {bits, bits | 0x8000});
    };
    for (int bits = 0; bits < infinity; ++bits) {
      const double low = decode(bits, dtype);
      const double gap =
          bits + 1 < infinity ? decode(bits + 1, dtype) - low : low - decode(bits - 1, dtype);
      const auto tie = static_cast<float>(low + gap / 2);
      add(static_cast<float>(low), bits);
      add(std::nextafter(tie, 0.0f), bits);
      add(tie, bits + bits % 2);
      add(std::nextafter(tie, INFINITY), bits + 1);
    }
    add(FLT_MAX, infinity);
    add(INFINITY, infinity);
    // NaNs that rounding or truncation would turn into infinity or zero.
    for (const std::uint32_t nan : {0x7F800001u, 0x7FFFFFFFu, 0xFFFFFFFFu}) {
      values.push_back(std::bit_cast<float>(nan));
    }

    std::vector<std::uint16_t> out(values.size());
    evaluate(kCopy, values.size(), {row_of(values, DType::float32)}, {}, {row_of(out, dtype)});
    for (std::size_t i = 0; i < expected.size(); ++i) ASSERT_EQ(out[i], expected[i]) << values[i];
    for (std::size_t i = expected.size(); i < out.size(); ++i) {
      EXPECT_TRUE(std::isnan(decode(out[i], dtype)));
    }
  }
}

TEST_P(CpuEpilogue, AnyNonzeroByteIsOne) {
  std::vector<std::uint8_t> bytes(256);
  std::iota(bytes.begin(), bytes.end(), 0);
  std::vector<float> out(bytes.size());
  evaluate(kCopy, bytes.size(), {row_of(bytes, DType::boolean)}, {}, {row_of(out, DType::float32)});
  for (const std::uint8_t byte : bytes) EXPECT_EQ(out[byte], byte != 0 ? 1 : 0);
}

TEST_P(CpuEpilogue, OutputsCanSwapTheirOperands) {
  std::vector<float> a(128, 1);
  std::vector<float> b(128, 2);
  const Matrix first = row_of(a, DType::float32);
  const Matrix second = row_of(b, DType::float32);
  evaluate({{{Op::operand, {0}}, {Op::operand, {1}}, {Op::negative, {1}}}, {{2}, {0}}}, a.size(),
           {first, second}, {}, {first, second});
  EXPECT_EQ(a, std::vector<float>(128, -2));
  EXPECT_EQ(b, std::vector<float>(128, 1));
}

}  // namespace
}  // namespace sateen::detail::cpu::testing
