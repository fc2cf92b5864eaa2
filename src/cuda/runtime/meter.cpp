#include "cuda/runtime/meter.h"

#include <list>

#include "core/support.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/memory.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kL2CacheSize = 38;            // CUdevice_attribute
constexpr unsigned kNonBlockingStream = 1;  // CUstream_flags

/// A stream, event or graph.
using Handle = std::unique_ptr<void, Status (*)(void*)>;

template <class... Arguments>
Handle create(Status (*make)(void**, Arguments...), Status (*destroy)(void*), const char* action,
              std::type_identity_t<Arguments>... arguments) {
  void* handle = nullptr;
  check(make(&handle, arguments...), action);
  return {handle, destroy};
}

/// Gives every run the same workspace, so that a graph holds no allocation.
class FixedAllocator final : public Allocator {
 public:
  static constexpr std::int64_t kAlignment = 256;

  void use(std::span<std::byte> buffer) { buffer_ = buffer; }

  void* allocate(std::size_t bytes) override {
    if (used_ + bytes > buffer_.size()) {
      throw DeviceError("a plan asked for more workspace than it had declared");
    }
    std::byte* block = buffer_.data() + used_;
    used_ += round_up(static_cast<std::int64_t>(bytes), kAlignment);
    ++blocks_;
    return block;
  }

  void deallocate(void* /*pointer*/) noexcept override {
    if (--blocks_ == 0) used_ = 0;
  }

 private:
  std::span<std::byte> buffer_;
  std::size_t used_ = 0;
  int blocks_ = 0;
};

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
    bytes += 16 * FixedAllocator::kAlignment;  // A plan may take it in several parts.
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
    void* graph = graphs_.emplace_back(capture(plan, calls)).get();
    check(api_.upload_graph(graph, stream_.get()), "uploading a graph");
    return [this, graph, count = calls.size()] {
      // On an idle GPU the time would include the host's launch, which rivals short kernels.
      if (count > 1) check(api_.launch_graph(graph, stream_.get()), "launching a graph");
      check(api_.record_event(start_.get(), stream_.get()), "recording an event");
      check(api_.launch_graph(graph, stream_.get()), "launching a graph");
      check(api_.record_event(stop_.get(), stream_.get()), "recording an event");
      wait_for(stream_.get());
      float milliseconds = 0;
      check(api_.elapsed_time(&milliseconds, start_.get(), stop_.get()), "reading a time");
      return 1e3 * milliseconds / static_cast<double>(count);
    };
  }

 private:
  void wait_for(void* stream) const {
    check(api_.synchronize_stream(stream), "waiting for the GPU");
  }

  Handle capture(const Plan& plan, std::span<const Problem> calls) {
    check(api_.begin_capture(stream_.get(), RelaxedCaptureScope::kMode), "capturing a graph");
    void* captured = nullptr;
    try {
      for (const Problem& call : calls) run(plan, call);
    } catch (...) {
      if (api_.end_capture(stream_.get(), &captured) == 0) api_.destroy_graph(captured);
      throw;
    }
    check(api_.end_capture(stream_.get(), &captured), "capturing a graph");
    const Handle graph(captured, api_.destroy_graph);
    return create(api_.instantiate_graph, api_.destroy_executable_graph, "instantiating a graph",
                  graph.get(), 0);
  }

  const Driver& api_ = driver();
  int gpu_index_;
  Context caller_;
  ContextScope scope_;
  // Else waiting would spoil a capture by another thread.
  RelaxedCaptureScope relaxed_;
  std::list<Workspace> blocks_;
  FixedAllocator workspace_;
  Handle stream_ =
      create(api_.create_stream, api_.destroy_stream, "creating a stream", kNonBlockingStream);
  Handle start_ = create(api_.create_event, api_.destroy_event, "creating an event", 0);
  Handle stop_ = create(api_.create_event, api_.destroy_event, "creating an event", 0);
  std::vector<Handle> graphs_;
};

bool is_capturing(void* stream) {
  // The default stream answers so while a stream that it would wait for is being captured.
  constexpr Status kImplicitCapture = 906;
  int capture_status = 0;
  const Status status = driver().capture_status(stream, &capture_status);
  if (status == kImplicitCapture) return true;
  check(status, "querying a stream");
  return capture_status != 0;
}

}  // namespace

std::unique_ptr<Meter> open_meter(int gpu_index, const Context& context) {
  if (const ContextScope scope(gpu_index); is_capturing(context.stream)) return nullptr;
  return std::make_unique<CudaMeter>(gpu_index, context);
}

}  // namespace sateen::detail::cuda
