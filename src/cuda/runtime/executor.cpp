#include "cuda/runtime/executor.h"

#include <optional>

#include "cuda/map/map_plan.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/streams.h"

namespace sateen::detail::cuda {
namespace {

std::shared_ptr<std::int32_t> allocate_mapped_word() {
  constexpr unsigned kPortableAndMapped = 3;
  void* memory = nullptr;
  check(driver().allocate_host(&memory, sizeof(std::int32_t), kPortableAndMapped),
        "allocating host memory");
  *static_cast<std::int32_t*>(memory) = 0;
  return {static_cast<std::int32_t*>(memory), driver().free_host};
}

class CudaExecutor final : public Executor {
 public:
  /// The GPU's context must be current.
  explicit CudaExecutor(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] Device device() const override { return Device::cuda(gpu_.index); }

  void in_turn(void* stream, const Work& work) override {
    const ContextScope scope(gpu_.index);
    if (is_capturing(stream)) {
      throw ValueError(
          "engine: the stream is being captured; an engine is a CUDA graph already, and may move "
          "its memory, so call it outside the capture");
    }
    // Else allocating or waiting would spoil a capture by another thread.
    const RelaxedCaptureScope relaxed;
    // Two threads' own default streams have one handle, so every turn waits.
    check(api_.wait_for_event(stream, latest_.get(), 0), "ordering two streams");
    try {
      work(stream);
    } catch (...) {
      api_.record_event(latest_.get(), stream);
      throw;
    }
    check(api_.record_event(latest_.get(), stream), "recording an event");
  }

  void out_of_turn(void* stream, const Work& work) override {
    const ContextScope scope(gpu_.index);
    const RelaxedCaptureScope relaxed;
    work(stream);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return allocate_lasting(gpu_.index, std::max<std::size_t>(bytes, 1), {});
  }

  void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes,
            void* stream) override {
    const auto function = to_device == from_device     ? api_.copy
                          : to_device == Device::cpu() ? api_.copy_to_host
                                                       : api_.copy_from_host;
    check(function(to, from, bytes, stream), "copying an array");
    if (to_device != from_device) wait(stream);
  }

  void wait(void* stream) override {
    check(api_.synchronize_stream(stream), "waiting for the GPU");
  }

  std::int32_t* fault() override { return fault_.get(); }

  std::unique_ptr<MapPlan> plan(std::vector<Map> maps) override { return plan_maps(gpu_, maps); }

  Work record(Work work) override {
    const std::shared_ptr<void> graph = capture(own_.get(), [&] { work(own_.get()); });
    wait(own_.get());
    return [graph](void* stream) {
      check(driver().launch_graph(graph.get(), stream), "launching a graph");
    };
  }

  double time(const Work& work, void* stream) override {
    constexpr int kRepeats = 8;
    wait(stream);
    const Handle graph = capture(own_.get(), [&] {
      for (int i = 0; i < kRepeats; ++i) work(own_.get());
    });
    return graph_microseconds(graph.get(), own_.get(), true) / kRepeats;
  }

 private:
  const Driver& api_ = driver();
  const Gpu& gpu_;
  /// The caller's may be the default stream, which cannot be captured.
  Handle own_ = create_stream();
  Handle latest_ = create_event(false);
  std::shared_ptr<std::int32_t> fault_ = allocate_mapped_word();
};

}  // namespace

std::unique_ptr<Executor> open_executor(int gpu_index) {
  const Gpu& device = gpu(gpu_index);
  const ContextScope scope(gpu_index);
  const RelaxedCaptureScope relaxed;
  return std::make_unique<CudaExecutor>(device);
}

}  // namespace sateen::detail::cuda
