// Reductions, and what is written out in terms of them.
#include <algorithm>

#include "graph/model/operators.h"

namespace sateen::detail::graph {
namespace {

Value without_axes(Value x, const Dims& axes) {
  Dims shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) shape.push_back(x.size(axis));
  }
  return reshape(x, shape);
}

Value along(Value x, int axis, Combine combine) {
  return reduce(x, with(x.shape(), axis, 1), combine, x.dtype());
}

Operator reduction(Combine combine, bool mean = false) {
  return [=](const Arguments& in) {
    const Value x = in[0];
    const Dims axes = x.rank() > 0 ? in.axes(x) : Dims{};
    Dims shape = x.shape();
    for (const std::int64_t axis : axes) shape[static_cast<int>(axis)] = 1;
    const Value result = reduce(x, shape, combine, in.dtype().value_or(x.dtype()), mean);
    return in.flag("keep") ? result : without_axes(result, axes);
  };
}

/// NaN counts as the extreme.
Operator place_of_extreme(Combine combine) {
  return [=](const Arguments& in) {
    const Value x = in[0];
    const int axis = x.axis(in.integer("axis"));
    if (x.size(axis) == 0) reject("axis ", axis, " of shape ", x.shape(), " is empty");
    const bool last = in.flag("last");
    Value found = equal(x, along(x, axis, combine));
    if (is_floating(x.dtype()))
      found = apply(Op::logical_or, {found, apply(Op::not_equal, {x, x})});
    const Value places = where(found, in.builder().places(x.shape(), axis),
                               in.builder().integer(last ? 0 : x.size(axis) - 1));
    const Value result = along(places, axis, last ? Combine::max : Combine::min);
    return in.flag("keep") ? result : without_axes(result, {axis});
  };
}

/// Each round adds up a few places, which lie that many times further apart than in the last.
Value cumulative_sum(const Arguments& in) {
  constexpr std::int64_t kRadix = 32;
  Builder& builder = in.builder();
  const int axis = in[0].axis(in.integer("axis"));
  const Dims shape = in[0].shape();
  const std::int64_t size = shape[axis];
  Value x = is_floating(in[0].dtype()) ? cast(in[0], DType::float32) : in[0];
  for (std::int64_t step = 1; step < size; step *= kRadix) {
    const Dims table = {size, std::min(kRadix, ceil_div(size, step))};
    const Value places =
        builder.places(table, 0) - builder.places(table, 1) * builder.integer(step);
    const Value terms =
        gather(x, axis, {apply(IntegerOp::maximum, places, builder.integer(0))}, false);
    const Value missing =
        reshape(less(places, 0), joined(table, filled(shape.size() - axis - 1, 1)));
    x = reshape(along(where(missing, builder.number(0, x.dtype()), terms), axis + 1, Combine::sum),
                shape);
  }
  return cast(x, in[0].dtype());
}

Value less_the_largest(Value x, int axis) {
  if (!is_floating(x.dtype())) reject<TypeError>("it needs floats, and has ", x.dtype());
  return apply(Op::subtract, {x, along(x, axis, Combine::max)}, DType::float32);
}

Value log_softmax(const Arguments& in) {
  if (in[0]->elements() == 0) return in[0];
  const int axis = in[0].axis(in.integer("axis", -1));
  const Value shifted = less_the_largest(in[0], axis);
  const Value total = along(apply(Op::exp, {shifted}), axis, Combine::sum);
  return apply(Op::subtract, {shifted, apply(Op::log, {total})}, in[0].dtype());
}

}  // namespace

Value softmax(Value x, int axis) {
  if (x->elements() == 0) return x;
  const Value weights = apply(Op::exp, {less_the_largest(x, axis)});
  return apply(Op::divide, {weights, along(weights, axis, Combine::sum)}, x.dtype());
}

OperatorTable reducing_operators() {
  return {
      {"sum", reduction(Combine::sum)},
      {"mean", reduction(Combine::sum, true)},
      {"product", reduction(Combine::product)},
      {"amax", reduction(Combine::max)},
      {"amin", reduction(Combine::min)},
      {"argmax", place_of_extreme(Combine::max)},
      {"argmin", place_of_extreme(Combine::min)},
      {"cumsum", cumulative_sum},
      {"softmax",
       [](const Arguments& in) { return softmax(in[0], in[0].axis(in.integer("axis", -1))); }},
      {"log_softmax", log_softmax},
  };
}

}  // namespace sateen::detail::graph
