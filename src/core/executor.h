// What an engine asks of its device, beside the plans of its operations.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/map.h"

namespace sateen::detail {

/// Maps on the arrays that they name. There is one way to run them, so they are not tuned.
class MapPlan {
 public:
  virtual ~MapPlan() = default;
  /// As Plan::compile.
  virtual void compile() const {}
  virtual void run(void* stream) const = 0;
  [[nodiscard]] virtual std::string config() const = 0;
};

/// One thread uses it at a time, and only inside `in_turn` or `out_of_turn`.
class Executor {
 public:
  using Work = std::function<void(void* stream)>;

  virtual ~Executor() = default;
  [[nodiscard]] virtual Device device() const = 0;

  /// Does `work`, so that what it queues on the stream follows all that earlier turns queued.
  virtual void in_turn(void* stream, const Work& work) = 0;
  /// For work that shares no memory with others, such as what a caller's capture records.
  virtual void out_of_turn(void* stream, const Work& work) = 0;

  /// Aligned to 128 bytes. It may be released while work that uses it is still queued.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Each side is this device or the CPU. A copy to or from the CPU is waited for.
  virtual void copy(void* to, Device to_device, const void* from, Device from_device,
                    std::size_t bytes, void* stream) = 0;
  virtual void wait(void* stream) = 0;
  /// A word that both the host and maps can reach.
  virtual std::int32_t* fault() = 0;

  /// Only a GPU takes several. They run at once, so none may reduce or touch another's output.
  virtual std::unique_ptr<MapPlan> plan(std::vector<Map> maps) = 0;

  /// The quickest way to do `work` again, which has run once and has ended.
  virtual Work record(Work work) = 0;
  /// Repeats such work, and returns the microseconds that it takes once.
  virtual double time(const Work& work, void* stream) = 0;
};

}  // namespace sateen::detail
