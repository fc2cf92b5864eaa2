// Element-wise work that runs inside the product's kernel: `gelu(acc) * load(c)`.
//
// Every value is float32 until the result is stored. Comparisons give 1 or 0, and any value other
// than 0 counts as true. NaN propagates as in PyTorch.
#pragma once

#include <memory>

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

}  // namespace sateen
