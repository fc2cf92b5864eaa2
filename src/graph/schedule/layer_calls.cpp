#include "graph/schedule/layer_calls.h"

#include <algorithm>

#include "epilogue/node.h"
#include "graph/shapes.h"

namespace sateen::detail::graph {
namespace {

Expr epilogue_of(const Fused& fused, std::span<const TensorView> operands) {
  const std::vector<Expr> parts = chunk(acc, fused.parts);
  std::vector<Expr> values;
  for (const auto& [op, args] : fused.code) {
    std::vector<Expr> inputs;
    for (int i = 0; i < info(op).arity; ++i) inputs.push_back(values[args[i]]);
    values.push_back(op == Op::product   ? parts[args[0]]
                     : op == Op::operand ? load(operands[args[0]])
                     : op == Op::scalar  ? Expr(fused.scalars[args[0]])
                                         : detail::apply(op, inputs));
  }
  return values.back();
}

}  // namespace

bool is_pointwise(const Graph& graph, Id id) {
  const auto* kind = graph[id].as<op::Conv>();
  if (kind == nullptr) return false;
  const auto is_zero = [](const Padding& padding) {
    return padding.before == 0 && padding.after == 0;
  };
  return part(graph.input(id, 1).shape, 2, 4) == Dims{1, 1} && kind->conv.groups == 1 &&
         kind->conv.stride == std::array<std::int64_t, 2>{1, 1} &&
         std::ranges::all_of(kind->conv.padding, is_zero);
}

Step::MakeDraft layer_call(const Node& node, const std::optional<Weight>& weight) {
  const auto* packed = weight ? std::get_if<PackedWeight>(&*weight) : nullptr;
  const bool pointwise =
      node.is<op::Conv>() && weight && (packed == nullptr || packed->shape().size() == 2);
  return [node, weight, pointwise](std::span<const TensorView> views) {
    std::vector<TensorView> in(views.begin(), views.end());
    for (TensorView& view : in) {
      if (!pointwise || view.rank() != 4) continue;
      view.shape = permuted(view.shape, node.natural_order());
      view.strides = permuted(view.strides, node.natural_order());
    }
    const int own = node.own_inputs();
    const Epilogue epilogue =
        node.fused ? epilogue_of(*node.fused, std::span(in).subspan(own)) : acc;
    const TensorView& out = in.back();
    const auto optional = [&](int i) { return i < own ? OptionalView(in[i]) : std::nullopt; };
    if (const auto* norm = node.as<op::Normalize>())
      return draft_norm(in[0], {}, {}, out, norm->norm, epilogue);
    if (const auto* pool = node.as<op::MaxPool>())
      return draft_max_pool2d(in[0], out, pool->window, epilogue);
    if (const auto* attention = node.as<op::Attention>()) {
      return draft_attention(in[0], in[1], in[2], out,
                             {.mask = optional(3),
                              .causal = attention->causal,
                              .key_lengths = optional(4),
                              .scale = attention->scale},
                             epilogue);
    }
    if (node.is<op::Matmul>()) return draft_matmul(in[0], in[1], out, epilogue);
    const Weight w = weight.value_or(in[1]);
    if (node.is<op::Linear>() || pointwise)
      return draft_linear(in[0], w, optional(2), out, epilogue);
    if (const auto* conv = node.as<op::Conv>())
      return draft_conv(in[0], w, optional(2), out, conv->conv, epilogue);
    return draft_conv(in[0], w, optional(2), out, node.as<op::ConvTranspose>()->conv, epilogue);
  };
}

Step::MakeDraft with_tf32(Step::MakeDraft make) {
  return [make = std::move(make)](std::span<const TensorView> views) {
    Draft draft = make(views);
    for (Problem& part : draft.parts) {
      if (auto* product = std::get_if<Product>(&part))
        product->tf32 = product->a.dtype == DType::float32;
    }
    return draft;
  };
}

TensorView view_of(const Place& place, std::byte* buffer, Device device) {
  return {buffer + place.offset * size_of(place.dtype), place.dtype, place.shape, place.strides,
          device};
}

std::vector<TensorView> pretend_views(std::span<const Place> places, Device device) {
  std::vector<TensorView> views;
  for (const Place& place : places) {
    const std::uintptr_t address = (views.size() + 1) * 8 * kMaxElements;
    views.push_back(view_of(place, reinterpret_cast<std::byte*>(address),
                            device));  // NOLINT(performance-no-int-to-ptr)
  }
  return views;
}

}  // namespace sateen::detail::graph
