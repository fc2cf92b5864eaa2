// Every quantised GPU candidate against the CPU back end. Codes, scales and tokens are such that
// nothing is rounded before the result.
#include <gtest/gtest.h>

#include "ops/drafts.h"
#include "ops/prepared.h"
#include "ops/quantized_tensor.h"
#include "plan/devices.h"
#include "support/gpu_arrays.h"
#include "support/small_codes.h"

namespace sateen::test {
namespace {

using detail::QuantizedForm;

class GpuQuantized : public NeedsGpu {
 protected:
  using MakeEpilogue = std::function<Epilogue(Device)>;
  using MakeDraft = std::function<detail::Draft(Device)>;

  struct Quantized {
    explicit Quantized(const QuantizedForm& form)
        : cpu(detail::lay_out(small_codes(form), Device::cpu(), {})),
          gpu(detail::lay_out(small_codes(form), Device::cuda(), {})) {}
    [[nodiscard]] const QuantizedTensor& on(Device device) const {
      return device == Device::cpu() ? cpu : gpu;
    }

    QuantizedTensor cpu;
    QuantizedTensor gpu;
  };

  static void check(
      const Mirrored& x, const QuantizedForm& form, const Mirrored& result,
      const MakeEpilogue& epilogue = [](Device) { return Epilogue{}; }) {
    const Quantized w(form);
    check_candidates(
        {&result},
        [&](Device on, Outputs out, const std::string& config) {
          linear(x.on(on), w.on(on), std::nullopt, out,
                 {.epilogue = epilogue(on), .config = config});
        },
        [&](Device on, Outputs out) {
          return explain_linear(x.on(on), w.on(on), std::nullopt, out, {.epilogue = epilogue(on)});
        });
  }

  /// On the GPU, `writer` rounds `tokens` for a product with a weight of this form. It tries every
  /// candidate of the writer, or else of the reader.
  static void check_handover(const MakeDraft& writer, const Mirrored& tokens,
                             const QuantizedForm& form, bool of_writer) {
    const Quantized w(form);
    const Mirrored result(DType::bfloat16, {tokens.on(Device::cpu()).shape[0], form.rows});
    const auto drafts = [&](Device on) {
      std::array both = {writer(on),
                         detail::draft_linear(tokens.on(on), w.on(on), {}, result.on(on), acc)};
      const detail::Backend& backend = detail::backend_for(on);
      auto& reader = std::get<detail::Product>(both[1].parts[0]);
      if (const auto wanted = backend.rounding_for(reader)) {
        reader.a.rounding = backend.rounding_by(both[0].parts[0], *wanted, false).value();
        base_of(both[0].parts[0]).outputs[0].rounding = reader.a.rounding;
      }
      return both;
    };
    check_candidates(
        {&result},
        [&](Device on, Outputs, const std::string& config) {
          const auto both = drafts(on);
          detail::run(both[0], {.config = of_writer ? config : ""});
          detail::run(both[1], {.config = of_writer ? "" : config});
        },
        [&](Device on, Outputs) { return detail::explain(drafts(on)[of_writer ? 0 : 1], {}); });
  }

  /// With a `scale` of 0, tokens are rounded in blocks. 3.5 is 448 times a power of two.
  static void check_products(float scale, bool two_of_four, bool of_writer) {
    const Mirrored x(DType::bfloat16, {1090, 272});
    const Quantized w({QuantizedFormat::fp8, 384, 272, 272, true, 1, two_of_four});
    const Mirrored tokens(DType::bfloat16, {1090, 384});
    const auto writer = [&](Device on) {
      return detail::draft_linear(x.on(on), w.on(on), {}, tokens.on(on),
                                  minimum(maximum(acc * 64, -1.75), 3.5));
    };
    check_handover(writer, tokens, {QuantizedFormat::fp8, 200, 384, 128, true, scale, two_of_four},
                   of_writer);
  }
};

TEST_F(GpuQuantized, Fp8WithAResidual) {
  const Mirrored residual(DType::bfloat16, {197, 328});
  check(Mirrored(DType::bfloat16, {197, 1128}), {QuantizedFormat::fp8, 328, 1128, 1128, true, 1},
        Mirrored(DType::bfloat16, {197, 328}),
        [&](Device on) { return Epilogue{relu(acc) + load(residual.on(on))}; });
}

TEST_F(GpuQuantized, Int8TwoOfFourWithOddSizes) {
  check(Mirrored(DType::float16, {3, 67, 531}, {531, 3L * 531, 1}),
        {QuantizedFormat::int8, 131, 531, 531, true, 1, true},
        Mirrored(DType::float16, {3, 67, 131}));
}

TEST_F(GpuQuantized, GatedInt4WithZeroPointsAndAnOrder) {
  const std::vector<Expr> parts = chunk(acc, 2);
  check(Mirrored(DType::bfloat16, {70, 1056}),
        {QuantizedFormat::int4, 384, 1056, 32, false, 0, false, true, true},
        Mirrored(DType::bfloat16, {70, 192}),
        [&](Device) { return Epilogue{relu(parts[0]) - parts[1]}; });
}

TEST_F(GpuQuantized, DecodedFp8TwoOfFour) {
  check(Mirrored(DType::float16, {150, 704}), {QuantizedFormat::fp8, 200, 704, 128, false, 0, true},
        Mirrored(DType::float16, {150, 200}));
}

TEST_F(GpuQuantized, WrittenAsFloats) {
  check(Mirrored(DType::float32, {9, 72}),
        {QuantizedFormat::int8, 70, 72, 24, false, 0, false, true},
        Mirrored(DType::float32, {9, 70}));
}

// With one key, attention gives its value exactly. The gate tells the tokens apart.
TEST_F(GpuQuantized, AttentionWritesBlocks) {
  for (const std::int64_t size : {64, 128}) {
    const Dims shape = {2, 256 / size, 545, size};
    const Dims strides = {545L * 256, size, 256, 1};
    const Mirrored q(DType::bfloat16, shape, strides);
    const Mirrored gate(DType::bfloat16, shape, strides);
    const Mirrored v(DType::bfloat16, {2, 256 / size, 1, size});
    const Mirrored tokens(DType::bfloat16, {1090, 256});
    const auto writer = [&](Device on) {
      const TensorView heads(tokens.on(on).data, DType::bfloat16, shape, strides, on);
      return detail::draft_attention(q.on(on), v.on(on), v.on(on), heads, {.scale = 0},
                                     acc * load(gate.on(on)));
    };
    check_handover(writer, tokens, {QuantizedFormat::fp8, 200, 256, 128, true, 0}, true);
  }
}

TEST_F(GpuQuantized, ProductsWriteBlocks) { check_products(0, false, true); }
TEST_F(GpuQuantized, ProductsReadBlocks) { check_products(0, true, false); }
TEST_F(GpuQuantized, ProductsRoundWithAFixedScale) { check_products(0.25, true, true); }

TEST_F(GpuQuantized, NormsRoundTheirTokens) {
  const Mirrored x(DType::bfloat16, {37, 784});
  const Mirrored tokens(DType::bfloat16, {37, 784});
  const auto writer = [&](Device on) {
    return detail::draft_norm(x.on(on), {}, {}, tokens.on(on), {false, 1e-6},
                              minimum(maximum(acc * 8, -1), 2));
  };
  check_handover(writer, tokens, {QuantizedFormat::int8, 72, 784, 784, true, 1}, true);
}

}  // namespace
}  // namespace sateen::test
