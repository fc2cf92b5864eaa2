// A whole model as one call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sateen/conv.h"
#include "sateen/tensor.h"

namespace sateen {

namespace detail::graph {
class Runtime;
}

struct EngineOptions {
  Device device = {};
  /// `gemm` rules out Winograd, whose errors spread over neighbouring pixels.
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
};

/// A size that may differ from call to call.
struct EngineSize {
  std::string name;
  std::int64_t min = 0;
  std::optional<std::int64_t> max;
  std::optional<std::int64_t> example;
};

struct EngineInput {
  static constexpr std::int64_t kVaries = -1;

  std::string name;
  DType dtype = DType::float32;
  Dims shape;
  /// For each axis that varies, such as "batch" or "2*tokens"; empty for the others.
  std::vector<std::string> size_names;
  /// The shape that the model was traced with, if any.
  std::optional<Dims> example;
};

struct EngineOutput {
  std::string name;
  DType dtype = DType::float32;
  Dims shape;
};

struct EngineStep {
  /// Where it stands in the model.
  std::string name;
  std::string operation;
  std::string kernel;
  std::vector<std::string> fused;
  Dims shape;
  bool tuned = false;
  /// When it is repeated alone, and so with warm caches.
  double microseconds = 0;
};

struct EngineReport {
  std::vector<EngineStep> steps;
  /// On the device, in the forms that the kernels read.
  std::size_t weight_bytes = 0;
  std::size_t arena_bytes = 0;
  /// The most that is in use at any one step, which no arena could undercut.
  std::size_t live_bytes = 0;
};

/// It owns its weights, its state and its working memory. Copies share all three, and threads may
/// share an engine: their calls take turns.
///
/// The arrays of a call may have any strides, and are on the engine's device or on the CPU. On a
/// GPU the work is queued on `stream`, a cudaStream_t; a call with an array on the CPU waits for
/// it.
class SATEEN_API Engine {
 public:
  /// A move copies too, so no handle is ever empty.
  Engine(const Engine&) = default;
  Engine& operator=(const Engine&) = default;

  /// Throws std::system_error if the file cannot be read, and ValueError if it is no engine file,
  /// is damaged or is from a later release. The engine keeps it open: replace it by renaming.
  static Engine load(const std::filesystem::path& path, const EngineOptions& options = {});
  /// Readers see the old file or the whole new one. A state is saved with its first value.
  void save(const std::filesystem::path& path) const;

  [[nodiscard]] Device device() const;
  [[nodiscard]] std::vector<EngineSize> sizes() const;
  [[nodiscard]] std::vector<EngineInput> inputs() const;
  [[nodiscard]] std::vector<std::string> output_names() const;
  /// What `run` needs for these inputs, which are checked but not read.
  [[nodiscard]] std::vector<EngineOutput> outputs_for(const std::vector<TensorView>& inputs) const;

  void run(const std::vector<TensorView>& inputs, const std::vector<TensorView>& outputs,
           void* stream = nullptr) const;

  /// Replaces weights or state by the model's own names: all of them or, on an error, none. Floats
  /// of another type are converted. The arrays are copied, after the work on `stream`.
  void update_weights(const std::map<std::string, TensorView>& weights, void* stream = nullptr);

  /// These two run every step, and leave the state as it was. `progress` hears how many steps have
  /// been tuned, and of how many; it may throw, but must not use the engine.
  [[nodiscard]] EngineReport report(const std::vector<TensorView>& inputs,
                                    void* stream = nullptr) const;
  void tune(const std::vector<TensorView>& inputs, void* stream = nullptr,
            const std::function<void(int, int)>& progress = {}) const;

 private:
  friend class detail::graph::Runtime;
  explicit Engine(std::shared_ptr<detail::graph::Runtime> runtime) : runtime_(std::move(runtime)) {}

  std::shared_ptr<detail::graph::Runtime> runtime_;
};

}  // namespace sateen
