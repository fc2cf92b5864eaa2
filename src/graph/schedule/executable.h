// A schedule with addresses and plans.
#pragma once

#include "core/executor.h"
#include "graph/schedule/arena.h"
#include "graph/schedule/schedule.h"
#include "ops/prepared.h"

namespace sateen::detail::graph {

/// The schedule and the executor must outlive it.
class Executable {
 public:
  /// Asks `arena` for memory of the size that it plans, and keeps that.
  Executable(const Schedule& schedule, Executor& executor,
             const std::function<std::shared_ptr<void>(std::size_t)>& arena);

  /// Compiles the kernels side by side.
  void compile() const;
  /// The CPU stops after a step that finds an index outside its axis, so no NaN spreads to a state.
  void run(void* stream) const;
  /// Runs it alone, even if it shares a launch in `run`.
  void run_step(std::size_t step, void* stream) const;
  /// Plans a layer anew and runs it, which in a TuningScope tunes it.
  void tune_step(std::size_t step, void* stream) const;
  /// For a map, only the config is set.
  [[nodiscard]] Explanation explain_step(std::size_t step) const;
  /// How much faster tuning made a layer; 0 if that is unknown.
  [[nodiscard]] double gain_of_step(std::size_t step) const;

  [[nodiscard]] TensorView view(const Place& place) const;
  [[nodiscard]] const ArenaPlan& plan() const { return plan_; }

 private:
  struct Ready {
    std::unique_ptr<MapPlan> map;
    std::optional<Prepared> layer;
    std::span<std::byte> workspace;

    void compile() const;
    void run(void* stream) const;
  };
  /// The steps from `first` to before `end`. Several have a plan together.
  struct Launch {
    std::size_t first;
    std::size_t end;
    std::optional<Ready> shared;
  };

  [[nodiscard]] Draft draft(const Step& step) const;
  /// Of the steps from `first` to before `end`, like the next.
  [[nodiscard]] std::vector<Map> maps(Executor& executor, std::size_t first, std::size_t end) const;
  void add_launches(Executor& executor, std::size_t first, std::size_t end);
  [[nodiscard]] const Ready& work_of(const Launch& launch) const {
    return launch.shared ? *launch.shared : steps_[launch.first];
  }

  const Schedule& schedule_;
  /// Null on a GPU, whose steps have not run when they are queued.
  const std::int32_t* fault_;
  ArenaPlan plan_;
  std::shared_ptr<void> arena_;
  std::vector<Ready> steps_;
  std::vector<Launch> launches_;
};

}  // namespace sateen::detail::graph
