#include "sateen/engine.h"

#include <system_error>

#include "core/support.h"
#include "graph/engine/engine_file.h"
#include "graph/engine/runtime.h"

namespace sateen {
namespace {

using detail::concat;
using detail::graph::Runtime;

/// Puts the operation's name before a cause.
auto as(std::string_view operation, auto work) {
  const auto named = [operation](const std::string& cause) {
    return cause.starts_with("engine: ") ? cause : concat(operation, ": ", cause);
  };
  try {
    return work();
  } catch (const ValueError& fault) {
    throw ValueError(named(fault.what()));
  } catch (const TypeError& fault) {
    throw TypeError(named(fault.what()));
  }
}

}  // namespace

Engine Engine::load(const std::filesystem::path& path, const EngineOptions& options) {
  if (options.conv_algorithm == ConvAlgorithm::winograd) {
    throw ValueError("Engine.load: conv_algorithm must be automatic or gemm");
  }
  try {
    auto [model, weights] = detail::graph::read_engine(path);
    return Runtime::make(std::move(model), std::move(weights), options);
  } catch (const std::invalid_argument& fault) {
    throw ValueError(concat("Engine.load: ", path.string(), " cannot be used: ", fault.what()));
  }
}

void Engine::save(const std::filesystem::path& path) const {
  as("Engine.save", [&] { write_engine(path, runtime_->model(), runtime_->weights()); });
}

Device Engine::device() const { return runtime_->device(); }
std::vector<EngineSize> Engine::sizes() const { return runtime_->model().sizes; }

std::vector<EngineInput> Engine::inputs() const {
  std::vector<EngineInput> inputs;
  for (const auto& input : runtime_->model().inputs)
    inputs.push_back(runtime_->model().describe(input));
  return inputs;
}

std::vector<std::string> Engine::output_names() const {
  std::vector<std::string> names;
  for (const auto& output : runtime_->model().outputs) names.push_back(output.name);
  return names;
}

std::vector<EngineOutput> Engine::outputs_for(const std::vector<TensorView>& inputs) const {
  return as("engine", [&] { return runtime_->outputs_for(inputs); });
}

void Engine::run(const std::vector<TensorView>& inputs, const std::vector<TensorView>& outputs,
                 void* stream) const {
  as("engine", [&] { runtime_->run(inputs, outputs, stream); });
}

void Engine::update_weights(const std::map<std::string, TensorView>& weights, void* stream) {
  as("update_weights", [&] { runtime_->update_weights(weights, stream); });
}

EngineReport Engine::report(const std::vector<TensorView>& inputs, void* stream) const {
  return as("engine", [&] { return runtime_->report(inputs, stream); });
}

void Engine::tune(const std::vector<TensorView>& inputs, void* stream,
                  const std::function<void(int, int)>& progress) const {
  as("engine", [&] { runtime_->tune(inputs, stream, progress); });
}

}  // namespace sateen
