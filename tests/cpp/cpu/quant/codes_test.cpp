// Every loop over codes, on every instruction set, against float64 of the dequantised operands.
#include "quant/codes.h"

#include <random>

#include "core/floats.h"
#include "ops/drafts.h"
#include "ops/quantized_tensor.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {
namespace {

using Format = QuantizedFormat;

/// With codes of the full range.
Codes random_codes(std::mt19937& random, Format format, bool activations) {
  const auto below = [&](unsigned count) { return static_cast<std::int64_t>(random() % count); };
  const Dims shape = {2 * (1 + below(100)), 1 + below(300)};
  const std::int64_t group_size = below(2) == 0 ? shape[1] : 8 << below(5);
  QuantizedForm form = form_for(shape, {format, group_size, activations});
  const bool sparse = form.type().bits < 16 && below(3) == 0;
  form.has_zero_points = form.type().integer && !sparse && below(2) == 0;
  Codes codes = blank_codes(shape, DType::float32, form);
  // One clear bit keeps a float finite, and for bfloat16 small.
  const unsigned mask = form.type().integer ? 0xFF : format == Format::fp8 ? 0xFE : 0xBFFF;
  for (std::int64_t row = 0; row < form.rows; ++row) {
    for (std::int64_t k = 0; k < form.columns; ++k) {
      if (sparse && (k % 4 == (row + k / 4) % 4 || k % 4 == (row + k / 4 + 1 + row % 3) % 4))
        continue;
      set_code(&codes.codes[row * form.row_bytes()], form.type().bits, k,
               random() & mask & ((1U << form.type().bits) - 1));
    }
  }
  for (float& scale : codes.scales) scale = static_cast<float>(below(200) - 100) / 64;
  for (float& zero_point : codes.zero_points) zero_point = static_cast<float>(below(30) - 15) / 2;
  return sparse ? without_zeros(codes) : codes;
}

double code_value(Format format, unsigned code) {
  if (format == Format::int8) return static_cast<std::int8_t>(code);
  if (format == Format::int4) return static_cast<int>(code) - 8;
  if (format == Format::fp8) return Fp8::decode(code);
  return format == Format::float16 ? from_float16(code) : from_bfloat16(code);
}

void round_token(const QuantizedForm& form, std::span<float> token) {
  float most = 0;
  for (const float x : token) most = std::max(most, std::abs(x));
  const float scale = most / code_type(form.token_format()).largest;
  for (float& x : token) {
    x = scale * (form.type().integer ? std::rint(x / scale) : Fp8::decode(Fp8::encode(x / scale)));
  }
}

/// The sum, and that of its terms' magnitudes.
std::array<double, 2> dot(const Codes& dense, std::int64_t row, const float* token) {
  const QuantizedForm& form = dense.form;
  std::array<double, 2> sums = {};
  for (std::int64_t k = 0; k < form.columns; ++k) {
    const std::int64_t group = row * form.groups() + k / form.group_size;
    const double zero_point = form.has_zero_points ? dense.zero_points[group] : 0;
    const double factor = double{dense.scales[group]} * token[k];
    const double code =
        code_value(form.format, code_at(&dense.codes[row * form.row_bytes()], form.type().bits, k));
    sums[0] += (code - zero_point) * factor;
    sums[1] += (std::abs(code) + std::abs(zero_point)) * std::abs(factor);
  }
  return sums;
}

/// The result is the first half of the product's columns less the second, if `halves`.
void check_codes_product(const Codes& codes, std::int64_t m, bool halves, std::mt19937& random) {
  const std::int64_t k = codes.form.columns;
  const std::int64_t n = codes.form.rows / (halves ? 2 : 1);
  const QuantizedTensor weight = lay_out(codes, Device::cpu(), {});
  ASSERT_EQ(read_back(weight, {}).codes, codes.codes);
  std::vector<float> x(m * k);
  std::ranges::generate(x, [&] { return std::normal_distribution<float>()(random); });
  std::vector<float> y(m * n);
  const std::vector<Expr> parts = chunk(acc, 2);
  const Problem problem =
      draft_linear({x.data(), DType::float32, {m, k}}, weight, std::nullopt,
                   TensorView(y.data(), DType::float32, {m, n}), halves ? parts[0] - parts[1] : acc)
          .parts[0];

  std::vector<float> rounded = x;
  const Codes dense = codes.form.two_of_four ? with_zeros(codes) : codes;
  std::vector<std::array<double, 2>> expected;
  for (std::int64_t row = 0; row < m; ++row) {
    if (codes.form.activations) round_token(codes.form, std::span(rounded).subspan(row * k, k));
    for (std::int64_t column = 0; column < n; ++column) {
      auto& sums = expected.emplace_back(dot(dense, column, &rounded[row * k]));
      if (!halves) continue;
      const auto second = dot(dense, n + column, &rounded[row * k]);
      sums = {sums[0] - second[0], sums[1] + second[1]};
    }
  }
  for (const Candidate& candidate : backend().candidates(problem)) {
    std::ranges::fill(y, kNaN);
    candidate.plan->run(problem, {});
    for (std::size_t i = 0; i < y.size(); ++i) {
      ASSERT_NEAR(y[i], expected[i][0], 1e-5 * expected[i][1] + 1e-30)
          << candidate.config << ": " << i << " of " << m << " by " << n << ", k " << k;
    }
  }
}

class CpuCodes : public OnEveryTarget {};

TEST_P(CpuCodes, EveryFormatAndCountOfTokens) {
  std::mt19937 random(17);
  for (std::size_t format = 0; format < kCodeTypes.size(); ++format) {
    SCOPED_TRACE(kCodeTypes[format].name);
    for (int turn = 0; turn < 16; ++turn) {
      const bool activations = kCodeTypes[format].bits < 16 && turn >= 8;
      const Codes codes = random_codes(random, static_cast<Format>(format), activations);
      check_codes_product(codes, turn % 8 < 7 ? 1 + turn % 8 : 29, random() % 3 == 0, random);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, CpuCodes, ::testing::ValuesIn(targets()), OnEveryTarget::name);

}  // namespace
}  // namespace sateen::detail::cpu::testing
