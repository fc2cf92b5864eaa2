// The builder's element-wise work, reductions and layers.
#include <algorithm>
#include <cmath>

#include "graph/builder.h"
#include "sateen/linear.h"
#include "sateen/matmul.h"

namespace sateen::detail::graph {
namespace {

/// Works on the inputs without their repeats, and repeats the result.
Value elementwise(Operation operation, DType dtype, Values inputs) {
  Dims whole;
  Dims own;
  for (const Value input : inputs) whole = broadcast(whole, input.shape());
  for (Value& input : inputs) {
    input = unexpanded(input);
    input = reshape(input, of_rank(input.shape(), whole.size()));
    own = broadcast(own, input.shape());
  }
  return expand(inputs[0].builder->add(std::move(operation), dtype, own, inputs), whole);
}

bool gives_truth(Op op) {
  return op == Op::less || op == Op::less_equal || op == Op::equal || op == Op::not_equal ||
         op == Op::logical_and || op == Op::logical_or || op == Op::logical_not;
}

/// Whether the operation leaves its other input as it is.
bool is_neutral(Op op, Value x, bool second) {
  const std::optional<double> value = unexpanded(x)->scalar();
  if (op == Op::add || (op == Op::subtract && second)) return value == 0;
  return (op == Op::multiply || op == Op::logical_and || (op == Op::divide && second)) &&
         value == 1;
}

Value either(Op floating, IntegerOp integral, Value a, Value b) {
  const bool whole = is_integer(a.dtype()) && !is_floating(b.dtype());
  return whole ? apply(integral, a, b) : apply(floating, {a, b});
}

/// What combining nothing gives.
Value identity(Builder& builder, Combine combine, DType dtype) {
  if (combine == Combine::sum || combine == Combine::product)
    return builder.number(combine == Combine::product ? 1 : 0, dtype);
  if (is_floating(dtype))
    return builder.number(combine == Combine::max ? -INFINITY : INFINITY, dtype);
  const bool has_sign = element_type(dtype).kind == ElementType::Kind::integer;
  const std::int64_t largest = has_sign ? INT64_MAX >> (64 - 8 * size_of(dtype)) : 255;
  return builder.integer(combine == Combine::min ? largest : has_sign ? -largest - 1 : 0, dtype);
}

void check_layer_types(const Values& inputs, std::size_t alike) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const DType dtype = inputs[i].dtype();
    if (i < alike ? dtype != inputs[0].dtype() || !is_floating(dtype) : is_integer(dtype)) {
      reject<TypeError>("it needs inputs of one floating-point type, and has ", inputs[0].dtype(),
                        " and ", dtype);
    }
  }
}

struct LayerShape {
  const Values& in;

  Dims operator()(const op::Linear& /*linear*/) const {
    return linear_shape(in[0].shape(), in[1].shape());
  }
  Dims operator()(const op::Matmul& /*matmul*/) const {
    return matmul_shape(in[0].shape(), in[1].shape());
  }
  Dims operator()(const op::Conv& x) const {
    return conv2d_shape(in[0].shape(), in[1].shape(), x.conv);
  }
  Dims operator()(const op::ConvTranspose& x) const {
    return conv_transpose2d_shape(in[0].shape(), in[1].shape(), x.conv);
  }
  Dims operator()(const op::Attention& /*attention*/) const {
    return attention_shape(in[0].shape(), in[1].shape(), in[2].shape());
  }
  Dims operator()(const op::MaxPool& x) const { return max_pool2d_shape(in[0].shape(), x.window); }
  Dims operator()(const auto& /*norm*/) const { return in[0].shape(); }
};

}  // namespace

Value cast(Value x, DType dtype) {
  // Widening loses nothing.
  if (x->is<op::Cast>() && x.dtype() == DType::float32 && is_floating(x.input().dtype())) {
    x = x.input();
  }
  return x.dtype() == dtype ? x : elementwise(op::Cast{}, dtype, {x});
}

