#include "graph/schedule/executable.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <utility>

#include "core/fixed_allocator.h"
#include "graph/schedule/layer_calls.h"
#include "plan/scope.h"

namespace sateen::detail::graph {
namespace {

/// Those of the buffers, and then of each step's workspace. Step 0 copies the inputs in, and the
/// last copies the outputs out.
std::vector<Lifetime> lifetimes_of(const Schedule& schedule) {
  const int end = static_cast<int>(schedule.steps.size()) + 1;
  std::vector<Lifetime> lifetimes(schedule.buffers.size(), {0, end, 0});
  const auto use = [&](const Place& place, int step) {
    const Buffer& buffer = schedule.buffers[place.buffer];
    Lifetime& lifetime = lifetimes[place.buffer];
    lifetime = {buffer.resident ? 0 : buffer.bytes, std::min(lifetime.first, step),
                std::max(lifetime.last, step)};
  };
  for (const auto& [index, place] : schedule.inputs) use(place, 0);
  for (const Place& place : schedule.outputs) use(place, end);
  int number = 0;
  for (const Step& step : schedule.steps) {
    number += step.joins_previous ? 0 : 1;
    for (const Place& place : step.places) use(place, number);
    // On the CPU, the calling thread keeps one workspace for all operations.
    const auto* make =
        schedule.device != Device::cpu() ? std::get_if<Step::MakeDraft>(&step.work) : nullptr;
    const std::size_t workspace =
        make != nullptr
            ? Prepared((*make)(pretend_views(step.places, schedule.device)), {}).workspace_bytes()
            : 0;
    lifetimes.push_back({FixedAllocator::room_for(workspace), number, number});
  }
  return lifetimes;
}

}  // namespace

Executable::Executable(const Schedule& schedule, Executor& executor,
                       const std::function<std::shared_ptr<void>(std::size_t)>& arena)
    : schedule_(schedule), fault_(schedule.device == Device::cpu() ? executor.fault() : nullptr) {
  const std::vector<Lifetime> lifetimes = lifetimes_of(schedule);
  plan_ = plan_arena(lifetimes);
  arena_ = arena(plan_.bytes);
  // Each layer starts where the step before it ended, at what the cache is likeliest to hold.
  bool backwards = false;
  for (const Step& step : schedule.steps) {
    const std::size_t block = schedule.buffers.size() + steps_.size();
    Ready& ready = steps_.emplace_back();
    backwards = !backwards && !std::holds_alternative<Map>(step.work);
    if (std::holds_alternative<Map>(step.work)) {
      ready.map = executor.plan(maps(executor, steps_.size() - 1, steps_.size()));
    } else {
      Draft call = draft(step);
      for (Problem& part : call.parts) base_of(part).backwards = backwards;
      ready.layer.emplace(std::move(call), std::string());
      ready.workspace = {static_cast<std::byte*>(arena_.get()) + plan_.offsets[block],
                         lifetimes[block].bytes};
    }
  }
  for (std::size_t first = 0, end = 1; end <= steps_.size(); ++end) {
    if (end == steps_.size() || !schedule.steps[end].joins_previous)
      add_launches(executor, std::exchange(first, end), end);
  }
}

void Executable::add_launches(Executor& executor, std::size_t first, std::size_t end) {
  const Ready& last = steps_[end - 1];
  if (end - first == 1) {
    launches_.push_back({first, end, std::nullopt});
  } else if (last.map) {
    launches_.push_back({first, end, Ready{executor.plan(maps(executor, first, end)), {}, {}}});
  } else if (auto layer = last.layer->with_prologue(maps(executor, first, end - 1))) {
    launches_.push_back({first, end, Ready{nullptr, std::move(layer), last.workspace}});
  } else {
    add_launches(executor, first, end - 1);
    add_launches(executor, end - 1, end);
  }
}

void Executable::Ready::compile() const { map ? map->compile() : layer->compile(); }

void Executable::Ready::run(void* stream) const {
  if (map) return map->run(stream);
  FixedAllocator allocator;
  allocator.use(workspace);
  layer->run({stream, &allocator});
}

std::vector<Map> Executable::maps(Executor& executor, std::size_t first, std::size_t end) const {
  std::vector<Map> maps;
  for (const Step& step : std::span(schedule_.steps).subspan(first, end - first)) {
    Map& map = maps.emplace_back(std::get<Map>(step.work));
    const auto address = [&](std::size_t i) {
      return static_cast<std::byte*>(view(step.places[i]).data);
    };
    for (std::size_t i = 0; i < map.arrays.size(); ++i) map.arrays[i].data = address(i);
    map.output.data = address(map.arrays.size());
    map.fault = executor.fault();
  }
  return maps;
}

TensorView Executable::view(const Place& place) const {
  const auto& resident = schedule_.buffers[place.buffer].resident;
  return view_of(place,
                 resident ? static_cast<std::byte*>(resident->storage.get())
                          : static_cast<std::byte*>(arena_.get()) + plan_.offsets[place.buffer],
                 schedule_.device);
}

Draft Executable::draft(const Step& step) const {
  std::vector<TensorView> views;
  for (const Place& place : step.places) views.push_back(view(place));
  return std::get<Step::MakeDraft>(step.work)(views);
}

void Executable::compile() const {
  if (schedule_.device == Device::cpu()) return;
  std::atomic<std::size_t> next = 0;
  const auto take_launches = [&] {
    for (std::size_t i = next++; i < launches_.size(); i = next++) work_of(launches_[i]).compile();
  };
  // Repeated blocks share their kernels, so many threads only wait for another.
  const std::size_t wanted = std::min<std::size_t>(2 * std::thread::hardware_concurrency(), 64);
  std::vector<std::future<void>> threads(std::min(wanted, launches_.size()));
  for (auto& thread : threads) thread = std::async(std::launch::async, take_launches);
  for (auto& thread : threads) thread.get();
}

void Executable::run(void* stream) const {
  for (const Launch& launch : launches_) {
    if (fault_ != nullptr && *fault_ != 0) return;
    work_of(launch).run(stream);
  }
}

void Executable::run_step(std::size_t step, void* stream) const { steps_[step].run(stream); }

void Executable::tune_step(std::size_t step, void* stream) const {
  if (steps_[step].map) return run_step(step, stream);
  Prepared(draft(schedule_.steps[step]), {}).run({stream});
}

Explanation Executable::explain_step(std::size_t step) const {
  if (!steps_[step].map) return explain(draft(schedule_.steps[step]), {});
  Explanation explanation;
  explanation.config = steps_[step].map->config();
  const Launch& launch = *std::ranges::upper_bound(launches_, step, {}, &Launch::end);
  if (launch.shared) explanation.config += launch.shared->map ? "-shared" : "-in-attention";
  return explanation;
}

double Executable::gain_of_step(std::size_t step) const {
  if (steps_[step].map) return 0;
  const Prepared planned(draft(schedule_.steps[step]), {});
  return tuning_state().latest_gain;
}

}  // namespace sateen::detail::graph
