// Products, attention and norms.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "graph/model/operators.h"
#include "quant/codes.h"
#include "sateen/matmul.h"

namespace sateen::detail::graph {
namespace {

Value biased_product(Value x, Value weight, std::optional<Value> bias) {
  if (bias && weight.rank() == 2 && bias->shape() == Dims{weight.size(0)}) {
    return layer(op::Linear{}, {x, weight, *bias});
  }
  const Value product = layer(op::Linear{}, {x, weight});
  return bias ? product + *bias : product;
}

Value linear_layer(const Arguments& in) { return biased_product(in[0], in[1], in.optional(2)); }

QuantizedForm quantized_form(const Arguments& in, const Dims& shape) {
  Quantization quantization{parse_format(in.text("format")), {}, in.flag("activations")};
  if (in.has("group_size")) quantization.group_size = in.integer("group_size");
  if (in.has("activation_scale"))
    quantization.activation_scale = std::clamp<double>(in.number("activation_scale"), -1, FLT_MAX);
  QuantizedForm form = form_for(shape, quantization);
  form.has_zero_points = in.optional(3).has_value();
  form.has_order = in.optional(4).has_value();
  return form;
}

/// Its inputs are x, the codes, the scales, and optionally the zero points, the order and a bias.
Value quantized_linear(const Arguments& in) {
  if (in[0].rank() == 0 || in[1].rank() != 2) reject("x needs an axis, and the codes two");
  const Dims shape = {in[1].size(0), in[0].shape().back()};
  QuantizedForm form = quantized_form(in, shape);
  const Dims bytes = {form.rows, form.row_bytes()};
  if (in[1].dtype() != DType::uint8 || in[1].shape() != bytes) {
    reject("the codes are ", in[1].dtype(), " of shape ", in[1].shape(), ", and x of shape ",
           in[0].shape(), " needs uint8 of shape ", bytes);
  }
  const auto table = [&](std::string_view name, Value given) {
    const Dims whole = {form.rows, form.groups()};
    if (!broadcasts_to(given.shape(), whole))
      reject("the ", name, " have shape ", given.shape(), ", which does not broadcast to ", whole);
    return expand(cast(given, DType::float32), whole);
  };
  Values parts = {in[1], table("scales", in[2])};
  if (form.has_zero_points) parts.push_back(table("zero points", in[3]));
  if (form.has_order) parts.push_back(cast(in[4], DType::int32));
  if (!std::ranges::all_of(parts, [](Value part) { return part->constant; }))
    reject("a quantised weight must be constant");
  form.two_of_four = in.flag("two_of_four");
  form.rows = 0;
  const Value weight = in.builder().add(op::Quantized{form}, in[0].dtype(), shape, parts);
  return biased_product(in[0], weight, in.optional(5));
}

Value multiplied(Value a, Value b) {
  const Dims shape = matmul_shape(a.shape(), b.shape());
  if (a.rank() == 1) a = reshape(a, {1, a.size(0)});
  if (b.rank() == 1) b = reshape(b, {b.size(0), 1});
  if (is_integer(a.dtype())) {
    const Dims right = b.shape();
    const Value terms = reshape(a, joined(a.shape(), {1})) *
                        reshape(b, joined(joined(part(right, 0, b.rank() - 2), {1}),
                                          part(right, b.rank() - 2, b.rank())));
    return reshape(reduce(terms, with(terms.shape(), terms.rank() - 2, 1), Combine::sum, a.dtype()),
                   shape);
  }
  if (b->constant && b.rank() == 2)
    return reshape(layer(op::Linear{}, {a, permute(b, {1, 0})}), shape);
  return reshape(layer(op::Matmul{}, {a, b}), shape);
}

/// For heads that are too large for the library's kernels.
Value written_out_attention(Value q, Value k, Value v, std::optional<Value> mask, double scale) {
  const int heads = q.rank() - 3;
  const auto repeated = [&](Value x) {
    const int axis = x.axis(-3);
    if (x.size(axis) == q.size(heads) || x.size(axis) == 1) return x;
    if (x.size(axis) == 0 || q.size(heads) % x.size(axis) != 0)
      reject("the key heads do not divide the heads");
    const Value places = x.builder->places({q.size(heads)}, 0);
    return gather(x, axis, {places / x.builder->integer(q.size(heads) / x.size(axis))}, false);
  };
  const Value none = q.builder->number(-INFINITY);
  Value scores = multiplied(q, move_axis(repeated(k), k.rank() - 1, k.rank() - 2));
  scores = cast(scores, DType::float32) * scale;
  if (mask) scores = mask->dtype() == DType::boolean ? where(*mask, scores, none) : scores + *mask;
  const int keys = scores.rank() - 1;
  const Value largest = reduce(scores, with(scores.shape(), keys, 1), Combine::max, DType::float32);
  const Value weights = where(equal(largest, none), q.builder->number(0), softmax(scores, keys));
  return multiplied(cast(weights, v.dtype()), repeated(v));
}

Value attention_layer(const Arguments& in) {
  const auto with_heads = [](Value x) {
    return reshape(x, of_rank(x.shape(), std::max(x.rank(), 3)));
  };
  const Value q = with_heads(in[0]);
  Value k = with_heads(in[1]);
  Value v = with_heads(in[2]);
  std::optional<Value> mask = in.optional(3);
  const Dims table = {q.size(q.axis(-2)), k.size(k.axis(-2))};
  const double scale = in.number("scale", 1 / std::sqrt(q.shape().back()));
  const bool large = std::max(q.shape().back(), v.shape().back()) > kMaxHeadSize;

  // The library aligns the last query with the last key, so it needs as many of each.
  bool causal = in.flag("causal");
  if (causal && (large || table[0] > table[1] || (mask && table[0] < table[1]))) {
    const Value later = less(in.builder().places(table, 0), in.builder().places(table, 1));
    const Value open = mask.value_or(in.builder().number(1, DType::boolean));
    mask = where(later,
                 in.builder().number(open.dtype() == DType::boolean ? 0 : -INFINITY, open.dtype()),
                 open);
    causal = false;
  } else if (causal && v.size(v.axis(-2)) == table[1]) {
    k = slice(k, k.axis(-2), 0, table[0]);
    v = slice(v, v.axis(-2), 0, table[0]);
  }
  Values inputs = {q, k, v};
  if (mask) inputs.push_back(*mask);
  const Value result = large ? written_out_attention(q, k, v, mask, scale)
                             : layer(op::Attention{causal, scale}, inputs);
  const bool had_heads = std::max({in[0].rank(), in[1].rank(), in[2].rank()}) > 2;
  return had_heads ? result : reshape(result, part(result.shape(), 1, 3));
}

/// Each of a norm's weight and bias that is given, as `fit` shapes it.
Value affine(Value y, const Arguments& in, auto fit) {
  if (const auto weight = in.optional(1)) y = y * fit(*weight);
  if (const auto bias = in.optional(2)) y = y + fit(*bias);
  return y;
}

Operator norm_layer(bool centred) {
  return [centred](const Arguments& in) {
    const Dims shape = in[0].shape();
    const int axis = in[0].axis(in.integer("axis", -1));
    const Dims rows = joined(part(shape, 0, axis), {part(shape, axis, shape.size()).product()});
    const Value y = layer(op::Normalize{{centred, in.number("eps")}}, {reshape(in[0], rows)});
    return affine(reshape(y, shape), in, [&](Value x) { return expand(x, shape); });
  };
}

Value by_channel(Value vector, Value x) {
  return cast(reshape(vector, with(filled(x.rank(), 1), 1, x.size(x.axis(1)))), DType::float32);
}

Value group_norm(const Arguments& in) {
  const Value x = in[0];
  const std::int64_t channels = x.size(x.axis(1));
  const std::int64_t groups = in.integer("groups", channels);
  if (x->elements() == 0) return x;
  if (groups < 1 || channels % groups != 0)
    reject(groups, " groups do not divide ", channels, " channels");
  const Dims each = {x.size(0), groups, 1, 1};
  const Value grouped =
      reshape(x, {x.size(0), groups, channels / groups, x->elements() / x.size(0) / channels});
  const Value mean = reduce(grouped, each, Combine::sum, DType::float32, true);
  const Value centred = apply(Op::subtract, {grouped, mean}, DType::float32);
  const Value variance = reduce(centred * centred, each, Combine::sum, DType::float32, true);
  const auto spread = [&](Value statistic) {
    return reshape(expand(statistic, with(each, 2, channels / groups)),
                   joined(part(x.shape(), 0, 2), filled(x.rank() - 2, 1)));
  };
  const Value y = apply(Op::subtract, {x, spread(mean)}, DType::float32) *
                  spread(apply(Op::rsqrt, {variance + in.number("eps")}));
  return cast(affine(y, in, [&](Value vector) { return by_channel(vector, x); }), x.dtype());
}

Value batch_norm(const Arguments& in) {
  const Value x = in[0];
  Value scale = apply(Op::rsqrt, {by_channel(in[4], x) + in.number("eps")});
  if (const auto weight = in.optional(1)) scale = scale * by_channel(*weight, x);
  const Value bias = in.optional(2) ? by_channel(in[2], x) : in.builder().number(0);
  return x * scale + (bias - by_channel(in[3], x) * scale);
}

}  // namespace

OperatorTable layer_operators() {
  return {
      {"linear", linear_layer},
      {"quantized_linear", quantized_linear},
      {"matmul", [](const Arguments& in) { return multiplied(in[0], in[1]); }},
      {"attention", attention_layer},
      {"layer_norm", norm_layer(true)},
      {"rms_norm", norm_layer(false)},
      {"group_norm", group_norm},
      {"batch_norm", batch_norm},
  };
}

}  // namespace sateen::detail::graph
