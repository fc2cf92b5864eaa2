// Element-wise work that runs inside the product's kernel: `gelu(acc) * load(c)`.
//
// Every value is float32 until the result is stored. Comparisons give 1 or 0, and any value other
// than 0 counts as true. NaN propagates as in PyTorch.
#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "sateen/tensor.h"

namespace sateen {

namespace detail {
struct Node;
}

/// An immutable expression; copies are cheap.
class SATEEN_API Expr {
 public:
  /// The product plus bias, the same as `acc`.
  constexpr Expr() = default;
  /// A scalar. It is a run-time argument of the kernel, so a new value compiles nothing.
  Expr(double value);  // NOLINT(google-explicit-constructor)

 private:
  friend struct detail::Node;
  std::shared_ptr<const detail::Node> node_;
};

/// The product plus bias.
inline const Expr acc;

/// An array that broadcasts to the result by NumPy's rules. It must stay valid until the call ends.
SATEEN_API Expr load(const TensorView& operand);

SATEEN_API Expr operator+(const Expr& a, const Expr& b);
SATEEN_API Expr operator-(const Expr& a, const Expr& b);
SATEEN_API Expr operator*(const Expr& a, const Expr& b);
SATEEN_API Expr operator/(const Expr& a, const Expr& b);
SATEEN_API Expr operator-(const Expr& x);
SATEEN_API Expr operator<(const Expr& a, const Expr& b);
SATEEN_API Expr operator<=(const Expr& a, const Expr& b);
SATEEN_API Expr operator>(const Expr& a, const Expr& b);
SATEEN_API Expr operator>=(const Expr& a, const Expr& b);
SATEEN_API Expr operator==(const Expr& a, const Expr& b);
SATEEN_API Expr operator!=(const Expr& a, const Expr& b);
SATEEN_API Expr operator&&(const Expr& a, const Expr& b);
SATEEN_API Expr operator||(const Expr& a, const Expr& b);
SATEEN_API Expr operator!(const Expr& x);

SATEEN_API Expr pow(const Expr& base, const Expr& exponent);
SATEEN_API Expr where(const Expr& condition, const Expr& a, const Expr& b);
SATEEN_API Expr minimum(const Expr& a, const Expr& b);
SATEEN_API Expr maximum(const Expr& a, const Expr& b);
SATEEN_API Expr clip(const Expr& x, const Expr& low, const Expr& high);
SATEEN_API Expr abs(const Expr& x);
SATEEN_API Expr relu(const Expr& x);
SATEEN_API Expr leaky_relu(const Expr& x, const Expr& negative_slope = 0.01);
SATEEN_API Expr silu(const Expr& x);
SATEEN_API Expr sigmoid(const Expr& x);
SATEEN_API Expr tanh(const Expr& x);
SATEEN_API Expr hardswish(const Expr& x);
SATEEN_API Expr exp(const Expr& x);
SATEEN_API Expr log(const Expr& x);
SATEEN_API Expr sqrt(const Expr& x);
SATEEN_API Expr rsqrt(const Expr& x);

enum class Approximate : std::uint8_t { none, tanh };
/// The erf form, or with Approximate::tanh the tanh form.
SATEEN_API Expr gelu(const Expr& x, Approximate approximate = Approximate::none);

/// Each element's index along an axis of the result; a negative axis counts from the last.
SATEEN_API Expr index(int axis);

/// Cuts x's last axis into 2, 3 or 4 equal parts. The results are then as wide as one part, so a
/// gated activation needs one product: `silu(halves[0]) * halves[1]`.
SATEEN_API std::vector<Expr> chunk(const Expr& x, int parts);

/// Reductions over the given axes, or over all. They give the same bits on every run. A reduction
/// can only be a result of the epilogue, since a tile knows just its own part of it.
SATEEN_API Expr sum(const Expr& x, const std::optional<Dims>& axes = {}, bool keep_axes = false);
SATEEN_API Expr amax(const Expr& x, const std::optional<Dims>& axes = {}, bool keep_axes = false);
SATEEN_API Expr amin(const Expr& x, const std::optional<Dims>& axes = {}, bool keep_axes = false);

/// Keeps the two largest magnitudes of every four neighbours along the last axis, as `prune` would
/// after rounding to the output's type. It can only be a result of the epilogue, whose output is
/// made by SparseTensor::empty. The pattern must be "2:4".
SATEEN_API Expr sparsify(const Expr& x, std::string_view pattern = "2:4");

/// One expression for each output of a call.
struct Epilogue {
  /// The product plus bias.
  Epilogue() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Epilogue(const Expr& result) : results{result} {}
  Epilogue(std::initializer_list<Expr> results) : results(results) {}
  Epilogue(std::vector<Expr> results) : results(std::move(results)) {}
  // NOLINTEND(google-explicit-constructor)

  std::vector<Expr> results = {acc};
};

/// The shape of each output, for a product of the given shape.
SATEEN_API std::vector<Dims> result_shapes(const Dims& product, const Epilogue& epilogue);

}  // namespace sateen
