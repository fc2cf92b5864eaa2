#include "graph/engine/runtime.h"

#include <algorithm>
#include <atomic>

#include "graph/builder.h"
#include "graph/engine/weight_intake.h"
#include "graph/passes/passes.h"
#include "graph/schedule/evaluate.h"
#include "ops/checks.h"
#include "plan/devices.h"
#include "plan/scope.h"
#include "plan/store.h"
#include "sateen/tuning.h"

namespace sateen::detail::graph {
namespace {

/// Each holds a few megabytes of plans and its own small constants.
constexpr std::size_t kMostPreparedShapes = 32;

}  // namespace

Runtime::Runtime(Description model, Weights weights, const EngineOptions& options,
                 HostSettings host)
    : model_(std::move(model)),
      without_winograd_(options.conv_algorithm == ConvAlgorithm::gemm),
      host_(host),
      weights_(std::move(weights)),
      executor_(open_executor(options.device)),
      residents_(*executor_) {}

Engine Runtime::make(Description model, Weights weights, const EngineOptions& options) {
  for (const Description::Node& node : model.nodes) {
    if ((node.op == "weight" || node.op == "state") && !weights.contains(node.name)) {
      reject("there is no weight \"", node.name, '"');
    }
  }
  const auto runtime = std::make_shared<Runtime>(std::move(model), std::move(weights), options);
  if (const auto shapes = runtime->model_.example_shapes()) {
    Signature signature;
    for (const Dims& shape : *shapes) signature.push_back({shape});
    runtime->in_turn(nullptr, [&] { runtime->prepare(signature); });
  }
  for (const auto& [name, weight] : runtime->weights_) weight->verify();
  return Engine(runtime);
}

Engine Runtime::make(std::string graph, const std::map<std::string, TensorView>& weights,
                     const std::map<std::string, Pruning>& pruned, const EngineOptions& options,
                     void* stream) {
  Description model = Description::parse(std::move(graph));
  return make(std::move(model), take_weights(weights, pruned, stream), options);
}

Weights Runtime::weights() {
  const std::lock_guard lock(mutex_);
  return weights_;
}

void Runtime::in_turn(void* stream, const std::function<void()>& work) {
  const std::lock_guard lock(mutex_);
  residents_.stream = stream;
  executor_->in_turn(stream, [&work](void* /*stream*/) { work(); });
}

void Runtime::check_array(const std::string& name, const TensorView& array, DType dtype) const {
  check_view("engine", name, array);
  if (array.dtype != dtype) reject<TypeError>(name, " is ", array.dtype, ", and must be ", dtype);
  if (array.device != device() && array.device != Device::cpu()) {
    reject(name, " is on ", array.device, ", and the engine on ", device());
  }
}

Signature Runtime::signature_of(const Views& inputs) const {
  if (inputs.size() != model_.inputs.size()) {
    reject("the model takes ", model_.inputs.size(), " inputs, and got ", inputs.size());
  }
  Signature signature(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_array(model_.inputs[i].name, inputs[i], model_.inputs[i].dtype);
    const TensorView& x = inputs[i];
    if (x.device != inputs[0].device) {
      reject(model_.inputs[i].name, " is on ", x.device, " and ", model_.inputs[0].name, " on ",
             inputs[0].device, "; pass all inputs on one device");
    }
    signature[i] = {x.shape, x.rank() == 4 && !is_row_major(x.shape, x.strides) &&
                                 is_row_major(permuted(x.shape, kChannelsLast),
                                              permuted(x.strides, kChannelsLast))};
  }
  return signature;
}

void Runtime::check_fault(std::string_view when) {
  const std::atomic_ref fault(*executor_->fault());
  if (fault.load(std::memory_order_relaxed) == 0) return;
  reject(when, "at ", model_.place_of(fault.exchange(0) - 1), ", an index was outside its axis");
}

Schedule Runtime::schedule_for(const Signature& signature, const Weights& weights) {
  return make_schedule(optimize(specialize(model_, weights, signature), without_winograd_),
                       device(), residents_, host_.tf32);
}

Runtime::Prepared& Runtime::prepare(const Signature& signature) {
  if (const auto found = std::ranges::find(prepared_, signature, &Prepared::signature);
      found != prepared_.end()) {
    prepared_.splice(prepared_.begin(), prepared_, found);
    return prepared_.front();
  }
  prepared_.push_front({signature, schedule_for(signature, weights_)});
  prepared_.front().serial = ++latest_serial_;
  if (prepared_.size() > kMostPreparedShapes) prepared_.pop_back();
  residents_.keep_only(weights_);
  return prepared_.front();
}

const Executable& Runtime::bind(Prepared& prepared) {
  const auto forget = [](Prepared& each) {
    each.replay = {};
    each.executable.reset();
    each.has_run = false;
  };
  const std::pair settings(store::revision(), float32_precision());
  if (prepared.executable && prepared.settings == settings) return *prepared.executable;
  forget(prepared);
  prepared.executable.emplace(prepared.schedule, *executor_, [&](std::size_t bytes) {
    if (arena_ && bytes <= arena_bytes_) return arena_;
    for (Prepared& other : prepared_) {
      if (&other != &prepared) forget(other);
    }
    // Growing by a quarter spares a run of longer and longer inputs most of its rebinding.
    bytes = std::max(bytes, arena_bytes_ + arena_bytes_ / 4);
    arena_.reset();
    arena_ = executor_->allocate(bytes);
    arena_bytes_ = bytes;
    return arena_;
  });
  prepared.settings = {store::revision(), settings.second};
  prepared.executable->compile();
  return *prepared.executable;
}

void Runtime::check_outputs(const Prepared& prepared, const Views& outputs) const {
  const std::vector<Place>& results = prepared.schedule.outputs;
  if (outputs.size() != results.size()) {
    reject("the model has ", results.size(), " outputs, and got arrays for ", outputs.size());
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    check_array(model_.outputs[i].name, outputs[i], results[i].dtype);
    check_result_shape("engine", model_.outputs[i].name, outputs[i].shape, results[i].shape);
    check_writable("engine", model_.outputs[i].name, outputs[i]);
  }
}

void Runtime::copy_out(const Prepared& prepared, const Executable& executable, const Views& outputs,
                       void* stream) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    transfer(outputs[i], executable.view(prepared.schedule.outputs[i]), *executor_, stream);
  }
}

