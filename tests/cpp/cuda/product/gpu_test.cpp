// Every GPU candidate against the CPU back end, through the public interface. The values are small
// integers, so results are equal in any order of summation. Each array is an allocation of its
// exact size, which makes this the test to run under compute-sanitizer.
#include <gtest/gtest.h>

#include "ops/drafts.h"
#include "ops/prepared.h"
#include "support/gpu_arrays.h"

namespace sateen::test {
namespace {

class Gpu : public NeedsGpu {
 protected:
  using MakeEpilogue = std::function<Epilogue(Device)>;

  void check(
      const Mirrored& a, const Mirrored& b, const std::vector<const Mirrored*>& outputs,
      const MakeEpilogue& epilogue = [](Device) { return Epilogue{}; }) {
    check_candidates(
        outputs,
        [&](Device on, Outputs out, const std::string& config) {
          matmul(a.on(on), b.on(on), out, {.epilogue = epilogue(on), .config = config});
        },
        [&](Device on, Outputs out) {
          return explain_matmul(a.on(on), b.on(on), out, {.epilogue = epilogue(on)});
        });
  }
};

TEST_F(Gpu, PackedLinearWithEveryKindOfOperand) {
  const Mirrored x(DType::bfloat16, {197, 1032});
  const Mirrored w(DType::bfloat16, {200, 1032});
  const Mirrored bias(DType::bfloat16, {200});
  const Mirrored scale(DType::float32, {197, 1});
  const Mirrored residual(DType::bfloat16, {197, 200});
  const Mirrored out(DType::bfloat16, {197, 200});
  const PackedWeight packed = pack(w.on(Device::cuda()));
  const auto options = [&](Device on, const std::string& config) {
    return Options{.epilogue = relu(acc) * load(scale.on(on)) + load(residual.on(on)),
                   .config = config};
  };
  check_candidates(
      {&out},
      [&](Device on, Outputs to, const std::string& config) {
        const Weight weight = on == Device::cpu() ? Weight(w.on(on)) : Weight(packed);
        linear(x.on(on), weight, bias.on(on), to, options(on, config));
      },
      [&](Device on, Outputs to) {
        return explain_linear(x.on(on), packed, bias.on(on), to, options(on, ""));
      });
}

TEST_F(Gpu, FewTokensThatTheProductNormalises) {
  const Mirrored x(DType::bfloat16, {2, 1096});
  const Mirrored gain(DType::bfloat16, {1096});
  const Mirrored shift(DType::bfloat16, {1096});
  const Mirrored normalized(DType::bfloat16, {2, 1096});
  const Mirrored w(DType::bfloat16, {150, 1096});
  const Mirrored out(DType::bfloat16, {2, 75});
  const std::vector<Expr> parts = chunk(acc, 2);
  const auto draft = [&](Device on) {
    const auto row = [on](const Mirrored& vector) {
      return detail::Matrix{static_cast<std::byte*>(vector.on(on).data), DType::bfloat16, 0, 1};
    };
    const bool apart = on == Device::cpu();
    if (apart) layer_norm(x.on(on), gain.on(on), shift.on(on), normalized.on(on), 1e-5);
    detail::Draft made = detail::draft_linear((apart ? normalized : x).on(on), w.on(on), {},
                                              out.on(on), relu(parts[0]) - parts[1]);
    if (!apart)
      std::get<detail::Product>(made.parts[0]).norm = {true, 1e-5F, false, row(gain), row(shift)};
    return made;
  };
  check_candidates(
      {&out},
      [&](Device on, Outputs, const std::string& config) {
        detail::run(draft(on), {.config = config});
      },
      [&](Device on, Outputs) { return detail::explain(draft(on), {}); });
}

TEST_F(Gpu, FewTokens) {
  const Mirrored out(DType::float16, {7, 131});
  check({DType::float16, {7, 1096}}, {DType::float16, {1096, 131}, {1, 1096}}, {&out});
}

TEST_F(Gpu, UnalignedAndBroadcast) {
  const Mirrored out(DType::float16, {3, 2, 67, 131});
  check({DType::float16, {3, 1, 67, 133}}, {DType::float16, {2, 133, 131}}, {&out});
}

TEST_F(Gpu, TransposedOperandsAndResult) {
  const Mirrored out(DType::float16, {2, 136, 72}, {136L * 72, 1, 136});
  check({DType::float16, {2, 136, 260}, {136L * 260, 1, 136}}, {DType::float16, {260, 72}}, {&out});
}

TEST_F(Gpu, ManyTilesForEachBlock) {
  const Mirrored out(DType::bfloat16, {300, 130, 136});
  check({DType::bfloat16, {300, 130, 72}}, {DType::bfloat16, {300, 72, 136}, {72L * 136, 1, 72}},
        {&out});
}

TEST_F(Gpu, ChunksIndicesAndReductions) {
  const Mirrored gated(DType::float16, {2, 75, 88});
  const Mirrored rows(DType::float32, {2, 75});
  const Mirrored columns(DType::float32, {88});
  const Mirrored whole(DType::float16, {});
  check({DType::float16, {2, 75, 264}}, {DType::float16, {264, 176}, {1, 264}},
        {&gated, &rows, &columns, &whole}, [](Device) {
          const auto halves = chunk(acc, 2);
          const Expr y = where(index(-1) <= index(-2), halves[0], halves[1]) + index(0);
          return Epilogue{y, sum(y, Dims{-1}), amax(y - 5000, Dims{0, 1}), amin(y + 1000)};
        });
}

TEST_F(Gpu, Float32AndTf32) {
  const Mirrored out(DType::float32, {70, 132});
  set_float32_precision(Float32Precision::tf32);
  check({DType::float32, {70, 100}}, {DType::float32, {100, 132}}, {&out});
  set_float32_precision(Float32Precision::ieee);
}

}  // namespace
}  // namespace sateen::test
