#include "graph/schedule/feature_major.h"

#include "core/support.h"
#include "graph/schedule/layer_calls.h"
#include "graph/schedule/weight_form.h"
#include "graph/shapes.h"
#include "ops/prepared.h"
#include "sateen/linear.h"

namespace sateen::detail::graph {
namespace {

/// The kernels read 64 tokens of a feature as one 128-byte line.
constexpr std::int64_t kGatheredTokens = 64;

/// Attention's features are those of all its heads.
Dims strides_by_feature(const Node& node) {
  const Dims order = node.natural_order();
  const Dims shape = permuted(node.shape, order);
  const Dims tokens = part(shape, 0, node.rank() - (node.is<op::Attention>() ? 2 : 1));
  Dims features = row_major(part(shape, tokens.size(), shape.size()));
  for (int axis = 0; axis < features.size(); ++axis)
    features[axis] *= round_up(tokens.product(), kGatheredTokens);
  return permuted(joined(row_major(tokens), features), inverse(order));
}

Place plain_place(DType dtype, const Dims& shape) { return {0, 0, dtype, shape, row_major(shape)}; }

/// Of a pruned linear layer, without its epilogue.
double reading_time(const Graph& graph, Id layer, const Place& x, Device device) {
  const Node& weight = graph.input(layer, 1);
  const Node plain{op::Linear{}, x.dtype, linear_shape(x.shape, weight.shape), {0, 0}};
  const std::array places = {x, plain_place(x.dtype, weight.shape),
                             plain_place(x.dtype, plain.shape)};
  const auto call = [&](const std::optional<Weight>& form) { return layer_call(plain, form); };
  return fastest_form(call, *graph.pattern(graph[layer].inputs[1]), places, device).microseconds;
}

/// Products and attention write either way at about the same cost.
double writing_time(const Node& node, const Dims& strides, Device device) {
  if (!node.is<op::Normalize>()) return 0;
  std::array<Place, 2> places;
  places.fill(plain_place(node.dtype, node.shape));
  places[1].strides = strides;
  const Node plain{node.operation, node.dtype, node.shape, {0}};
  return explain(layer_call(plain, {})(pretend_views(places, device)), {}).microseconds;
}

}  // namespace

bool gathers_features(const Graph& graph, Id layer, Device device) {
  if (device == Device::cpu() || layer == Graph::kOutside || !graph[layer].is<op::Linear>())
    return false;
  const std::optional<Pattern> pattern = graph.pattern(graph[layer].inputs[1]);
  return pattern && pattern->gathers();
}

std::optional<Dims> feature_major_strides(const Graph& graph,
                                          const std::vector<std::vector<Id>>& users, Id layer,
                                          Device device) {
  const Node& node = graph[layer];
  if (!node.is<op::Linear, op::Normalize, op::Attention>() || node.elements() == 0) return {};
  // Attention loses what its reader gains unless each batch entry starts on 16 bytes.
  if (node.is<op::Attention>() && node.shape[node.rank() - 2] % 8 != 0) return {};
  const Dims strides = strides_by_feature(node);

  Id id = layer;
  std::optional<Place> place = Place{0, 0, node.dtype, node.shape, strides};
  while (place && users[id].size() == 1 && users[id][0] != Graph::kOutside &&
         graph[users[id][0]].is<op::Reshape, op::Permute>()) {
    id = users[id][0];
    place = viewed_place(graph[id], *place);
  }
  const int last = graph[id].rank() - 1;
  const auto gathers = [&](Id user) { return gathers_features(graph, user, device); };
  if (!place || last < 0 || !std::ranges::all_of(users[id], gathers) ||
      !is_row_major(part(place->shape, 0, last), part(place->strides, 0, last))) {
    return {};
  }

  double gain =
      writing_time(node, row_major(node.shape), device) - writing_time(node, strides, device);
  for (const Id user : users[id]) {
    // Any other adds it as a residual, which suits its feature-major sums.
    if (graph[user].inputs[0] != id) continue;
    gain += reading_time(graph, user, plain_place(place->dtype, place->shape), device) -
            reading_time(graph, user, *place, device);
  }
  return gain > 0 ? std::optional(strides) : std::nullopt;
}

}  // namespace sateen::detail::graph
