#include "cuda/runtime/meter.h"

#include <list>

#include "core/fixed_allocator.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/streams.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kL2CacheSize = 38;  // CUdevice_attribute

class CudaMeter final : public Meter {
 public:
  CudaMeter(int gpu_index, const Context& caller)
      : gpu_index_(gpu_index), caller_(caller), scope_(gpu_index) {
    wait_for(caller_.stream);
  }

  // The blocks go back to an allocator that knows only the caller's stream.
  ~CudaMeter() override { api_.synchronize_stream(stream_.get()); }

  std::byte* allocate(std::size_t bytes) override {
    std::byte* data = blocks_.emplace_back(bytes, caller_).data();
    wait_for(caller_.stream);  // Until then, only that stream may use the block.
    return data;
  }

  void reserve_workspace(std::size_t bytes) override {
    if (bytes == 0) return;
    bytes = FixedAllocator::room_for(bytes);
    workspace_.use({allocate(bytes), bytes});
  }

  [[nodiscard]] std::size_t cache_bytes() const override {
    int device = 0;
    int bytes = 0;
    check(api_.device_get(&device, gpu_index_), "opening a GPU");
    check(api_.device_attribute(&bytes, kL2CacheSize, device), "querying a GPU");
    return bytes;
  }

  // Kernels may start before their predecessor has ended, so these two are waited for.
  void fill(std::byte* data, std::uint8_t value, std::size_t bytes) override {
    check(api_.fill(data, value, bytes, stream_.get()), "filling scratch memory");
    wait_for(stream_.get());
  }

  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    check(api_.copy(to, from, bytes, stream_.get()), "copying a weight");
    wait_for(stream_.get());
  }

  void read(std::byte* host, const std::byte* from, std::size_t bytes) override {
    check(api_.copy_to_host(host, from, bytes, stream_.get()), "reading a result");
    wait_for(stream_.get());
  }

  void run(const Plan& plan, const Problem& problem) override {
    plan.run(problem, {stream_.get(), &workspace_});
  }

  Stopwatch stopwatch(const Plan& plan, std::span<const Problem> calls) override {
    const auto run_all = [&] {
      for (const Problem& call : calls) run(plan, call);
    };
    void* graph = graphs_.emplace_back(capture(stream_.get(), run_all)).get();
    return [this, graph, count = calls.size()] {
      return graph_microseconds(graph, stream_.get(), count > 1) / static_cast<double>(count);
    };
  }

 private:
  void wait_for(void* stream) const {
    check(api_.synchronize_stream(stream), "waiting for the GPU");
  }

  const Driver& api_ = driver();
  int gpu_index_;
  Context caller_;
  ContextScope scope_;
  // Else waiting would spoil a capture by another thread.
  RelaxedCaptureScope relaxed_;
  std::list<Workspace> blocks_;
  FixedAllocator workspace_;
  Handle stream_ = create_stream();
  std::vector<Handle> graphs_;
};

}  // namespace

std::unique_ptr<Meter> open_meter(int gpu_index, const Context& context) {
  if (const ContextScope scope(gpu_index); is_capturing(context.stream)) return nullptr;
  return std::make_unique<CudaMeter>(gpu_index, context);
}

}  // namespace sateen::detail::cuda
