// Resizing, with the conventions of ONNX and PyTorch.
#include <algorithm>
#include <cmath>

#include "graph/model/operators.h"
#include "graph/model/taps.h"

namespace sateen::detail::graph {
namespace {

class Resizer {
 public:
  explicit Resizer(const Arguments& in)
      : mode_(static_cast<Mode>(in.choice("mode", {"nearest", "linear", "cubic"}))),
        coordinates_(static_cast<Coordinates>(in.choice(
            "coordinates", {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"}))),
        rounding_(static_cast<Rounding>(
            in.choice("rounding", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}))),
        cubic_a_(in.number("cubic_a", -0.75)),
        antialias_(in.flag("antialias")) {}

  /// PyTorch ignores a given scale where the sizes alone have one of these ratios.
  [[nodiscard]] double snapped(double scale, double ratio) const {
    const bool doubles =
        ratio == 2 && mode_ == Mode::nearest && coordinates_ == Coordinates::asymmetric;
    return doubles || (ratio == 1 && mode_ != Mode::cubic && !antialias_) ? ratio : scale;
  }

  [[nodiscard]] Value along(Value x, int axis, std::int64_t results, double scale) const {
    const std::int64_t size = x.size(axis);
    if (size == 0 && results > 0) reject("shape ", x.shape(), " has nothing to resize");
    if (results == 0) return slice(x, axis, 0, 0);
    const auto nearest_inside = [size](double place) {
      return static_cast<std::int64_t>(std::clamp(place, 0.0, static_cast<double>(size - 1)));
    };
    const double stretch = antialias_ ? std::max(1 / scale, 1.0) : 1;
    const double reach =
        mode_ == Mode::nearest ? 0 : std::ceil((mode_ == Mode::linear ? 1 : 2) * stretch);
    Taps taps(results, static_cast<std::int64_t>(std::min(2 * reach, 0x1p40)));
    for (std::int64_t result = 0; result < results; ++result) {
      const double centre = source(static_cast<double>(result), static_cast<double>(size),
                                   static_cast<double>(results), scale);
      if (mode_ == Mode::nearest) {
        taps.add(result, nearest_inside(rounded(centre)));
        continue;
      }
      // With antialiasing the filter is cut off at the edges; without, they are repeated.
      std::vector<std::pair<double, double>> weights;
      double total = 0;
      for (int tap = 1; tap <= 2 * reach; ++tap) {
        const double place = std::floor(centre) - reach + tap;
        if (antialias_ && (place < 0 || place >= static_cast<double>(size))) continue;
        total += weights.emplace_back(place, filter(std::abs(place - centre) / stretch)).second;
      }
      for (const auto& [place, weight] : weights)
        taps.add(result, nearest_inside(place), weight / total);
    }
    return mode_ == Mode::nearest ? taps.largest(x, axis) : taps.weighted_sum(x, axis);
  }

 private:
  enum class Mode : std::uint8_t { nearest, linear, cubic };
  enum class Coordinates : std::uint8_t {
    half_pixel,
    pytorch_half_pixel,
    align_corners,
    asymmetric
  };
  enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil };

  [[nodiscard]] double source(double result, double size, double results, double scale) const {
    if (coordinates_ == Coordinates::align_corners) {
      return results > 1 ? result * (size - 1) / (results - 1) : 0;
    }
    if (coordinates_ == Coordinates::pytorch_half_pixel && results == 1) return 0;
    const double half = coordinates_ == Coordinates::asymmetric ? 0 : 0.5;
    if (mode_ != Mode::nearest) return (result + half) / scale - half;
    // A tie falls as in PyTorch only if this is float32 arithmetic too.
    return static_cast<float>(result + half) * static_cast<float>(1 / scale) - half;
  }

  [[nodiscard]] double rounded(double place) const {
    if (rounding_ == Rounding::prefer_floor) return std::ceil(place - 0.5);
    if (rounding_ == Rounding::prefer_ceil) return std::floor(place + 0.5);
    return rounding_ == Rounding::floor ? std::floor(place) : std::ceil(place);
  }

  [[nodiscard]] double filter(double d) const {
    const double a = cubic_a_;
    if (mode_ == Mode::linear) return std::max(1 - d, 0.0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? ((d - 5) * d + 8) * d * a - 4 * a : 0;
  }

  Mode mode_;
  Coordinates coordinates_;
  Rounding rounding_;
  double cubic_a_;
  bool antialias_;
};

}  // namespace

Value resized(const Arguments& in) {
  const Resizer resizer(in);
  Value x = in[0];
  const Dims axes = in.axes(x);
  const bool scaled = in.has("scales");
  const std::vector<double> scales =
      scaled ? in.numbers("scales") : std::vector<double>(axes.size(), 1);
  const auto is_scale = [](double scale) { return scale >= 0x1p-20 && scale <= 0x1p20; };
  if (std::ssize(scales) != axes.size() || !std::ranges::all_of(scales, is_scale)) {
    reject("it needs a scale from 2^-20 to 2^20 for each of ", axes.size(), " axes");
  }
  for (int i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const auto size = static_cast<double>(x.size(axis));
    const std::int64_t results = scaled && !in.has("sizes")
                                     ? static_cast<std::int64_t>(size * scales[i])
                                     : in.extents("sizes", axes.size(), 0)[i];
    double scale = scaled ? scales[i] : static_cast<double>(results) / size;
    if (in.has("sizes")) scale = resizer.snapped(scale, static_cast<double>(results) / size);
    if (results != x.size(axis) || scale != 1) x = resizer.along(x, axis, results, scale);
  }
  return cast(x, in[0].dtype());
}

}  // namespace sateen::detail::graph
