// Scalars, ranges and element-wise operations.
#include <cmath>

#include "graph/model/operators.h"

namespace sateen::detail::graph {
namespace {

DType result_type(const Arguments& in) { return in.dtype().value_or(in[0].dtype()); }

/// An input in the type that the operation computes in.
Value widened(const Arguments& in, int which) {
  return cast(in[which], is_floating(result_type(in)) ? DType::float32 : result_type(in));
}

Operator floating(Op op) {
  return [op](const Arguments& in) {
    Values inputs;
    for (int i = 0; i < info(op).arity; ++i) inputs.push_back(in[i]);
    return apply(op, std::move(inputs), in.dtype());
  };
}

/// `on_truths` is what it amounts to for a boolean result.
Operator arithmetic(Op op, IntegerOp integral, std::optional<Op> on_truths = {}) {
  return [=](const Arguments& in) {
    const DType dtype = result_type(in);
    if (is_integer(dtype)) return apply(integral, in[0], in[1], dtype);
    return apply(dtype == DType::boolean ? on_truths.value_or(op) : op, {in[0], in[1]}, dtype);
  };
}

Operator comparison(Op op, IntegerOp integral) {
  return [=](const Arguments& in) {
    const bool whole = !is_floating(in[0].dtype()) && !is_floating(in[1].dtype());
    return whole ? apply(integral, in[0], in[1]) : apply(op, {in[0], in[1]});
  };
}

Operator bitwise(IntegerOp integral, Op on_truths) {
  return [=](const Arguments& in) {
    return result_type(in) == DType::boolean ? apply(on_truths, {in[0], in[1]})
                                             : apply(integral, in[0], in[1], result_type(in));
  };
}

/// For a function of x that is written out in float32, or in x's integer type.
Operator composed(Value (*function)(Value)) {
  return [=](const Arguments& in) { return cast(function(widened(in, 0)), result_type(in)); };
}

Value negated(Value x) { return is_floating(x.dtype()) ? apply(Op::negative, {x}) : x * -1; }
Value magnitude(Value x) {
  return is_floating(x.dtype()) ? apply(Op::abs, {x}) : apply(IntegerOp::maximum, x, negated(x));
}
Value floored(Value x) { return is_floating(x.dtype()) ? apply(Op::floor, {x}) : x; }
Value ceiling(Value x) { return negated(floored(negated(x))); }

Value sign(Value x) {
  const Value zero = scalar_for(x, 0);
  const Value positive = apply(Op::where, {less(zero, x), scalar_for(x, 1), x}, x.dtype());
  return apply(Op::where, {less(x, 0), scalar_for(x, -1), positive}, x.dtype());
}

/// The remainder that truncating leaves, and whether flooring would leave another.
std::pair<Value, Value> truncated_remainder(Value a, Value b) {
  const Value rest =
      is_floating(a.dtype()) ? apply(Op::fmod, {a, b}) : apply(IntegerOp::fmod, a, b);
  const Value opposite = apply(Op::not_equal, {less(rest, 0), less(b, 0)});
  return {rest, apply(Op::logical_and, {rest, opposite})};
}

Value floor_divide(const Arguments& in) {
  const Value a = widened(in, 0);
  const Value b = widened(in, 1);
  const auto [rest, too_large] = truncated_remainder(a, b);
  Value quotient = (a - rest) / b - cast(too_large, a.dtype());
  if (is_floating(a.dtype())) {
    quotient = where(equal(b, scalar_for(b, 0)), a / b, apply(Op::round, {quotient}));
  }
  return cast(quotient, result_type(in));
}

Value remainder(const Arguments& in) {
  const Value b = widened(in, 1);
  const auto [rest, wrong_sign] = truncated_remainder(widened(in, 0), b);
  return cast(where(wrong_sign, rest + b, rest), result_type(in));
}

Value power(const Arguments& in) {
  if (is_floating(result_type(in))) return apply(Op::power, {in[0], in[1]}, in.dtype());
  // By squaring. Beyond 63, only -1, 0 and 1 have powers that fit.
  Value square = widened(in, 0);
  const Value exponent = cast(in[1], DType::int64);
  Value result = in.builder().integer(1, square.dtype());
  for (int bit = 0; bit < 6; ++bit, square = square * square) {
    const Value set = apply(IntegerOp::bitwise_and, exponent, in.builder().integer(1 << bit));
    result = where(set, result * square, result);
  }
  const Value base = widened(in, 0);
  const Value vanishes = where(less(exponent, 0), less(scalar_for(base, 1), magnitude(base)),
                               apply(Op::logical_and, {exponent, apply(Op::logical_not, {base})}));
  return where(vanishes, in.builder().integer(0, result.dtype()), result);
}

Value scalar(const Arguments& in) {
  const DType dtype = in.required_dtype();
  const std::vector<Description::Item> items = in.items("value");
  const bool whole = items.size() == 1 && std::holds_alternative<std::int64_t>(items[0]);
  return whole ? in.builder().integer(in.integer("value"), dtype)
               : in.builder().number(in.number("value"), dtype);
}

Value range(const Arguments& in) {
  const DType dtype = in.required_dtype();
  const double start = in.number("start");
  const double step = in.number("step", 1);
  const double count = std::max(std::ceil((in.number("end") - start) / step), 0.0);
  if (!(count <= kMaxElements && std::abs(start) + count * std::abs(step) < 0x1p53) || step == 0) {
    reject("the range from ", start, " to ", in.number("end"), " by ", step, " is too long");
  }
  const Value places = in.builder().places({static_cast<std::int64_t>(count)}, 0);
  const bool whole = start == std::trunc(start) && step == std::trunc(step);
  return cast(cast(places, whole ? DType::int64 : DType::float32) * step + start, dtype);
}

Value require(const Arguments& in) {
  const Array holds = known_array(cast(in[0], DType::boolean), "the condition");
  for (std::int64_t i = 0; i < holds.shape.product(); ++i) {
    if (holds.integer(i) == 0) reject("these sizes break the model's rule: ", in.text("message"));
  }
  return in[0];
}

}  // namespace

OperatorTable elementwise_operators() {
  using In = const Arguments&;
  const auto on_integers_too = [](Op op, Value (*function)(Value)) -> Operator {
    return [=](In in) {
      return (is_floating(result_type(in)) ? floating(op) : composed(function))(in);
    };
  };
  const auto truths_differ = [](In in) {
    return apply(Op::not_equal, {cast(in[0], DType::boolean), cast(in[1], DType::boolean)});
  };
  OperatorTable table = {
      {"scalar", scalar},
      {"range", range},
      {"require", require},
      {"cast",
       [](In in) { return cast(in[0], in.has("dtype") ? in.required_dtype() : in[1].dtype()); }},
      {"add", arithmetic(Op::add, IntegerOp::add, Op::logical_or)},
      {"subtract", arithmetic(Op::subtract, IntegerOp::subtract)},
      {"multiply", arithmetic(Op::multiply, IntegerOp::multiply, Op::logical_and)},
      {"divide", arithmetic(Op::divide, IntegerOp::divide)},
      {"fmod", arithmetic(Op::fmod, IntegerOp::fmod)},
      {"minimum", arithmetic(Op::minimum, IntegerOp::minimum, Op::logical_and)},
      {"maximum", arithmetic(Op::maximum, IntegerOp::maximum, Op::logical_or)},
      {"floor_divide", floor_divide},
      {"remainder", remainder},
      {"power", power},
      {"less", comparison(Op::less, IntegerOp::less)},
      {"less_equal", comparison(Op::less_equal, IntegerOp::less_equal)},
      {"equal", comparison(Op::equal, IntegerOp::equal)},
      {"not_equal", comparison(Op::not_equal, IntegerOp::not_equal)},
      {"logical_xor", truths_differ},
      {"bitwise_and", bitwise(IntegerOp::bitwise_and, Op::logical_and)},
      {"bitwise_or", bitwise(IntegerOp::bitwise_or, Op::logical_or)},
      {"bitwise_xor", bitwise(IntegerOp::bitwise_xor, Op::not_equal)},
      {"bitwise_not",
       [](In in) {
         return in[0].dtype() == DType::boolean
                    ? apply(Op::logical_not, {in[0]})
                    : apply(IntegerOp::bitwise_xor, in[0], in.builder().integer(-1));
       }},
      {"negative", on_integers_too(Op::negative, negated)},
      {"abs", on_integers_too(
                  Op::abs, [](Value x) { return x.dtype() == DType::uint8 ? x : magnitude(x); })},
      {"floor", on_integers_too(Op::floor, floored)},
      {"round", on_integers_too(Op::round, floored)},
      {"relu",
       on_integers_too(Op::relu,
                       [](Value x) { return apply(IntegerOp::maximum, x, scalar_for(x, 0)); })},
      {"sign", composed(sign)},
      {"ceil", composed(ceiling)},
      {"trunc", composed([](Value x) { return where(less(x, 0), ceiling(x), floored(x)); })},
      {"softplus", composed([](Value x) {
         return apply(Op::relu, {x}) + apply(Op::log1p, {apply(Op::exp, {negated(magnitude(x))})});
       })},
  };
  for (const Op op : {Op::where, Op::logical_and, Op::logical_or, Op::logical_not, Op::exp,
                      Op::expm1, Op::log,         Op::log1p,      Op::sqrt,        Op::rsqrt,
                      Op::sin,   Op::cos,         Op::tanh,       Op::erf,         Op::leaky_relu,
                      Op::gelu,  Op::gelu_tanh,   Op::silu,       Op::sigmoid,     Op::hardswish}) {
    table[info(op).name] = floating(op);
  }
  return table;
}

}  // namespace sateen::detail::graph