void Runtime::copy_in(const Prepared& prepared, const Executable& executable, const Views& inputs,
                      void* stream) {
  for (const auto& [index, place] : prepared.schedule.inputs) {
    TensorView x = inputs[index];
    if (prepared.signature[index].channels_last) {
      x.shape = permuted(x.shape, kChannelsLast);
      x.strides = permuted(x.strides, kChannelsLast);
    }
    transfer(executable.view(place), x, *executor_, stream);
  }
}

std::vector<EngineOutput> Runtime::outputs_for(const Views& inputs) {
  const Signature signature = signature_of(inputs);
  std::vector<EngineOutput> outputs;
  const auto describe = [&](const Prepared& prepared) {
    for (const Place& place : prepared.schedule.outputs) {
      outputs.push_back({model_.outputs[outputs.size()].name, place.dtype, place.shape});
    }
  };
  {
    // Known shapes need no turn on the device.
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(prepared_, signature, &Prepared::signature);
    if (found != prepared_.end()) describe(*found);
  }
  if (outputs.empty()) in_turn(nullptr, [&] { describe(prepare(signature)); });
  return outputs;
}

Runtime::Run Runtime::run(const Views& inputs, const Views& outputs, void* stream) {
  const Signature signature = signature_of(inputs);
  Run run;
  in_turn(stream, [&] {
    Prepared& prepared = prepare(signature);
    check_outputs(prepared, outputs);
    check_fault("in an earlier call, ");
    if (const std::uint64_t scope = tuning_state().serial;
        scope != 0 && scope != prepared.tuned_in) {
      tune(prepared, inputs, stream, {});
    }
    const Executable& executable = bind(prepared);
    const bool on_gpu = device() != Device::cpu();
    if (prepared.has_run && !prepared.replay && (host_.cuda_graphs || !on_gpu)) {
      executor_->wait(stream);
      prepared.replay = executor_->record([&executable](void* own) { executable.run(own); });
    }
    copy_in(prepared, executable, inputs, stream);
    prepared.replay ? prepared.replay(stream) : executable.run(stream);
    prepared.has_run = true;
    if (outputs[0].device == Device::cpu()) {
      executor_->wait(stream);
      check_fault("");
    }
    copy_out(prepared, executable, outputs, stream);
    run = {prepared.serial, on_gpu && prepared.replay};
  });
  return run;
}

std::optional<Runtime::Run> Runtime::run_in_capture(
    const Views& inputs, const Views& outputs, void* stream,
    const std::function<void*(std::size_t)>& allocate) {
  const Signature signature = signature_of(inputs);
  const std::lock_guard lock(mutex_);
  const auto prepared = std::ranges::find(prepared_, signature, &Prepared::signature);
  if (prepared == prepared_.end()) return std::nullopt;
  check_outputs(*prepared, outputs);
  if (!std::exchange(prepared->captured, true)) captured_.push_back(prepared->schedule);
  executor_->out_of_turn(stream, [&](void* /*stream*/) {
    const Executable executable(prepared->schedule, *executor_,
                                [&](std::size_t bytes) { return unowned(allocate(bytes)); });
    copy_in(*prepared, executable, inputs, stream);
    executable.run(stream);
    copy_out(*prepared, executable, outputs, stream);
  });
  return Run{prepared->serial};
}

