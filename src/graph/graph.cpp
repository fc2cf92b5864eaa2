#include "graph/graph.h"

#include <algorithm>
#include <unordered_map>

#include "graph/shapes.h"

namespace sateen::detail::graph {

bool Node::is_discontinuous() const {
  return is(Op::less) || is(Op::less_equal) || is(Op::equal) || is(Op::not_equal) ||
         is(Op::floor) || is(Op::round) || is(Op::fmod) ||
         (is_elementwise() && !is_floating(dtype));
}

std::optional<double> Node::scalar() const {
  if (!is<op::Literal>() || elements() != 1) return std::nullopt;
  return as<op::Literal>()->array.number(0);
}

std::string_view Node::name() const {
  static constexpr std::array<std::string_view, std::variant_size_v<Operation>> kNames = {
      "input",  "state",          "weight",    "literal", "range",    "reshape",
      "expand", "permute",        "slice",     "cast",    "",         "",
      "concat", "gather",         "scatter",   "",        "linear",   "matmul",
      "conv",   "conv_transpose", "attention", "",        "max_pool", "quantized"};
  if (const auto* floating = as<op::Floating>()) return info(floating->op).name;
  if (const auto* integral = as<op::Integral>()) return info(integral->op).name;
  if (const auto* norm = as<op::Normalize>()) return norm->norm.centred ? "layer_norm" : "rms_norm";
  if (const auto* reduce = as<op::Reduce>()) {
    constexpr std::array kCombinations = {"", "sum", "amax", "amin", "product"};
    return reduce->scale != 1 ? "mean" : kCombinations[static_cast<int>(reduce->combine)];
  }
  return kNames[operation.index()];
}

Dims Node::natural_order() const {
  if (works_on_images()) return moving(rank(), 1, 3);
  // Token-major, so that the heads merge into features.
  if (is<op::Attention>()) return moving(rank(), rank() - 3, rank() - 2);
  return moving(rank(), 0, 0);
}

std::vector<std::vector<Id>> Graph::users() const {
  std::vector<std::vector<Id>> users(nodes.size());
  const auto add = [&users](Id value, Id user) {
    if (users[value].empty() || users[value].back() != user) users[value].push_back(user);
  };
  for (Id id = 0; id < size(); ++id) {
    for (const Id input : nodes[id].inputs) add(input, id);
  }
  for (const Id output : outputs) add(output, kOutside);
  for (const Update& update : updates) add(update.value, kOutside);
  return users;
}

std::optional<Pattern> Graph::pattern(Id weight) const {
  const auto own = [this](Id id) {
    const auto* leaf = nodes[id].as<op::Weight>();
    if (leaf == nullptr || !leaf->stored->pruning()) return std::optional<Pattern>();
    return std::optional(leaf->stored->pruning()->pattern);
  };
  const Node& node = nodes[weight];
  if (node.is<op::Reshape>() && node.shape == joined(input(weight).shape, {1, 1}))
    return own(node.inputs[0]);
  if (!node.is<op::Concat>() || node.as<op::Concat>()->axis != 0) return own(weight);
  const std::optional<Pattern> first = own(node.inputs[0]);
  const auto stacks = [&](Id id) { return own(id) == first && nodes[id].shape[0] % first->v == 0; };
  return first && std::ranges::all_of(node.inputs, stacks) ? first : std::nullopt;
}

Graph Graph::extract(std::vector<Id> roots, std::vector<Update> root_updates) const {
  Graph kept{{}, std::move(roots), std::move(root_updates)};
  std::unordered_map<Id, Id> places;
  std::vector<Id> needed;
  const auto need = [&](Id id) {
    if (places.emplace(id, 0).second) needed.push_back(id);
  };
  std::ranges::for_each(kept.outputs, need);
  for (const Update& update : kept.updates) {
    need(update.state);
    need(update.value);
  }
  for (std::size_t i = 0; i < needed.size(); ++i)
    std::ranges::for_each(nodes[needed[i]].inputs, need);
  std::ranges::sort(needed, {}, [this](Id id) { return std::pair(!nodes[id].constant, id); });

  kept.nodes.reserve(needed.size());
  for (const Id id : needed) {
    places[id] = kept.size();
    for (Id& input : kept.nodes.emplace_back(nodes[id]).inputs) input = places[input];
  }
  for (Id& output : kept.outputs) output = places[output];
  for (Update& update : kept.updates) update = {places[update.state], places[update.value]};
  return kept;
}

}  // namespace sateen::detail::graph
