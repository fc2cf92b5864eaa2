#include "graph/model/specialize.h"

#include <algorithm>

#include "graph/model/operators.h"

namespace sateen::detail::graph {
namespace {

Value weight_or_state(Builder& builder, const Weights& weights, const std::string& name,
                      bool state) {
  const auto found = weights.find(name);
  if (found == weights.end()) reject("there is no weight \"", name, '"');
  const auto& stored = found->second;
  const auto& borrowed = stored->borrowed();
  state = state || (borrowed && borrowed->live && stored->shape().product() > 0);
  const Value value = builder.add(state ? Operation(op::State{stored}) : op::Weight{stored},
                                  stored->dtype(), stored->shape());
  if (const auto& pruning = stored->pruning()) {
    return pruning->shape == Pruning::Shape::transposed
               ? permute(value, {1, 0})
               : reshape(value, pruning->shape_in_model(value.shape()));
  }
  return borrowed ? permute(value, borrowed->axes) : value;
}

Value model_input(Builder& builder, const Description& model, const std::string& name,
                  const Signature& signature) {
  const auto found = std::ranges::find(model.inputs, name, &Description::Input::name);
  if (found == model.inputs.end()) reject("there is no such input");
  const auto index = static_cast<int>(found - model.inputs.begin());
  const auto& [shape, channels_last] = signature[index];
  if (shape.product() == 0) return builder.literal(Array::empty(found->dtype, shape));
  if (!channels_last) return builder.add(op::Input{index}, found->dtype, shape);
  return permute(builder.add(op::Input{index}, found->dtype, permuted(shape, kChannelsLast)),
                 inverse(kChannelsLast));
}

}  // namespace

const Operator* find_operator(std::string_view name) {
  static const OperatorTable table = [] {
    OperatorTable all = {{"input", {}}, {"weight", {}}, {"state", {}}};
    for (const auto make : {elementwise_operators, layout_operators, reducing_operators,
                            layer_operators, window_operators}) {
      all.merge(make());
    }
    return all;
  }();
  const auto found = table.find(name);
  return found != table.end() ? &found->second : nullptr;
}

Graph specialize(const Description& model, const Weights& weights, const Signature& signature) {
  std::vector<Dims> shapes;
  for (const InputForm& input : signature) shapes.push_back(input.shape);
  model.check_shapes(shapes);
  Builder builder;
  Values values;
  for (const Description::Node& node : model.nodes) {
    builder.origin = static_cast<int>(values.size());
    try {
      const Operator& make = *find_operator(node.op);
      values.push_back(make ? make(Arguments(builder, node, values))
                       : node.op == "input"
                           ? model_input(builder, model, node.name, signature)
                           : weight_or_state(builder, weights, node.name, node.op == "state"));
    } catch (const DamagedFile&) {
      throw;
    } catch (const std::invalid_argument& fault) {
      reject("at ", model.place_of(builder.origin), ", ", fault.what());
    }
  }

  std::vector<Id> outputs;
  std::vector<Graph::Update> updates;
  std::set<std::string_view> updated;
  for (const auto& output : model.outputs) outputs.push_back(values[output.value].id);
  for (const auto& [name, number] : model.updates) {
    Value state = weight_or_state(builder, weights, name, true);
    Value value = values[number];
    if (value.shape() != state.shape() || value.dtype() != state.dtype() ||
        !updated.insert(name).second) {
      reject("the state \"", name, "\" is ", state.dtype(), " of shape ", state.shape(),
             ", and needs one such update, not ", value.dtype(), " of shape ", value.shape(),
             "; cast and expand the value before it is stored");
    }
    if (const auto* order = state->as<op::Permute>()) {
      value = permute(value, inverse(order->axes));
      state = state.input();
    }
    if (value.id != state.id) updates.push_back({state.id, value.id});
  }
  return builder.graph().extract(std::move(outputs), std::move(updates));
}

}  // namespace sateen::detail::graph
