// Every GPU candidate for convolutions against the CPU, as in gpu_test.cpp. Winograd's transforms
// of such small integers are exact too.
#include <gtest/gtest.h>

#include "support/gpu_arrays.h"

namespace sateen::test {
namespace {

Mirrored channels_last(DType dtype, const Dims& s) {
  return {dtype, s, {s[1] * s[2] * s[3], 1, s[1] * s[3], s[1]}};
}

class GpuConv : public NeedsGpu {
 protected:
  enum Layout : std::uint8_t { kPlanarAndRaw, kChannelsLastAndPacked };

  /// With a bias and ReLU.
  static void check(DType dtype, Layout layout, const Dims& x_shape, const Dims& w_shape,
                    const Conv2d& conv, bool has_residual = true) {
    const auto image = [&](const Dims& shape) {
      return layout == kPlanarAndRaw ? Mirrored(dtype, shape) : channels_last(dtype, shape);
    };
    const Mirrored x = image(x_shape);
    const Mirrored w(dtype, w_shape);
    const Mirrored bias(dtype, {w_shape[0]});
    const Mirrored residual = image(conv2d_shape(x_shape, w_shape, conv));
    const Mirrored out = image(conv2d_shape(x_shape, w_shape, conv));
    const TensorView raw = w.on(Device::cuda());
    const Weight weight = layout == kPlanarAndRaw ? Weight(raw) : Weight(pack(raw));
    Conv2d exact = conv;
    exact.algorithm = ConvAlgorithm::gemm;
    const auto options = [&](Device on, const std::string& config) {
      return Options{.epilogue = relu(has_residual ? acc + load(residual.on(on)) : acc),
                     .config = config};
    };
    check_candidates(
        {&out},
        [&](Device on, Outputs to, const std::string& config) {
          const bool cpu = on == Device::cpu();
          conv2d(x.on(on), cpu ? Weight(w.on(on)) : weight, bias.on(on), to, cpu ? exact : conv,
                 options(on, config));
        },
        [&](Device on, Outputs to) {
          return explain_conv2d(x.on(on), weight, bias.on(on), to, conv, options(on, ""));
        });
  }
};

TEST_F(GpuConv, OddMapAndChannels) {
  check(DType::bfloat16, kChannelsLastAndPacked, {3, 136, 13, 9}, {72, 136, 3, 3},
        {.padding = {1, 1}});
}

TEST_F(GpuConv, StridesDilationAndUnevenPaddingOfPlanarImages) {
  check(DType::float16, kPlanarAndRaw, {2, 21, 19, 33}, {40, 21, 2, 3},
        {.stride = {3, 2}, .padding = {{{4, 1}, {0, 2}}}, .dilation = {2, 1}, .flip = true});
}

TEST_F(GpuConv, Groups) {
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 128, 7, 7}, {48, 64, 3, 3},
        {.padding = {3, 0}, .groups = 2});
}

TEST_F(GpuConv, Float32) {
  check(DType::float32, kChannelsLastAndPacked, {2, 132, 7, 9}, {70, 132, 3, 3},
        {.padding = {1, 1}});
  check(DType::float32, kPlanarAndRaw, {3, 38, 5, 1}, {10, 19, 3, 3},
        {.padding = {{{0, 3}, {1, 1}}}, .groups = 2, .flip = true});
}

TEST_F(GpuConv, WinogradOnTensorCores) {
  constexpr Conv2d kConv{.padding = {1, 2}, .algorithm = ConvAlgorithm::winograd};
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 262, 7, 9}, {70, 262, 3, 3}, kConv);
  check(DType::float16, kPlanarAndRaw, {1, 35, 1, 17}, {9, 35, 3, 3}, kConv);
}

TEST_F(GpuConv, StemsAndPatchEmbeddings) {
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 3, 37, 41}, {72, 3, 7, 7},
        {.stride = {2, 2}, .padding = {3, 3}});
  check(DType::float16, kPlanarAndRaw, {2, 3, 48, 32}, {40, 3, 16, 16}, {.stride = {16, 16}});
  check(DType::float16, kChannelsLastAndPacked, {2, 3, 48, 32}, {40, 3, 16, 16},
        {.stride = {16, 16}});
}

TEST_F(GpuConv, Depthwise) {
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 24, 9, 11}, {24, 1, 3, 3},
        {.padding = {1, 1}, .groups = 24});
  check(DType::float32, kPlanarAndRaw, {2, 5, 9, 11}, {10, 1, 2, 5},
        {.stride = {1, 2}, .padding = {0, 3}, .dilation = {2, 1}, .groups = 5});
  check(DType::float16, kChannelsLastAndPacked, {2, 16, 3, 29}, {16, 1, 2, 13},
        {.padding = {0, 6}, .groups = 16});
}