std::vector<Runtime::StepPlan> Runtime::plans(std::uint64_t shapes) {
  std::vector<StepPlan> plans;
  in_turn(nullptr, [&] {
    const auto prepared = std::ranges::find(prepared_, shapes, &Prepared::serial);
    if (prepared == prepared_.end()) return;
    const Executable& executable = bind(*prepared);
    for (const Step& step : prepared->schedule.steps) {
      const std::size_t i = plans.size();
      std::vector<int> origins = {step.origin};
      origins.insert(origins.end(), step.absorbed.begin(), step.absorbed.end());
      plans.push_back({std::move(origins), step.operation, executable.explain_step(i),
                       executable.gain_of_step(i), step.pattern,
                       step.weight && std::holds_alternative<SparseTensor>(*step.weight->weight)});
      if (step.second) plans.back().second_pattern = step.second->pattern;
    }
  });
  return plans;
}

void Runtime::update_weights(const std::map<std::string, TensorView>& arrays, void* stream) {
  in_turn(stream, [&] {
    Weights weights = replace_weights(model_, weights_, arrays, stream);
    // The old schedules last until the new one has taken over the constants that are unchanged.
    std::list<Prepared> prepared;
    if (!prepared_.empty())
      prepared.push_back(
          {prepared_.front().signature, schedule_for(prepared_.front().signature, weights)});
    executor_->wait(stream);
    prepared_ = std::move(prepared);
    weights_ = std::move(weights);
    residents_.keep_only(weights_);
  });
}

void Runtime::rehearse(Prepared& prepared, const Views& inputs, void* stream,
                       const std::function<void(std::size_t)>& work) {
  check_fault("in an earlier call, ");
  bind(prepared);
  std::map<const Buffer*, std::shared_ptr<void>> saved;
  for (const Step& step : prepared.schedule.steps) {
    const Buffer& state = prepared.schedule.buffers[step.places.back().buffer];
    if (!state.resident || saved.contains(&state)) continue;
    void* const copy = (saved[&state] = executor_->allocate(state.bytes)).get();
    executor_->copy(copy, device(), state.resident->storage.get(), device(), state.bytes, stream);
  }
  std::exception_ptr failure;
  try {
    copy_in(prepared, *prepared.executable, inputs, stream);
    for (std::size_t step = 0; step < prepared.schedule.steps.size(); ++step) work(step);
  } catch (...) {
    failure = std::current_exception();
  }
  for (const auto& [state, copy] : saved) {
    executor_->copy(state->resident->storage.get(), device(), copy.get(), device(), state->bytes,
                    stream);
  }
  executor_->wait(stream);
  if (failure) std::rethrow_exception(failure);
  check_fault("");
}

EngineReport Runtime::report(const Views& inputs, void* stream) {
  const Signature signature = signature_of(inputs);
  EngineReport report;
  in_turn(stream, [&] {
    Prepared& prepared = prepare(signature);
    rehearse(prepared, inputs, stream, [&](std::size_t i) {
      const Step& step = prepared.schedule.steps[i];
      const Explanation plan = prepared.executable->explain_step(i);
      const auto run = [&](void* own) { prepared.executable->run_step(i, own); };
      run(stream);
      std::string name = model_.nodes[step.origin].name;
      if (step.second) name += " + " + model_.nodes[step.second->origin].name;
      report.steps.push_back({std::move(name),
                              std::string(step.operation),
                              plan.config,
                              {step.fused.begin(), step.fused.end()},
                              step.places.back().shape,
                              plan.tuned,
                              executor_->time(run, stream)});
    });
    report.weight_bytes = residents_.bytes();
    report.arena_bytes = prepared.executable->plan().bytes;
    report.live_bytes = prepared.executable->plan().live_bytes;
  });
  return report;
}

void Runtime::tune(const Views& inputs, void* stream,
                   const std::function<void(int, int)>& progress) {
  const Signature signature = signature_of(inputs);
  const TuningScope scope;
  in_turn(stream, [&] { tune(prepare(signature), inputs, stream, progress); });
}

void Runtime::tune(Prepared& prepared, const Views& inputs, void* stream,
                   const std::function<void(int, int)>& progress) {
  const auto steps = static_cast<int>(prepared.schedule.steps.size());
  rehearse(prepared, inputs, stream, [&](std::size_t step) {
    // Its plans may be ones that only tune, so it is bound again whatever happens.
    prepared.settings.first = ~std::uint64_t{0};
    prepared.executable->tune_step(step, stream);
    if (progress) progress(static_cast<int>(step) + 1, steps);
  });
  prepared.tuned_in = tuning_state().serial;
}

}  // namespace sateen::detail::graph
