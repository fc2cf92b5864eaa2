// The matrices of Winograd's F(m, 3), which takes m results of 3 taps from m + 2 products.
//
// Each product is a polynomial's value at a point. The points are pairs +a and -a, then 0 if m is
// even, then infinity. A pair shares the even and the odd terms of its sums, so the matrices here
// have those in place of the pair, and a sum and a difference convert between the two.
#pragma once

#include <array>
#include <cstdint>

namespace sateen::detail::cpu {

inline constexpr int kLeastWinograd = 2;
inline constexpr int kMostWinograd = 7;
inline constexpr int kWinogradSizes = kMostWinograd - kLeastWinograd + 1;

enum class WinogradStage : std::uint8_t { input, filter, output };

class ToomCook {
 public:
  using Line = std::array<double, kMostWinograd + 2>;

  constexpr explicit ToomCook(int results) : results_(results) {}

  [[nodiscard]] constexpr int points() const { return results_ + 2; }
  [[nodiscard]] constexpr int pairs() const { return (results_ + 1) / 2; }
  [[nodiscard]] constexpr int inputs(WinogradStage stage) const {
    return stage == WinogradStage::filter ? 3 : points();
  }
  [[nodiscard]] constexpr int outputs(WinogradStage stage) const {
    return stage == WinogradStage::output ? results_ : points();
  }

  [[nodiscard]] constexpr float entry(WinogradStage stage, int row, int column) const {
    const bool output = stage == WinogradStage::output;
    const int point = output ? column : row;
    const int power = output ? row : column;
    const bool paired = point < 2 * pairs();
    if (paired && power % 2 != point % 2) return 0;
    return static_cast<float>(coefficient(stage, paired ? point / 2 * 2 : point, power));
  }

  /// The factor by which one axis multiplies the variance of the products' rounding errors.
  [[nodiscard]] constexpr double error_gain() const {
    double gain = 0;
    for (int point = 0; point < points(); ++point) {
      gain += squares(WinogradStage::input, point, points()) *
              squares(WinogradStage::filter, point, 3) *
              squares(WinogradStage::output, point, results_);
    }
    return gain / (3 * results_);
  }

 private:
  /// Short binary fractions whose `error_gain` is about the least.
  [[nodiscard]] constexpr double finite_point(int index) const {
    constexpr std::array<std::array<double, 4>, kWinogradSizes> kPositive = {
        {{1},
         {0.375, 1.25},
         {0.625, 1.5},
         {0.25, 0.875, 1.75},
         {0.5, 1, 2},
         {0.25, 0.6875, 1.125, 2.1875}}};
    if (index >= 2 * pairs()) return 0;
    return kPositive[results_ - kLeastWinograd][index / 2] * (index % 2 == 0 ? 1 : -1);
  }

  /// The polynomial that is 0 at every other finite point, and 1 at this one.
  [[nodiscard]] constexpr Line lagrange(int point) const {
    Line product = {1};
    for (int other = 0; other < points() - 1; ++other) {
      if (other == point) continue;
      const double root = finite_point(other);
      const double scale = point == points() - 1 ? 1 : finite_point(point) - root;
      for (int power = points() - 1; power >= 0; --power) {
        product[power] = ((power > 0 ? product[power - 1] : 0) - root * product[power]) / scale;
      }
    }
    return product;
  }

  [[nodiscard]] constexpr double coefficient(WinogradStage stage, int point, int power) const {
    if (stage == WinogradStage::input) {
      const double value = lagrange(point)[power];
      // What is left where terms cancel.
      return value > -1e-12 && value < 1e-12 ? 0 : value;
    }
    const int degree = stage == WinogradStage::filter ? 2 : results_ - 1;
    if (point == points() - 1) return power == degree ? 1 : 0;
    double value = 1;
    for (int i = 0; i < power; ++i) value *= finite_point(point);
    return value;
  }

  [[nodiscard]] constexpr double squares(WinogradStage stage, int point, int powers) const {
    double sum = 0;
    for (int power = 0; power < powers; ++power) {
      sum += coefficient(stage, point, power) * coefficient(stage, point, power);
    }
    return sum;
  }

  int results_;
};

}  // namespace sateen::detail::cpu
