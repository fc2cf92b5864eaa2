#include "graph/model/description.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "graph/builder.h"
#include "graph/model/operators.h"

namespace sateen::detail::graph {
namespace {

using Json = nlohmann::json;

const Json& member(const Json& object, const char* key, Json::value_t type, bool optional = false) {
  static const Json kEmpty;
  const auto found = object.find(key);
  if (found == object.end() && optional) return kEmpty;
  if (found == object.end() || found->type() != type) {
    reject("the graph lacks \"", key, "\" where it needs one of type ", Json(type).type_name());
  }
  return *found;
}

const Json& list(const Json& object, const char* key, bool optional = false) {
  return member(object, key, Json::value_t::array, optional);
}
std::string text_of(const Json& object, const char* key) {
  return member(object, key, Json::value_t::string).get<std::string>();
}

std::int64_t whole(const Json& value, std::int64_t least, std::int64_t most,
                   std::string_view what) {
  if (!value.is_number_integer() || value.get<double>() < static_cast<double>(least) ||
      value.get<double>() > static_cast<double>(most)) {
    reject(what, " must be a whole number from ", least, " to ", most);
  }
  return value.get<std::int64_t>();
}

int earlier(const Json& value, std::size_t nodes) {
  return static_cast<int>(
      whole(value, 0, static_cast<std::int64_t>(nodes) - 1, "the number of an earlier node"));
}

Description::Item parse_item(const Json& item, std::size_t nodes) {
  if (item.is_boolean()) return std::int64_t{item.get<bool>()};
  if (item.is_number_integer()) return item.get<std::int64_t>();
  if (item.is_number()) return item.get<double>();
  if (item.is_string()) return item.get<std::string>();
  return Description::Reference{
      earlier(member(item, "value", Json::value_t::number_unsigned), nodes)};
}

Description::Node parse_node(const Json& entry, std::size_t nodes) {
  Description::Node node{
      text_of(entry, "op"), entry.contains("name") ? text_of(entry, "name") : "", {}, {}};
  for (const Json& input : list(entry, "inputs", true)) {
    node.inputs.push_back(input.is_null() ? Description::kAbsent : earlier(input, nodes));
  }
  for (const auto& [key, value] : entry.get_ref<const Json::object_t&>()) {
    if (key == "op" || key == "name" || key == "inputs") continue;
    std::vector<Description::Item>& items = node.parameters[key];
    if (!value.is_array()) items.push_back(parse_item(value, nodes));
    for (std::size_t i = 0; value.is_array() && i < value.size(); ++i) {
      items.push_back(parse_item(value[i], nodes));
    }
  }
  if (find_operator(node.op) == nullptr) {
    reject("it uses the operation \"", node.op, "\", which this version of Sateen lacks");
  }
  return node;
}

EngineSize parse_size(const std::string& name, const Json& entry) {
  const auto get = [&](const char* key, std::int64_t least, std::int64_t most) {
    return entry.contains(key)
               ? std::optional(whole(entry[key], least, most, concat(name, "'s ", key)))
               : std::nullopt;
  };
  const std::int64_t least = get("min", 0, kMaxElements).value_or(0);
  const auto most = get("max", least, std::numeric_limits<std::int64_t>::max());
  return {name, least, most,
          get("example", least, std::min(most.value_or(kMaxElements), kMaxElements))};
}

Description::Axis parse_axis(const Json& axis, const std::vector<EngineSize>& sizes) {
  constexpr std::int64_t kMostFactor = 1 << 24;
  if (axis.is_number()) return {.plus = whole(axis, 0, kMaxElements, "an input's size")};
  const bool derived = axis.is_array() && axis.size() == 3;
  const Json& name = derived ? axis[0] : axis;
  const auto found =
      std::ranges::find(sizes, name.is_string() ? name.get<std::string>() : "", &EngineSize::name);
  if (found == sizes.end()) reject("an input has a size that the graph does not declare");
  return {static_cast<int>(found - sizes.begin()),
          derived ? whole(axis[1], 1, kMostFactor, "a size's factor") : 1,
          derived ? whole(axis[2], -kMaxElements, kMaxElements, "a size's offset") : 0};
}

std::vector<Description::Named> parse_named(const Json& entries, std::size_t nodes) {
  std::vector<Description::Named> named;
  for (const Json& entry : entries) {
    named.push_back({text_of(entry, "name"),
                     earlier(member(entry, "value", Json::value_t::number_unsigned), nodes)});
  }
  return named;
}

std::string axis_name(const Description& model, const Description::Axis& axis) {
  if (axis.size == Description::kAbsent) return {};
  return concat(axis.times != 1 ? concat(axis.times, "*") : "", model.sizes[axis.size].name,
                axis.plus > 0 ? "+" : "", axis.plus != 0 ? concat(axis.plus) : "");
}

}  // namespace

DType dtype_named(std::string_view name) {
  const auto* found = std::ranges::find(kElementTypes, name, &ElementType::name);
  if (found == kElementTypes.end()) reject<TypeError>("there is no type \"", name, '"');
  return static_cast<DType>(found - kElementTypes.begin());
}

Description Description::parse(std::string json) {
  if (json.size() > kMaxDescriptionBytes) {
    reject("the graph takes ", json.size(), " bytes, and may take ", kMaxDescriptionBytes);
  }
  const Json root = Json::parse(json, nullptr, false);
  if (!root.is_object()) reject("the graph is not a JSON object");
  Description model;
  model.text = std::move(json);
  for (const auto& item : member(root, "sizes", Json::value_t::object, true).items()) {
    model.sizes.push_back(parse_size(item.key(), item.value()));
  }
  for (const Json& entry : list(root, "inputs")) {
    Input input{text_of(entry, "name"), dtype_named(text_of(entry, "dtype")), {}};
    for (const Json& axis : list(entry, "shape"))
      input.shape.push_back(parse_axis(axis, model.sizes));
    if (input.shape.size() > kMaxRank) reject(input.name, " has more than ", kMaxRank, " axes");
    if (std::ranges::count(model.inputs, input.name, &Input::name) > 0) {
      reject("two inputs are named ", input.name);
    }
    model.inputs.push_back(std::move(input));
  }
  const Json& nodes = list(root, "nodes");
  if (nodes.size() > kMaxNodes)
    reject("the graph has ", nodes.size(), " nodes, and may have ", kMaxNodes);
  for (const Json& entry : nodes) model.nodes.push_back(parse_node(entry, model.nodes.size()));
  model.outputs = parse_named(list(root, "outputs"), nodes.size());
  model.updates = parse_named(list(root, "updates", true), nodes.size());
  const Json& aliases = member(root, "aliases", Json::value_t::object, true);
  for (const auto& item : aliases.items())
    model.aliases[item.key()] = text_of(aliases, item.key().c_str());
  for (const Json& name : list(root, "unused", true)) {
    if (name.is_string()) model.unused.insert(name.get<std::string>());
  }
  if (model.inputs.empty() || model.outputs.empty()) {
    reject("the model has no ", model.inputs.empty() ? "input" : "output");
  }
  return model;
}

std::optional<std::vector<Dims>> Description::example_shapes() const {
  std::vector<Dims> shapes;
  for (const Input& input : inputs) {
    const std::optional<Dims> shape = describe(input).example;
    if (!shape) return std::nullopt;
    shapes.push_back(*shape);
  }
  return shapes;
}

void Description::check_shapes(std::span<const Dims> shapes) const {
  // Each size's value, and the input that gave it.
  std::map<int, std::pair<std::int64_t, std::size_t>> seen;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const auto refuse = [&](const auto&... why) {
      std::string wanted;
      for (const Axis& axis : inputs[i].shape) {
        wanted += wanted.empty() ? "" : ", ";
        wanted += axis.size == kAbsent ? concat(axis.plus) : axis_name(*this, axis);
      }
      reject(inputs[i].name, " has shape ", shapes[i], ", and the model takes [", wanted, "]",
             why...);
    };
    if (shapes[i].size() != std::ssize(inputs[i].shape)) refuse();
    check_shape(shapes[i]);
    for (int place = 0; place < shapes[i].size(); ++place) {
      const Axis& axis = inputs[i].shape[place];
      const std::int64_t rest = shapes[i][place] - axis.plus;
      if (axis.size == kAbsent ? rest != 0 : rest % axis.times != 0) refuse();
      if (axis.size == kAbsent) continue;
      const EngineSize& size = sizes[axis.size];
      const std::int64_t value = rest / axis.times;
      if (value < size.min) refuse(", where ", size.name, " is at least ", size.min);
      if (size.max && value > *size.max) refuse(", where ", size.name, " is at most ", *size.max);
      const auto [first, giver] = seen.try_emplace(axis.size, value, i).first->second;
      if (first != value)
        refuse(", where ", inputs[giver].name, " has made ", size.name, " ", first);
    }
  }
}

EngineInput Description::describe(const Input& input) const {
  EngineInput described{input.name, input.dtype, {}, {}, Dims{}};
  for (const Axis& axis : input.shape) {
    const bool fixed = axis.size == kAbsent;
    described.shape.push_back(fixed ? axis.plus : EngineInput::kVaries);
    described.size_names.push_back(axis_name(*this, axis));
    const std::optional<std::int64_t> example = fixed ? 0 : sizes[axis.size].example;
    if (!example) described.example.reset();
    if (described.example) described.example->push_back(axis.times * *example + axis.plus);
  }
  return described;
}

std::string Description::place_of(int node) const {
  const std::string& name = nodes[node].name;
  return concat(name.empty() ? concat("node ", node) : name, " (", nodes[node].op, ")");
}

}  // namespace sateen::detail::graph