TEST_F(GpuConv, NarrowGroups) {
  check(DType::float32, kChannelsLastAndPacked, {2, 24, 9, 11}, {36, 8, 3, 3},
        {.stride = {2, 2}, .padding = {1, 1}, .groups = 3});
  check(DType::bfloat16, kPlanarAndRaw, {2, 20, 5, 6}, {20, 4, 3, 3},
        {.padding = {1, 1}, .groups = 5});
}

TEST_F(GpuConv, DilatedInput) {
  check(DType::bfloat16, kChannelsLastAndPacked, {1, 16, 7, 7}, {8, 16, 3, 3},
        {.padding = {{{1, 2}, {1, 2}}}, .input_dilation = {2, 2}, .flip = true});
}

TEST_F(GpuConv, JoinedPhases) {
  check(DType::bfloat16, kChannelsLastAndPacked, {3, 72, 7, 5}, {40, 72, 4, 4},
        {.padding = {2, 2}, .input_dilation = {2, 2}, .flip = true}, false);
  check(DType::float16, kChannelsLastAndPacked, {2, 16, 9, 31}, {8, 16, 3, 6},
        {.stride = {2, 1}, .padding = {{{1, 0}, {7, 0}}}, .input_dilation = {1, 3}}, false);
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 5, 6, 1}, {24, 5, 4, 2},
        {.padding = {{{0, 5}, {1, 1}}}, .input_dilation = {4, 2}}, false);
}

TEST_F(GpuConv, HalosOfGroups) {
  check(DType::bfloat16, kChannelsLastAndPacked, {9, 80, 7, 6}, {80, 16, 3, 3},
        {.padding = {1, 1}, .groups = 5});
  check(DType::float16, kPlanarAndRaw, {2, 88, 15, 21}, {88, 8, 3, 3},
        {.stride = {2, 2}, .padding = {{{0, 1}, {2, 0}}}, .groups = 11});
  check(DType::bfloat16, kChannelsLastAndPacked, {2, 72, 9, 9}, {72, 24, 2, 1},
        {.stride = {3, 3}, .groups = 3});
}

TEST_F(GpuConv, HalosOfFewChannels) {
  check(DType::bfloat16, kChannelsLastAndPacked, {40, 24, 1, 2000}, {20, 24, 1, 7},
        {.padding = {0, 9}, .dilation = {1, 3}}, false);
  check(DType::float16, kChannelsLastAndPacked, {70, 32, 2, 1}, {72, 32, 3, 3},
        {.padding = {1, 1}, .flip = true});
}

TEST_F(GpuConv, HalvedSteps) {
  check(DType::bfloat16, kChannelsLastAndPacked, {3, 96, 13, 9}, {200, 96, 3, 3},
        {.padding = {1, 1}});
  check(DType::float16, kPlanarAndRaw, {2, 80, 9, 20}, {40, 80, 2, 1}, {.stride = {2, 1}});
}

TEST_F(GpuConv, ShortPointwise) {
  check(DType::bfloat16, kChannelsLastAndPacked, {3, 24, 171, 160}, {58, 24, 1, 1}, {});
  check(DType::float16, kChannelsLastAndPacked, {1, 96, 9, 20}, {72, 96, 1, 1}, {});
}

TEST_F(GpuConv, IndicesAndReductions) {
  const Mirrored x = channels_last(DType::float32, {2, 12, 5, 6});
  const Mirrored w(DType::float32, {10, 6, 3, 3});
  for (const std::int64_t spread : {1, 2}) {
    Conv2d conv{.padding = {1, 1}, .groups = 2, .input_dilation = {spread, 1}};
    const Dims shape = conv2d_shape({2, 12, 5, 6}, {10, 6, 3, 3}, conv);
    const Mirrored out = channels_last(DType::float32, shape);
    const Mirrored pooled(DType::float32, {2, 10});
    const Expr y = acc + index(1) - 2 * index(2);
    const Epilogue epilogue = {y, sum(y, Dims{2, 3})};
    check_candidates(
        {&out, &pooled},
        [&](Device on, Outputs to, const std::string& config) {
          Conv2d own = conv;
          if (on == Device::cpu()) own.algorithm = ConvAlgorithm::gemm;
          conv2d(x.on(on), w.on(on), {}, to, own, {.epilogue = epilogue, .config = config});
        },
        [&](Device on, Outputs to) {
          return explain_conv2d(x.on(on), w.on(on), {}, to, conv, {.epilogue = epilogue});
        });
  }
}

}  // namespace
}  // namespace sateen::test
