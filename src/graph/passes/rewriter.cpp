#include "graph/passes/rewriter.h"

#include <cmath>

#include "graph/passes/passes.h"

namespace sateen::detail::graph {

Graph Rewriter::run(const Rule& rule) {
  for (Id id = 0; id < old.size(); ++id) {
    builder.origin = old[id].origin;
    const std::optional<Value> replacement = old[id].constant ? std::nullopt : rule(id);
    mapped_.push_back(replacement ? replacement->id : builder.add(copy(id)).id);
  }
  std::vector<Id> outputs = old.outputs;
  std::vector<Graph::Update> updates = old.updates;
  for (Id& output : outputs) output = mapped_[output];
  for (Graph::Update& update : updates) update = {mapped_[update.state], mapped_[update.value]};
  return builder.graph().extract(std::move(outputs), std::move(updates));
}

Node Rewriter::copy(Id id) const {
  Node node = old[id];
  for (Id& input : node.inputs) input = mapped_[input];
  return node;
}

Id Rewriter::unwidened(Id id) const {
  const bool widens = old[id].is<op::Cast>() && old[id].dtype == DType::float32;
  return widens && is_floating(old.input(id).dtype) ? old[id].inputs[0] : id;
}

std::optional<std::pair<Id, double>> Rewriter::with_scalar(Id id, Op op) const {
  const bool commutes = op == Op::add || op == Op::multiply;
  for (int side = 1; old[id].is(op) && side >= (commutes ? 0 : 1); --side) {
    if (const auto value = old.input(id, side).scalar())
      return {{old[id].inputs[1 - side], *value}};
  }
  return std::nullopt;
}

std::optional<std::pair<Id, double>> Rewriter::scaling(Id id) const {
  auto found = with_scalar(id, Op::divide);
  if (found) found->second = 1 / found->second;
  if (!found) found = with_scalar(id, Op::multiply);
  return found && std::isnormal(static_cast<float>(found->second)) ? found : std::nullopt;
}

Graph optimize(Graph graph, bool without_winograd) {
  for (const auto pass :
       {recognize_activations, recognize_norms, recognize_attention, simplify_attention,
        simplify_masks, fold_affine, merge_linears, nest_concatenations}) {
    graph = pass(graph);
  }
  return fuse_epilogues(keep_convolutions_exact(graph, without_winograd));
}

}  // namespace sateen::detail::graph
