// Classifies a photograph with an engine file, such as one of `sateen build` on an ImageNet model:
//
//     classify deit.safetensors cat.jpg [cuda]
#include <sateen/sateen.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

namespace {

/// The middle of the picture, as `side` by `side` pixels of three floats with ImageNet's scaling.
std::vector<float> read_photograph(const char* path, int side) {
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> picture(
      stbi_load(path, &width, &height, nullptr, 3), stbi_image_free);
  if (!picture) throw std::runtime_error(std::string(path) + ": " + stbi_failure_reason());

  const int crop = std::max(std::min(width, height) * 9 / 10, 1);
  const stbi_uc* corner =
      picture.get() + 3L * ((height - crop) / 2 * 1L * width + (width - crop) / 2);
  std::vector<stbi_uc> bytes(3UL * side * side);
  stbir_resize_uint8(corner, crop, crop, 3 * width, bytes.data(), side, side, 0, 3);

  constexpr std::array kMean = {0.485F, 0.456F, 0.406F};
  constexpr std::array kDeviation = {0.229F, 0.224F, 0.225F};
  std::vector<float> pixels(bytes.size());
  for (std::size_t i = 0; i < bytes.size(); ++i)
    pixels[i] = (bytes[i] / 255.0F - kMean[i % 3]) / kDeviation[i % 3];
  return pixels;
}

/// Sateen writes a result in any type, so a product with 1 converts.
void convert(const void* from, sateen::DType from_type, void* to, sateen::DType to_type,
             std::int64_t count) {
  const float one = 1;
  const sateen::TensorView ones(&one, sateen::DType::float32, {count, 1}, {0, 0});
  sateen::matmul(
      ones, {&one, sateen::DType::float32, {1, 1}}, sateen::TensorView(to, to_type, {count, 1}),
      {.epilogue = sateen::acc * sateen::load(sateen::TensorView(from, from_type, {count, 1}))});
}

void classify(const char* file, const char* photograph, sateen::Device device) {
  const sateen::Engine engine = sateen::Engine::load(file, {.device = device});
  const sateen::EngineInput input = engine.inputs()[0];
  const std::int64_t side = input.shape.size() == 4 ? input.shape.back() : 0;
  if (side < 1) throw std::runtime_error("the model does not take pictures of a fixed size");

  // The arrays may stay on the CPU, and have any strides: here the channels are last.
  const std::vector<float> pixels = read_photograph(photograph, static_cast<int>(side));
  std::vector<float> typed(pixels.size());
  convert(pixels.data(), sateen::DType::float32, typed.data(), input.dtype, std::ssize(pixels));
  const sateen::TensorView image(typed.data(), input.dtype, {1, 3, side, side},
                                 {0, 1, 3 * side, 3});

  const sateen::EngineOutput output = engine.outputs_for({image})[0];
  std::vector<double> result(output.shape.product());
  engine.run({image}, {sateen::TensorView(result.data(), output.dtype, output.shape)});

  std::vector<float> logits(result.size());
  convert(result.data(), output.dtype, logits.data(), sateen::DType::float32, std::ssize(logits));
  std::vector<int> classes(logits.size());
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::sort(classes, std::greater(), [&](int i) { return logits[i]; });
  for (std::size_t i = 0; i < std::min<std::size_t>(classes.size(), 5); ++i) {
    std::printf("class %d: %.3f\n", classes[i], logits[classes[i]]);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const bool on_gpu = argc == 4 && std::string(argv[3]) == "cuda";
  if (argc != 3 && !on_gpu) {
    std::fputs("usage: classify ENGINE PHOTOGRAPH [cuda]\n", stderr);
    return 2;
  }
  try {
    classify(argv[1], argv[2], on_gpu ? sateen::Device::cuda() : sateen::Device::cpu());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
