// What an Engine holds. It prepares the model once for each set of shapes.
#pragma once

#include <list>
#include <mutex>

#include "graph/engine/device_residents.h"
#include "graph/model/specialize.h"
#include "graph/schedule/executable.h"
#include "sateen/runtime.h"

namespace sateen::detail::graph {

/// What a framework decides for a graph that it hands over.
struct HostSettings {
  Tf32 tf32;
  /// Whether a GPU's runs become a CUDA graph.
  bool cuda_graphs = true;
};

/// Its errors give the cause alone.
class Runtime {
 public:
  using Views = std::vector<TensorView>;

  struct Run {
    /// Numbers the set of shapes.
    std::uint64_t shapes = 0;
    bool replayed = false;
  };
  struct StepPlan {
    /// The nodes of the description that it computes, its own first.
    std::vector<int> origins;
    std::string_view operation;
    Explanation explanation;
    double gain = 0;
    std::optional<Pattern> pattern;
    bool sparse = false;
    /// That of an MLP's second layer.
    std::optional<Pattern> second_pattern = {};
  };

  /// Checks the model for its example shapes, if it has them, and packs the weights for those.
  static Engine make(Description model, Weights weights, const EngineOptions& options);
  /// For importers. It copies the weights, after the work on the stream.
  static Engine make(std::string graph, const std::map<std::string, TensorView>& weights,
                     const std::map<std::string, Pruning>& pruned, const EngineOptions& options,
                     void* stream = nullptr);

  Runtime(Description model, Weights weights, const EngineOptions& options, HostSettings host = {});

  [[nodiscard]] const Description& model() const { return model_; }
  [[nodiscard]] Device device() const { return executor_->device(); }
  [[nodiscard]] Weights weights();

  std::vector<EngineOutput> outputs_for(const Views& inputs);
  Run run(const Views& inputs, const Views& outputs, void* stream);
  /// Adds a run to the stream's capture, in an arena from `allocate`. All else that it reads lasts
  /// as long as the runtime. It does nothing unless the shapes are prepared.
  std::optional<Run> run_in_capture(const Views& inputs, const Views& outputs, void* stream,
                                    const std::function<void*(std::size_t)>& allocate);
  /// For the shapes of an earlier run; none if they are no longer prepared.
  std::vector<StepPlan> plans(std::uint64_t shapes);
  void update_weights(const std::map<std::string, TensorView>& arrays, void* stream);
  EngineReport report(const Views& inputs, void* stream);
  void tune(const Views& inputs, void* stream, const std::function<void(int, int)>& progress);

 private:
  /// The model for one set of shapes.
  struct Prepared {
    Signature signature;
    Schedule schedule;
    std::optional<Executable> executable = {};
    /// What the executable's plans were chosen under.
    std::pair<std::uint64_t, Float32Precision> settings = {};
    /// The first run goes step by step, since it may make layouts of filters. The second records.
    bool has_run = false;
    Executor::Work replay = {};
    std::uint64_t tuned_in = 0;
    std::uint64_t serial = 0;
    /// A caller's CUDA graph reads its constants.
    bool captured = false;
  };

  void in_turn(void* stream, const std::function<void()>& work);
  [[nodiscard]] Signature signature_of(const Views& inputs) const;
  void check_array(const std::string& name, const TensorView& array, DType dtype) const;
  void check_fault(std::string_view when);

  Prepared& prepare(const Signature& signature);
  [[nodiscard]] Schedule schedule_for(const Signature& signature, const Weights& weights);
  const Executable& bind(Prepared& prepared);
  void check_outputs(const Prepared& prepared, const Views& outputs) const;
  void copy_in(const Prepared& prepared, const Executable& executable, const Views& inputs,
               void* stream);
  void copy_out(const Prepared& prepared, const Executable& executable, const Views& outputs,
                void* stream);
  /// Does `work` on each step in order, and then puts the state back.
  void rehearse(Prepared& prepared, const Views& inputs, void* stream,
                const std::function<void(std::size_t)>& work);
  void tune(Prepared& prepared, const Views& inputs, void* stream,
            const std::function<void(int, int)>& progress);

  const Description model_;
  const bool without_winograd_;
  const HostSettings host_;
  std::mutex mutex_;
  Weights weights_;
  const std::unique_ptr<Executor> executor_;
  DeviceResidents residents_;
  /// All sets of shapes share it.
  std::shared_ptr<void> arena_;
  std::size_t arena_bytes_ = 0;
  /// The latest to be used is first.
  std::list<Prepared> prepared_;
  std::uint64_t latest_serial_ = 0;
  std::vector<Schedule> captured_;
};

}  // namespace sateen::detail::graph
