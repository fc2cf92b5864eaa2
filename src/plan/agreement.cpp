#include "plan/agreement.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "plan/scratch.h"

namespace sateen::detail {
namespace {

// A read from a GPU takes about 10 us whatever its size, so there are few, each wider than a tile.
constexpr std::int64_t kStretch = 512;
constexpr int kStepsAlongEdge = 8;
constexpr std::int64_t kMaxWhole = 1 << 15;

// All ones: a NaN in every type, and one that no arithmetic produces.
constexpr std::uint8_t kUnwrittenByte = 0xFF;
constexpr std::uint32_t kUnwritten = 0xFFFFFFFF;

bool is_unwritten(float value) { return std::bit_cast<std::uint32_t>(value) == kUnwritten; }

float decode(const std::byte* element, DType dtype) {
  if (dtype == DType::float32) {
    float value = 0;
    std::memcpy(&value, element, sizeof value);
    return value;
  }
  std::uint16_t half = 0;
  std::memcpy(&half, element, sizeof half);
  const std::uint32_t bits = half;
  if (bits == 0xFFFF) return std::bit_cast<float>(kUnwritten);
  if (dtype == DType::bfloat16) return std::bit_cast<float>(bits << 16);
  const std::uint32_t moved = (bits & 0x8000) << 16 | (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(moved | 0x7F800000);
  return std::bit_cast<float>(moved) * 0x1p112F;  // The difference of the exponents' biases.
}

std::vector<Extent> stretches(const Problem& problem, const Matrix& output, Extent whole) {
  if (whole.count <= kMaxWhole) return {whole};
  std::vector<Extent> found;
  for (int step = 0; step < kStepsAlongEdge; ++step) {
    const auto along = [step](std::int64_t size) {
      return (size - 1) * step / (kStepsAlongEdge - 1);
    };
    std::int64_t entry = 0;
    for (int axis = 0; axis < problem.batch.size(); ++axis) {
      entry += along(problem.batch[axis]) * output.batch_strides[axis];
    }
    const auto around = [&](std::int64_t row, std::int64_t column) {
      const std::int64_t centre = entry + row * output.row_stride + column * output.column_stride;
      const std::int64_t last = whole.first + whole.count - kStretch;
      found.push_back({std::clamp(centre - kStretch / 2, whole.first, last), kStretch});
    };
    around(along(problem.m), 0);
    around(along(problem.m), problem.n - 1);
    around(0, along(problem.n));
    around(problem.m - 1, along(problem.n));
    around(along(problem.m), along(problem.n));
  }
  return found;
}

/// Whether a small change in the product is always a small one beside the largest result. Steps,
/// poles and saturation break that.
bool is_smooth(const Program& program) {
  constexpr std::array kSmooth = {Op::add,  Op::subtract,  Op::multiply,   Op::negative,
                                  Op::abs,  Op::relu,      Op::leaky_relu, Op::gelu,
                                  Op::silu, Op::gelu_tanh, Op::hardswish};
  return std::ranges::all_of(program.code, [&](const Instruction& instruction) {
    return info(instruction.op).arity == 0 || std::ranges::count(kSmooth, instruction.op) > 0;
  });
}

/// The largest magnitude or the median one, leaving out zeros, infinities and NaN.
double scale_of(const std::vector<float>& values, bool largest) {
  std::vector<float> sizes;
  for (const float value : values) {
    if (std::isfinite(value) && value != 0) sizes.push_back(std::abs(value));
  }
  if (sizes.empty()) return 0;
  const auto chosen = largest ? sizes.end() - 1 : sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), chosen, sizes.end());
  return *chosen;
}

struct Precision {
  double epsilon;
  double smallest;
  double largest;
};

Precision precision_of(DType dtype) {
  using Float = std::numeric_limits<float>;
  if (dtype == DType::float16) return {0x1p-10, 0x1p-24, 65504};
  return {dtype == DType::bfloat16 ? 0x1p-7 : Float::epsilon(), Float::min(), Float::max()};
}

/// The relative error that a sum may have before it is rounded to the output's type.
double noise_of(const Problem& problem, Reduction reduction) {
  // Roundings add up as a random walk; 32 ulps a step cover tensor cores, which truncate.
  double noise = 0x1p-18 * std::sqrt(static_cast<double>(problem.k + 64));
  if (problem.tf32) noise += 0x1p-7;
  // A sum of results may cancel, and there may be no larger one beside it to give the scale.
  return reduction == Reduction::sum ? std::min(32 * noise, 0.05) : noise;
}

bool outputs_agree(const Problem& problem, std::size_t output, const std::vector<float>& first,
                   const std::vector<float>& second) {
  const bool smooth = is_smooth(problem.program);
  const double scale = scale_of(first, smooth);
  const double noise = noise_of(problem, problem.program.results[output].reduction);
  const auto [epsilon, smallest, largest] = precision_of(problem.outputs[output].dtype);

  std::size_t written = 0;
  std::size_t outliers = 0;
  for (std::size_t i = 0; i < first.size(); ++i) {
    written += is_unwritten(first[i]) ? 0 : 1;
    if (std::isnan(first[i]) && std::isnan(second[i])) continue;
    if (is_unwritten(first[i]) || is_unwritten(second[i])) return false;
    // Infinity is one rounding away from the largest number.
    const double x = std::clamp<double>(first[i], -largest, largest);
    const double y = std::clamp<double>(second[i], -largest, largest);
    const double allowed = (2 * epsilon + noise) * std::abs(x) + noise * scale + smallest;
    outliers += std::abs(x - y) <= allowed ? 0 : 1;
  }
  // One in a hundred may fall on the other side of a step, but never the only one.
  return outliers <= (smooth ? 0 : (written + 98) / 100);
}

}  // namespace

Samples sample_results(const Plan& plan, const Problem& problem, Meter& meter) {
  const auto extent = [&](const Matrix& output) {
    return extent_of(output, problem.m, problem.n, problem.batch);
  };
  for (const Matrix& output : problem.outputs) {
    const int size = size_of(output.dtype);
    const auto [first, count] = extent(output);
    meter.fill(output.data + first * size, kUnwrittenByte, count * size);
  }
  meter.run(plan, problem);

  Samples samples;
  std::vector<std::byte> bytes;
  for (const Matrix& output : problem.outputs) {
    const int size = size_of(output.dtype);
    std::vector<float>& values = samples.emplace_back();
    for (const auto [first, count] : stretches(problem, output, extent(output))) {
      bytes.resize(count * size);
      meter.read(bytes.data(), output.data + first * size, bytes.size());
      for (std::int64_t i = 0; i < count; ++i) {
        values.push_back(decode(&bytes[i * size], output.dtype));
      }
    }
  }
  return samples;
}

bool agree(const Problem& problem, const Samples& first, const Samples& second) {
  for (std::size_t output = 0; output < first.size(); ++output) {
    if (!outputs_agree(problem, output, first[output], second[output])) return false;
  }
  return true;
}

}  // namespace sateen::detail
