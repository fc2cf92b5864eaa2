#include <algorithm>
#include <utility>

#include "core/support.h"
#include "epilogue/node.h"
#include "epilogue/program.h"
#include "sparse/pattern.h"

namespace sateen {
namespace detail {

const Node& Node::of(const Expr& expr) {
  static const Node product;
  return expr.node_ ? *expr.node_ : product;
}

Expr Node::wrap(Node node) {
  Expr expr;
  expr.node_ = std::make_shared<const Node>(std::move(node));
  return expr;
}

Expr apply(Op op, std::span<const Expr> args) {
  if (info(op).arity == 0 || std::cmp_not_equal(args.size(), info(op).arity)) {
    throw TypeError(concat("epilogue: ", info(op).name, " takes ", info(op).arity,
                           " arguments, not ", args.size()));
  }
  return Node::over({.op = op}, args);
}

Expr Node::over(Node node, std::span<const Expr> args) {
  std::ranges::copy(args, node.args.begin());
  for (const Expr& arg : args) {
    if (Node::of(arg).reduce) {
      throw ValueError(
          "epilogue: a reduction can only be returned, since each tile knows just its own part of "
          "it; use its result in a later call");
    }
    if (Node::of(arg).sparse) {
      throw ValueError(
          "epilogue: the result of sparsify can only be returned, since it is chosen as it is "
          "stored; apply sparsify last");
    }
    node.depth = std::max(node.depth, Node::of(arg).depth + 1);
  }
  if (node.depth >= kMaxInstructions) {
    throw ValueError(concat("epilogue: the expression has more than ", kMaxInstructions,
                            " steps; apply part of it in a later call"));
  }
  return Node::wrap(std::move(node));
}

}  // namespace detail

namespace {

using detail::Node;
using detail::Op;

template <class... Args>
Expr call(Op op, const Args&... args) {
  return detail::apply(op, std::array<Expr, sizeof...(Args)>{args...});
}

Expr reduce(detail::Reduce how, const Expr& x) {
  return Node::over({.reduce = std::make_unique<const detail::Reduce>(how)}, {&x, 1});
}

}  // namespace

Expr::Expr(double value)
    : Expr(Node::wrap({.op = Op::scalar, .scalar = static_cast<float>(value)})) {}

Expr load(const TensorView& operand) {
  return Node::wrap({.op = Op::operand, .operand = std::make_unique<const TensorView>(operand)});
}

Expr operator+(const Expr& a, const Expr& b) { return call(Op::add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return call(Op::subtract, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return call(Op::multiply, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return call(Op::divide, a, b); }
Expr operator-(const Expr& x) { return call(Op::negative, x); }
Expr operator<(const Expr& a, const Expr& b) { return call(Op::less, a, b); }
Expr operator<=(const Expr& a, const Expr& b) { return call(Op::less_equal, a, b); }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr operator==(const Expr& a, const Expr& b) { return call(Op::equal, a, b); }
Expr operator!=(const Expr& a, const Expr& b) { return call(Op::not_equal, a, b); }
Expr operator&&(const Expr& a, const Expr& b) { return call(Op::logical_and, a, b); }
Expr operator||(const Expr& a, const Expr& b) { return call(Op::logical_or, a, b); }
Expr operator!(const Expr& x) { return call(Op::logical_not, x); }

Expr pow(const Expr& base, const Expr& exponent) { return call(Op::power, base, exponent); }
Expr where(const Expr& condition, const Expr& a, const Expr& b) {
  return call(Op::where, condition, a, b);
}
Expr minimum(const Expr& a, const Expr& b) { return call(Op::minimum, a, b); }
Expr maximum(const Expr& a, const Expr& b) { return call(Op::maximum, a, b); }
Expr clip(const Expr& x, const Expr& low, const Expr& high) {
  return minimum(maximum(x, low), high);
}
Expr abs(const Expr& x) { return call(Op::abs, x); }
Expr relu(const Expr& x) { return call(Op::relu, x); }
Expr leaky_relu(const Expr& x, const Expr& negative_slope) {
  return call(Op::leaky_relu, x, negative_slope);
}
Expr silu(const Expr& x) { return call(Op::silu, x); }
Expr sigmoid(const Expr& x) { return call(Op::sigmoid, x); }
Expr tanh(const Expr& x) { return call(Op::tanh, x); }
Expr hardswish(const Expr& x) { return call(Op::hardswish, x); }
Expr exp(const Expr& x) { return call(Op::exp, x); }
Expr log(const Expr& x) { return call(Op::log, x); }
Expr sqrt(const Expr& x) { return call(Op::sqrt, x); }
Expr rsqrt(const Expr& x) { return call(Op::rsqrt, x); }
Expr gelu(const Expr& x, Approximate approximate) {
  return call(approximate == Approximate::tanh ? Op::gelu_tanh : Op::gelu, x);
}

Expr index(int axis) { return Node::wrap({.op = Op::index, .axis = axis}); }

std::vector<Expr> chunk(const Expr& x, int parts) {
  if (parts < 1 || parts > detail::kMaxParts) {
    throw ValueError(
        detail::concat("epilogue: chunk makes 1 to ", detail::kMaxParts, " parts, not ", parts));
  }
  if (parts == 1) return {x};
  std::vector<Expr> chunks(parts);
  for (int part = 0; part < parts; ++part) {
    chunks[part] = Node::over({.part = part, .parts = parts}, {&x, 1});
  }
  return chunks;
}

Expr sparsify(const Expr& x, std::string_view pattern) {
  if (detail::parse_pattern("epilogue: sparsify", pattern) != detail::Pattern{}) {
    throw ValueError(detail::concat("epilogue: sparsify writes only \"2:4\", not \"", pattern,
                                    "\"; return the dense result and pass it to prune"));
  }
  return Node::over({.sparse = true}, {&x, 1});
}

Expr sum(const Expr& x, const std::optional<Dims>& axes, bool keep_axes) {
  return reduce({detail::Reduction::sum, axes, keep_axes}, x);
}
Expr amax(const Expr& x, const std::optional<Dims>& axes, bool keep_axes) {
  return reduce({detail::Reduction::max, axes, keep_axes}, x);
}
Expr amin(const Expr& x, const std::optional<Dims>& axes, bool keep_axes) {
  return reduce({detail::Reduction::min, axes, keep_axes}, x);
}

}  // namespace sateen
