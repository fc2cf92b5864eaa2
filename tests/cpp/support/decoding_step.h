// What a decoding step does between its projection and attention, and schedules of such models.
#pragma once

#include "graph/model/specialize.h"
#include "graph/passes/passes.h"
#include "graph/schedule/schedule.h"

namespace sateen::test {

/// Turns the queries and a key, and appends that key and a value to caches of eight tokens.
inline constexpr std::string_view kDecodingStep = R"({
  "inputs": [{"name": "qkv", "dtype": "float32", "shape": [7, 200]},
             {"name": "position", "dtype": "int64", "shape": [1]}],
  "nodes": [
    {"op": "input", "name": "qkv"},
    {"op": "input", "name": "position"},
    {"op": "state", "name": "keys"},
    {"op": "state", "name": "values"},
    {"op": "scalar", "value": 1, "dtype": "int64"},
    {"op": "add", "inputs": [1, 4]},
    {"op": "slice", "inputs": [0], "starts": [0], "ends": [5]},
    {"op": "slice", "inputs": [0], "starts": [5], "ends": [6]},
    {"op": "slice", "inputs": [0], "starts": [6], "ends": [7]},
    {"op": "roll", "inputs": [6], "axes": [1], "shifts": [100]},
    {"op": "subtract", "inputs": [6, 9]},
    {"op": "roll", "inputs": [7], "axes": [1], "shifts": [100]},
    {"op": "subtract", "inputs": [7, 11]},
    {"op": "index_put", "inputs": [2, 12, 5], "axis": 0},
    {"op": "index_put", "inputs": [3, 8, 5], "axis": 0},
    {"op": "attention", "inputs": [10, 13, 14]}],
  "outputs": [{"name": "y", "value": 15}],
  "updates": [{"name": "keys", "value": 13}, {"name": "values", "value": 14}]})";

/// For a GPU that is not there. No address is read.
inline detail::graph::Schedule pretended_schedule(const std::string& description, DType dtype,
                                                  const std::map<std::string, Dims>& shapes,
                                                  const detail::graph::Signature& signature) {
  namespace graph = detail::graph;
  struct NoResidents final : graph::Residents {
    [[nodiscard]] bool folds() const override { return false; }
    std::shared_ptr<const graph::Resident> get(const graph::Graph&, graph::Id, Form) override {
      return nullptr;
    }
  } residents;
  graph::Weights weights;
  for (const auto& [name, shape] : shapes) {
    weights[name] = std::make_shared<graph::StoredWeight>(
        name, dtype, shape, graph::StoredWeight::InFile{}, detail::Checksum{});
  }
  const graph::Graph model = graph::optimize(
      specialize(graph::Description::parse(description), weights, signature), false);
  return make_schedule(model, Device::cuda(), residents);
}

inline detail::graph::Schedule decoding_schedule() {
  return pretended_schedule(std::string(kDecodingStep), DType::float32,
                            {{"keys", {8, 200}}, {"values", {8, 200}}}, {{{7, 200}}, {{1}}});
}

inline std::vector<detail::Map> decoding_maps() {
  std::vector<detail::Map> maps;
  for (const detail::graph::Step& step : decoding_schedule().steps) {
    if (const auto* map = std::get_if<detail::Map>(&step.work)) maps.push_back(*map);
  }
  return maps;
}

}  // namespace sateen::test