Value apply(Op op, Values inputs, std::optional<DType> wanted) {
  const DType dtype =
      gives_truth(op) ? DType::boolean : wanted.value_or(inputs[op == Op::where ? 1 : 0].dtype());
  if (!is_floating(dtype) && !gives_truth(op) && op != Op::where) {
    reject<TypeError>(info(op).name, " cannot give ", dtype);
  }
  const bool tests_truth = op == Op::logical_and || op == Op::logical_or || op == Op::logical_not;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (tests_truth || (op == Op::where && i == 0)) {
      inputs[i] = cast(inputs[i], DType::boolean);
    } else if (op == Op::where && !is_floating(dtype)) {
      inputs[i] = cast(inputs[i], dtype);
    } else if (is_integer(inputs[i].dtype())) {
      inputs[i] = cast(inputs[i], DType::float32);
    }
  }
  for (int i = 0; inputs.size() == 2 && i < 2; ++i) {
    if (is_neutral(op, inputs[i], i == 1) && inputs[1 - i].dtype() == dtype) {
      return expand(inputs[1 - i], broadcast(inputs[0].shape(), inputs[1].shape()));
    }
  }
  if (op == Op::power && inputs[1]->scalar() && inputs[1].rank() <= inputs[0].rank()) {
    const Value x = inputs[0];
    const double exponent = *inputs[1]->scalar();
    if (exponent == 2) return apply(Op::multiply, {x, x}, dtype);
    if (std::abs(exponent) == 0.5) return apply(exponent > 0 ? Op::sqrt : Op::rsqrt, {x}, dtype);
  }
  return elementwise(op::Floating{op}, dtype, std::move(inputs));
}

Value apply(IntegerOp op, Value a, Value b, std::optional<DType> wanted) {
  const DType dtype = info(op).compares ? DType::boolean : wanted.value_or(a.dtype());
  Values inputs = {a, b};
  for (Value& input : inputs) {
    if (is_floating(input.dtype()) || !(is_integer(dtype) || info(op).compares)) {
      reject<TypeError>(info(op).name, " cannot give ", dtype, " from ", input.dtype());
    }
    if (input.dtype() == DType::boolean) input = cast(input, DType::int64);
  }
  return elementwise(op::Integral{op}, dtype, std::move(inputs));
}

Value reduce(Value x, const Dims& shape, Combine combine, DType dtype, bool mean) {
  Builder& builder = *x.builder;
  const bool extreme = combine == Combine::max || combine == Combine::min;
  if (!is_floating(dtype) || !is_floating(x.dtype())) x = cast(x, dtype);
  if ((dtype == DType::boolean && !extreme) || (mean && !is_floating(dtype))) {
    reject<TypeError>("this reduction cannot give ", dtype);
  }
  if (shape == x.shape()) return cast(x, dtype);
  if (x->elements() == 0) {
    return expand(mean ? builder.number(NAN, dtype) : identity(builder, combine, dtype), shape);
  }
  const std::int64_t terms = x->elements() / shape.product();
  return builder.add(op::Reduce{combine, mean ? 1 / static_cast<float>(terms) : 1}, dtype, shape,
                     {x});
}

Value layer(Operation operation, const Values& inputs) {
  const bool attends = std::holds_alternative<op::Attention>(operation);
  check_layer_types(inputs, attends ? 3 : 2);
  const Dims shape = std::visit(LayerShape{inputs}, operation);
  if (!attends && inputs.size() == 3) {
    const std::int64_t features =
        std::holds_alternative<op::Linear>(operation) ? shape.back() : shape[1];
    if (inputs[2].shape() != Dims{features} || !is_floating(inputs[2].dtype())) {
      reject("the bias is ", inputs[2].dtype(), " of shape ", inputs[2].shape(), ", for ", features,
             " features");
    }
  }
  return inputs[0].builder->add(std::move(operation), inputs[0].dtype(), shape, inputs);
}

Value scalar_for(Value like, double value) {
  return is_integer(like.dtype()) ? like.builder->integer(static_cast<std::int64_t>(value))
                                  : like.builder->number(value);
}

Value operator+(Value a, Value b) { return either(Op::add, IntegerOp::add, a, b); }
Value operator-(Value a, Value b) { return either(Op::subtract, IntegerOp::subtract, a, b); }
Value operator*(Value a, Value b) { return either(Op::multiply, IntegerOp::multiply, a, b); }
Value operator/(Value a, Value b) { return either(Op::divide, IntegerOp::divide, a, b); }
Value operator+(Value a, double b) { return a + scalar_for(a, b); }
Value operator*(Value a, double b) { return a * scalar_for(a, b); }
Value less(Value a, Value b) { return either(Op::less, IntegerOp::less, a, b); }
Value less(Value a, double b) { return less(a, scalar_for(a, b)); }
Value equal(Value a, Value b) { return either(Op::equal, IntegerOp::equal, a, b); }
Value where(Value condition, Value a, Value b) { return apply(Op::where, {condition, a, b}); }

}  // namespace sateen::detail::graph
