// Every sparse GPU candidate against the CPU back end, as in gpu_test.cpp. Each device prunes for
// itself, so this also checks that they keep the same elements.
#include <gtest/gtest.h>

#include "support/gpu_arrays.h"

namespace sateen::test {
namespace {

class GpuSparse : public NeedsGpu {
 protected:
  using MakeEpilogue = std::function<Epilogue(Device)>;

  struct Pruned {
    Pruned(const Mirrored& dense, const char* pattern)
        : cpu(sparse::prune(dense.on(Device::cpu()), pattern)),
          gpu(sparse::prune(dense.on(Device::cuda()), pattern)) {}
    [[nodiscard]] const SparseTensor& on(Device device) const {
      return device == Device::cpu() ? cpu : gpu;
    }

    SparseTensor cpu;
    SparseTensor gpu;
  };

  template <class X, class W>
  static void check(
      const X& x, const W& w, const std::vector<const Mirrored*>& outputs,
      const MakeEpilogue& epilogue = [](Device) { return Epilogue{}; }, const char* ending = "") {
    check_candidates(
        outputs,
        [&](Device on, Outputs out, const std::string& config) {
          linear(x.on(on), w.on(on), std::nullopt, out,
                 {.epilogue = epilogue(on), .config = config});
        },
        [&](Device on, Outputs out) {
          Explanation plan =
              explain_linear(x.on(on), w.on(on), std::nullopt, out, {.epilogue = epilogue(on)});
          std::erase_if(plan.candidates, [&](const auto& name) { return !name.ends_with(ending); });
          return plan;
        });
  }
};

TEST_F(GpuSparse, TokenMajorWithAResidual) {
  const Mirrored bias(DType::bfloat16, {328});
  const Mirrored residual(DType::bfloat16, {197, 328});
  const Mirrored out(DType::bfloat16, {197, 328});
  const Mirrored sums(DType::float32, {197});
  check(Mirrored(DType::bfloat16, {197, 1352}), Pruned({DType::bfloat16, {328, 1352}}, "256:2:5"),
        {&out, &sums}, [&](Device on) {
          const Expr y = relu(acc + load(bias.on(on))) + load(residual.on(on));
          return Epilogue{y, sum(y, Dims{-1})};
        });
}

TEST_F(GpuSparse, FeatureMajorWithManyTilesForEachBlock) {
  const Mirrored out(DType::float16, {20000, 520}, {1, 20000});
  check(Mirrored(DType::float16, {20000, 300}, {1, 20000}),
        Pruned({DType::float16, {520, 300}}, "128:2:7"), {&out});
}

TEST_F(GpuSparse, HeldRowsOfEveryLength) {
  const Mirrored bias(DType::bfloat16, {2700});
  const Mirrored out(DType::bfloat16, {1400, 2700});
  // One step; a short last stage; and steps in shared memory for each tile.
  for (const auto& [k, pattern] : {std::pair{40, "2:4"},
                                   {440, "2:4"},
                                   {768, "2:4"},
                                   {1272, "2:4"},
                                   {100, "128:2:5"},
                                   {2040, "256:2:8"}}) {
    SCOPED_TRACE(k);
    check(
        Mirrored(DType::bfloat16, {1400, k}), Pruned({DType::bfloat16, {2700, k}}, pattern), {&out},
        [&](Device on) { return Epilogue{relu(acc + load(bias.on(on)))}; }, "-held");
  }
}

TEST_F(GpuSparse, HeldRowsWithAResidualOrAReduction) {
  const Mirrored x(DType::float16, {9001, 600});
  const Mirrored residual(DType::float16, {9001, 328});
  const Mirrored out(DType::float16, {9001, 328});
  const Mirrored sums(DType::float32, {9001});
  for (const char* pattern : {"2:4", "128:2:6"}) {
    SCOPED_TRACE(pattern);
    const Pruned w({DType::float16, {328, 600}}, pattern);
    check(
        x, w, {&out}, [&](Device on) { return Epilogue{acc + load(residual.on(on))}; }, "-held");
    check(
        x, w, {&sums}, [](Device) { return Epilogue{sum(acc, Dims{-1})}; }, "-held");
  }
}

TEST_F(GpuSparse, HeldRowsInMoreBlocksThanTheCardTakes) {
  const Mirrored out(DType::float16, {130, 26000});
  check(
      Mirrored(DType::float16, {130, 72}), Pruned({DType::float16, {26000, 72}}, "2:4"), {&out},
      [](Device) { return Epilogue{}; }, "-held");
}

TEST_F(GpuSparse, TwoOfFourWithOddSizes) {
  const Mirrored out(DType::float16, {3, 67, 131});
  check(Mirrored(DType::float16, {3, 67, 531}, {531, 3L * 531, 1}),
        Pruned({DType::float16, {131, 531}}, "2:4"), {&out});
}

TEST_F(GpuSparse, PatternsThatAreAlsoTwoOfFour) {
  const Mirrored x(DType::float16, {75, 1160});
  const Mirrored w(DType::float16, {200, 1160});
  const Mirrored out(DType::float16, {75, 200});
  for (const char* pattern : {"16:2:8", "32:2:16", "128:2:32"}) {
    SCOPED_TRACE(pattern);
    check(x, Pruned(w, pattern), {&out});
  }
}

TEST_F(GpuSparse, PatternsThatAreRecoded) {
  const Mirrored x(DType::bfloat16, {131, 728});
  const Mirrored w(DType::bfloat16, {136, 728});
  const Mirrored out(DType::bfloat16, {131, 136});
  for (const char* pattern : {"64:2:5", "16:2:6", "32:2:7", "64:2:9", "256:2:12"}) {
    SCOPED_TRACE(pattern);
    check(x, Pruned(w, pattern), {&out});
  }
}

TEST_F(GpuSparse, SmallBlocksWithManyTilesForEachBlock) {
  const Mirrored out(DType::float16, {9000, 520});
  check(Mirrored(DType::float16, {9000, 203}, {1, 9000}),
        Pruned({DType::float16, {520, 203}}, "32:2:8"), {&out});
}

TEST_F(GpuSparse, SmallBlocksAndChunks) {
  const Mirrored out(DType::bfloat16, {5, 45});
  check(Mirrored(DType::bfloat16, {5, 1030}), Pruned({DType::bfloat16, {90, 1030}}, "16:2:256"),
        {&out}, [](Device) {
          const auto halves = chunk(acc, 2);
          return relu(halves[0]) * halves[1];
        });
}

TEST_F(GpuSparse, SparseActivations) {
  const Mirrored out(DType::bfloat16, {2, 150, 200});
  check(Pruned({DType::bfloat16, {2, 150, 264}}, "64:2:6"), Mirrored(DType::bfloat16, {200, 264}),
        {&out});
}

TEST_F(GpuSparse, ASparseResult) {
  const Mirrored x(DType::float16, {2, 75, 136});
  const Mirrored w(DType::float16, {202, 136});
  const Mirrored out(DType::float16, {2, 75, 202});
  const auto empty = [&](Device on) {
    return SparseTensor::empty(out.on(on).shape, DType::float16, on);
  };
  const Expr epilogue = sparsify(acc - 30, "2:4");
  check_candidates(
      {&out},
      [&](Device on, Outputs dense, const std::string& config) {
        const SparseTensor result = empty(on);
        linear(x.on(on), w.on(on), std::nullopt, result, {.epilogue = epilogue, .config = config});
        result.to_dense(*dense.view(0));
      },
      [&](Device on, Outputs) {
        return explain_linear(x.on(on), w.on(on), std::nullopt, empty(on), {.epilogue = epilogue});
      });
}

}  // namespace
}  // namespace sateen::test
