#include <algorithm>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

/// More would keep the results of later blocks alive, as when each reads an encoder's output.
constexpr std::size_t kMostMerged = 4;
/// So that every part starts at a multiple of 16 bytes.
constexpr std::int64_t kFeatureMultiple = 8;

bool can_stack(const Graph& graph, Id first, Id second) {
  const auto* a = graph[first].as<op::Quantized>();
  const auto* b = graph[second].as<op::Quantized>();
  if (a == nullptr || b == nullptr) return a == b && graph.pattern(first) == graph.pattern(second);
  return a->form == b->form && !a->form.has_order;
}

Value stacked(const Values& weights) {
  if (!weights[0]->is<op::Quantized>()) return concatenate(weights, 0);
  Values parts;
  for (int i = 0; i < std::ssize(weights[0]->inputs); ++i) {
    Values pieces;
    for (const Value weight : weights) pieces.push_back(weight.input(i));
    parts.push_back(concatenate(pieces, 0));
  }
  return weights[0].builder->add(weights[0]->operation, weights[0].dtype(),
                                 {parts[0].size(0), weights[0].size(1)}, parts);
}

/// For each linear layer that has any to merge with: the whole group.
std::map<Id, std::vector<Id>> linear_groups(const Rewriter& pass) {
  const Graph& graph = pass.old;
  std::map<Id, std::vector<Id>> groups;
  for (Id x = 0; x < graph.size(); ++x) {
    std::vector<Id> group;
    const auto close = [&] {
      for (std::size_t i = 0; group.size() > 1 && i < group.size(); ++i) groups[group[i]] = group;
      group.clear();
    };
    for (const Id user : pass.users[x]) {
      if (user == Graph::kOutside || graph[user].constant || !graph[user].is<op::Linear>())
        continue;
      const std::vector<Id>& inputs = graph[user].inputs;
      const auto pattern = graph.pattern(inputs[1]);
      const auto is_constant = [&](Id id) { return graph[id].constant; };
      if (inputs[0] != x || !std::all_of(inputs.begin() + 1, inputs.end(), is_constant) ||
          graph[user].shape.back() %
                  std::max<std::int64_t>(kFeatureMultiple, pattern ? pattern->v : 1) !=
              0) {
        continue;
      }
      if (!group.empty() &&
          (group.size() == kMostMerged || !can_stack(graph, graph[group[0]].inputs[1], inputs[1])))
        close();
      group.push_back(user);
    }
    close();
  }
  return groups;
}

Value merged_linear(Rewriter& pass, const std::vector<Id>& group) {
  const Graph& graph = pass.old;
  std::optional<DType> bias_type;
  for (const Id id : group) {
    if (graph[id].inputs.size() < 3) continue;
    const DType own = graph.input(id, 2).dtype;
    bias_type = bias_type.value_or(own) == own ? own : DType::float32;
  }
  Values weights;
  Values biases;
  for (const Id id : group) {
    const std::vector<Id>& inputs = graph[id].inputs;
    weights.push_back(pass(inputs[1]));
    const Value bias = inputs.size() > 2 ? pass(inputs[2]) : pass.builder.number(0);
    if (bias_type) biases.push_back(expand(cast(bias, *bias_type), {graph[id].shape.back()}));
  }
  Values inputs = {pass(graph[group[0]].inputs[0]), stacked(weights)};
  if (bias_type) inputs.push_back(concatenate(biases, 0));
  const Value merged = layer(op::Linear{}, inputs);
  for (const Id id : group) pass.builder.absorb(merged, graph[id]);
  return merged;
}

}  // namespace

Graph merge_linears(const Graph& graph) {
  Rewriter pass(graph);
  const auto groups = linear_groups(pass);
  return pass.run([&](Id id) -> std::optional<Value> {
    const auto found = groups.find(id);
    if (found == groups.end()) return std::nullopt;
    std::int64_t start = 0;
    for (const Id other : found->second) start += other < id ? graph[other].shape.back() : 0;
    return slice(merged_linear(pass, found->second), graph[id].rank() - 1, start,
                 graph[id].shape.back());
  });
}

Graph nest_concatenations(const Graph& graph) {
  Rewriter pass(graph);
  std::map<std::pair<int, std::vector<Id>>, Id> earlier;
  return pass.run([&](Id id) -> std::optional<Value> {
    const auto* join = graph[id].as<op::Concat>();
    if (join == nullptr) return std::nullopt;
    const std::vector<Id>& pieces = graph[id].inputs;
    earlier[{join->axis, pieces}] = id;
    const auto prefix = earlier.find({join->axis, {pieces.begin(), pieces.end() - 1}});
    if (prefix == earlier.end()) return std::nullopt;
    return concatenate({pass(prefix->second), pass(pieces.back())}, join->axis);
  });
}

}  // namespace sateen::detail::graph
