// A small model that uses most kinds of node, as an importer would describe it.
#pragma once

#include <random>

#include "graph/engine/runtime.h"
#include "graph/shapes.h"

namespace sateen::test {

/// From images and token numbers to scores, their best place, and a cache that it keeps.
inline constexpr std::string_view kSmallModel = R"({
  "sizes": {"batch": {"min": 1, "max": 6, "example": 2}},
  "inputs": [{"name": "image", "dtype": "float32", "shape": ["batch", 8, 6, 6]},
             {"name": "ids", "dtype": "int64", "shape": ["batch", 3]}],
  "nodes": [
    {"op": "input", "name": "image"},
    {"op": "input", "name": "ids"},
    {"op": "weight", "name": "filter"},
    {"op": "weight", "name": "table"},
    {"op": "weight", "name": "pruned"},
    {"op": "state", "name": "cache"},
    {"op": "conv", "name": "stem", "inputs": [0, 2], "pads": [1, 1, 1, 1], "strides": [1, 1]},
    {"op": "relu", "inputs": [6]},
    {"op": "max_pool", "inputs": [7], "sizes": [2, 2], "strides": [2, 2]},
    {"op": "concat", "inputs": [8, 8], "axis": 1},
    {"op": "group_norm", "inputs": [9], "groups": 4, "eps": 1e-5},
    {"op": "resize", "inputs": [10], "axes": [2, 3], "sizes": [4, 5], "mode": "linear"},
    {"op": "pad", "inputs": [11], "axes": [3], "pads": [2, 1], "mode": "reflect"},
    {"op": "average_pool", "inputs": [12], "sizes": [3, 3], "pads": [1, 1, 1, 1]},
    {"op": "roll", "inputs": [13], "axes": [2], "shifts": [1]},
    {"op": "size", "inputs": [0], "start": 0, "end": 1},
    {"op": "reshape", "inputs": [14], "shape": [{"value": 15}, 16, -1]},
    {"op": "permute", "inputs": [16], "axes": [0, 2, 1]},
    {"op": "index", "name": "embedding", "inputs": [3, 1], "axis": 0},
    {"op": "attention", "inputs": [18, 17, 17]},
    {"op": "layer_norm", "inputs": [19], "eps": 1e-5},
    {"op": "linear", "name": "head", "inputs": [20, 4]},
    {"op": "cumsum", "inputs": [21], "axis": 1},
    {"op": "softmax", "inputs": [22], "axis": -1},
    {"op": "argmax", "inputs": [23], "axis": 2},
    {"op": "mean", "inputs": [23], "axes": [0, 1]},
    {"op": "slice", "inputs": [1], "starts": [0, 0], "ends": [1, 1]},
    {"op": "index_put", "inputs": [5, 25, 26], "axis": 0},
    {"op": "slice", "inputs": [27], "starts": [-1], "ends": [-99], "steps": [-1]}],
  "outputs": [{"name": "scores", "value": 23}, {"name": "best", "value": 24},
              {"name": "cache", "value": 28}],
  "updates": [{"name": "cache", "value": 27}]})";

inline detail::graph::Array normal_array(std::mt19937& random, const Dims& shape) {
  auto array = detail::graph::Array::empty(DType::float32, shape);
  std::normal_distribution<float> normal(0, 0.3F);
  std::generate_n(static_cast<float*>(array.storage.get()), shape.product(),
                  [&] { return normal(random); });
  return array;
}

inline Engine small_engine(std::string graph = std::string(kSmallModel), Device device = {}) {
  std::mt19937 random(1);
  const std::array arrays = {normal_array(random, {8, 8, 3, 3}), normal_array(random, {10, 16}),
                             normal_array(random, {32, 16}), normal_array(random, {10, 32})};
  auto* const pruned = static_cast<float*>(arrays[2].storage.get());
  for (int i = 0; i < 32 * 16; i += 2) pruned[i] = 0;
  return detail::graph::Runtime::make(std::move(graph),
                                      {{"filter", arrays[0].view()},
                                       {"table", arrays[1].view()},
                                       {"pruned", arrays[2].view()},
                                       {"cache", arrays[3].view()}},
                                      {{"pruned", {}}}, {device});
}

/// All the outputs for seeded inputs, whose token numbers start at `first_id`.
inline std::vector<double> run_small(const Engine& engine, std::int64_t batch = 2,
                                     std::int64_t first_id = 1) {
  std::mt19937 random(2);
  const auto image = normal_array(random, {batch, 8, 6, 6});
  std::vector<std::int64_t> ids(3 * batch, 7);
  ids[0] = first_id;
  const std::vector<TensorView> inputs = {image.view(), {ids.data(), DType::int64, {batch, 3}}};
  std::vector<detail::graph::Array> results;
  std::vector<TensorView> views;
  for (const EngineOutput& output : engine.outputs_for(inputs)) {
    views.push_back(
        results.emplace_back(detail::graph::Array::empty(output.dtype, output.shape)).view());
  }
  engine.run(inputs, views);
  std::vector<double> values;
  for (const auto& result : results) {
    for (std::int64_t i = 0; i < result.shape.product(); ++i) values.push_back(result.number(i));
  }
  return values;
}

}  // namespace sateen::test
