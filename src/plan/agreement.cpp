#include "plan/agreement.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "core/extent.h"
#include "plan/devices.h"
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

std::vector<Extent> stretches(const ProblemBase& problem, const Matrix& output, Extent whole) {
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
  return std::ranges::all_of(program.code,
                             [](const Instruction& each) { return info(each.op).smooth; });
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

/// Roundings add up as a random walk; 32 ulps a step cover tensor cores, which truncate.
double summing_noise(std::int64_t terms) {
  return 0x1p-18 * std::sqrt(static_cast<double>(terms + 64));
}

// The relative error that each kind's values may have before the epilogue.
double noise_of(const Product& p) {
  // Tokens that a kernel normalises may round either way.
  return summing_noise(p.k) + (p.tf32 ? 0x1p-7 : 0) +
         (p.norm ? element_type(p.a.dtype).epsilon : 0);
}
double noise_of(const Normalization& p) { return summing_noise(p.parts * p.n); }
double noise_of(const Pooling& /*p*/) { return summing_noise(0); }
/// A hidden value may be rounded either way.
double noise_of(const Mlp& p) {
  return noise_of(p.first) + summing_noise(p.first.n) + element_type(p.first.a.dtype).epsilon;
}
/// A score's error becomes a relative one, and tensor cores take the weights in the inputs' type.
double noise_of(const Attention& p) {
  return 8 * summing_noise(p.depth) + summing_noise(p.keys) + 2 * element_type(p.q.dtype).epsilon;
}

/// The relative error that a result may have before it is rounded to the output's type.
double result_noise(const Problem& problem, Reduction reduction) {
  const double noise = std::visit([](const auto& kind) { return noise_of(kind); }, problem);
  // A sum of results may cancel, and there may be no larger one beside it to give the scale.
  return reduction == Reduction::sum ? std::min(32 * noise, 0.05) : noise;
}

bool outputs_agree(const Problem& problem, std::size_t output, const std::vector<float>& first,
                   const std::vector<float>& second) {
  const ProblemBase& p = base_of(problem);
  const bool sparse = p.outputs[output].sparse.has_value();
  const bool smooth = !sparse && is_smooth(p.program);
  const double scale = scale_of(first, smooth);
  const double noise = result_noise(problem, p.program.results[output].reduction);
  const auto& [name, bytes, kind, epsilon, smallest, largest] =
      element_type(p.outputs[output].dtype);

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
  // One in a hundred may fall on the other side of a step, but never the only one. Where a near
  // tie in a sparse output falls the other way, two elements change.
  return outliers <= (smooth ? 0 : (written + 98) / 100 * (sparse ? 2 : 1));
}

/// Expands a sparse matrix. It is a plan because a meter runs nothing else on its stream.
class Expansion final : public Plan {
 public:
  Expansion(const Matrix& from, std::byte* to) : from_(from), to_(to) {}

  void run(const Problem& problem, const Context& context) const override {
    const SparseForm& form = *from_.sparse;
    const Device device = base_of(problem).device;
    const std::shared_ptr<void> borrowed(std::shared_ptr<void>(), from_.data);
    const TensorView out(to_, from_.dtype, {form.rows, form.columns}, device);
    sparse_backend_for(device).expand({device, from_.dtype, form, borrowed}, out, context);
  }
  [[nodiscard]] std::vector<std::string> steps() const override { return {"expand"}; }
  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

 private:
  const Matrix& from_;
  std::byte* to_;
};

/// A contiguous array in the meter's memory for a sparse matrix's expansion.
Matrix dense_twin(const Matrix& sparse, Meter& meter) {
  const SparseForm& form = *sparse.sparse;
  Matrix dense{meter.allocate(form.rows * form.columns * size_of(sparse.dtype)), sparse.dtype,
               sparse.row_stride * form.columns, 1};
  for (const std::int64_t stride : sparse.batch_strides) {
    dense.batch_strides.push_back(stride * form.columns);
  }
  return dense;
}

}  // namespace

Sampler::Sampler(const Problem& problem, const Problem& trial, Meter& meter)
    : problem_(problem), trial_(trial), meter_(meter) {
  for (const Matrix& output : base_of(trial).outputs) {
    dense_.push_back(output.sparse ? dense_twin(output, meter) : output);
  }
}

Samples Sampler::sample(const Plan& plan) {
  for (std::size_t output = 0; output < dense_.size(); ++output) clear(output);
  meter_.run(plan, trial_);
  Samples samples;
  for (std::size_t output = 0; output < dense_.size(); ++output) samples.push_back(read(output));
  return samples;
}

void Sampler::clear(std::size_t output) {
  const ProblemBase& trial = base_of(trial_);
  const Matrix& matrix = trial.outputs[output];
  if (matrix.sparse) {
    // Not all bytes are valid indices, so the caller's storage takes the place of a mark.
    meter_.copy(matrix.data, base_of(problem_).outputs[output].data, matrix.sparse->bytes);
    return;
  }
  const int size = size_of(matrix.dtype);
  const auto [first, count] = extent_of(matrix, trial.m, trial.n, trial.batch);
  meter_.fill(matrix.data + first * size, kUnwrittenByte, count * size);
}

std::vector<float> Sampler::read(std::size_t output) {
  const ProblemBase& trial = base_of(trial_);
  const Matrix& matrix = dense_[output];
  if (const Matrix& written = trial.outputs[output]; written.sparse) {
    meter_.run(Expansion(written, matrix.data), trial_);
  }
  const int size = size_of(matrix.dtype);
  const Extent whole = extent_of(matrix, trial.m, trial.n, trial.batch);
  std::vector<float> values;
  std::vector<std::byte> bytes;
  for (const auto [first, count] : stretches(trial, matrix, whole)) {
    bytes.resize(count * size);
    meter_.read(bytes.data(), matrix.data + first * size, bytes.size());
    for (std::int64_t i = 0; i < count; ++i)
      values.push_back(decode(&bytes[i * size], matrix.dtype));
  }
  return values;
}

bool agree(const Problem& problem, const Samples& first, const Samples& second) {
  for (std::size_t output = 0; output < first.size(); ++output) {
    if (!outputs_agree(problem, output, first[output], second[output])) return false;
  }
  return true;
}

}  // namespace sateen::detail
