#include "cuda/conv/packed_filter.h"

#include <atomic>
#include <map>
#include <mutex>

#include "cuda/product/relayout.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/memory.h"
#include "cuda/runtime/streams.h"

namespace sateen::detail::cuda {
namespace {

class GpuLayouts final : public FilterLayouts {
 public:
  GpuLayouts(std::shared_ptr<void> plain, std::size_t bytes)
      : plain_(std::move(plain)), bytes_(bytes) {}

  [[nodiscard]] std::size_t bytes() const override { return bytes_; }
  [[nodiscard]] std::unique_ptr<FilterLayouts> blank() const override {
    return std::make_unique<GpuLayouts>(nullptr, 0);
  }

  std::byte* find(const Gpu& gpu, const Product& problem, const FilterCopy& copy, void* stream) {
    const std::lock_guard lock(mutex_);
    Kept& kept = copies_[{filter_view(problem), copy.layout()}];
    if (!kept.storage) return make(kept, gpu, problem, copy, stream);
    if (kept.writing) await(kept.writing, stream);
    return static_cast<std::byte*>(kept.storage.get());
  }

 private:
  struct Kept {
    std::shared_ptr<void> storage;
    /// An event that follows the writer, until it has been seen to have passed.
    Handle writing = {nullptr, nullptr};
  };

  /// A copy of the call's own would need workspace that an engine has not planned.
  static void await(Handle& writing, void* stream) {
    const RelaxedCaptureScope relaxed;
    // A graph cannot wait for an event from outside it.
    if (is_capturing(stream))
      check(driver().synchronize_event(writing.get()), "waiting for a filter's copy");
    if (driver().query_event(writing.get()) == 0) return writing.reset();
    check(driver().wait_for_event(stream, writing.get(), 0), "ordering two streams");
  }

  std::byte* make(Kept& kept, const Gpu& gpu, const Product& problem, const FilterCopy& copy,
                  void* stream) {
    if (is_capturing(stream)) return nullptr;

    const RelaxedCaptureScope relaxed;
    std::shared_ptr<void> storage;
    try {
      // The caller's allocator is tied to a stream, and this copy serves them all.
      storage = allocate_lasting(gpu.index, copy.bytes(), {});
    } catch (const DeviceError&) {
      return nullptr;
    }
    Handle writing = create_event(false);
    auto* const address = static_cast<std::byte*>(storage.get());
    copy.launch(gpu, problem.b.data, address, stream);
    seal_constant(gpu, stream);
    check(driver().record_event(writing.get(), stream), "recording an event");
    kept = {std::move(storage), std::move(writing)};
    bytes_ += copy.bytes();
    return address;
  }

  std::shared_ptr<void> plain_;
  std::atomic<std::size_t> bytes_;
  std::mutex mutex_;
  std::map<std::pair<FilterView, FilterLayout>, Kept> copies_;
};

}  // namespace

void pack_filter(const Gpu& gpu, Packed& packed, const TensorView& weight, const Context& context) {
  const Dims& shape = weight.shape;
  const std::int64_t filters = shape[0];
  const std::int64_t channels = shape[1];
  if (packed.storage) {
    const Matrix& matrix = packed.matrix;
    packed.filter.emplace(matrix.data, matrix.dtype, shape,
                          Dims{matrix.row_stride, matrix.column_stride, 0, 0}, weight.device);
    packed.layouts = std::make_shared<GpuLayouts>(nullptr, 0);
    return;
  }

  // The channels are last, or for a depthwise filter the groups, so most kernels need no other
  // copy.
  const Dims strides = channels == 1
                           ? Dims{1, 0, shape[3] * filters, filters}
                           : Dims{shape[2] * shape[3] * channels, 1, shape[3] * channels, channels};
  const std::size_t bytes = shape.product() * size_of(weight.dtype);
  std::shared_ptr<void> plain;
  if (bytes > 0) {
    const ContextScope scope(gpu.index);
    plain = allocate_lasting(gpu.index, bytes, context);
    const auto of = [](const Dims& s) { return kernels::FilterStrides{0, s[0], s[1], s[2], s[3]}; };
    launch_filter_job(
        gpu, load_once<filter_source>(gpu, weight.dtype, false),
        {static_cast<const char*>(weight.data), static_cast<char*>(plain.get()), 1, filters,
         channels, channels, shape[2], shape[3], of(weight.strides), of(strides)},
        context.stream);
    seal_constant(gpu, context.stream);
  }
  packed.filter.emplace(plain.get(), weight.dtype, shape, strides, weight.device);
  packed.layouts = std::make_shared<GpuLayouts>(std::move(plain), bytes);
}

std::byte* kept_copy(const Gpu& gpu, const Product& problem, const FilterCopy& copy, void* stream) {
  auto* const layouts = static_cast<GpuLayouts*>(problem.conv->layouts);
  return layouts != nullptr ? layouts->find(gpu, problem, copy, stream) : nullptr;
}

}  // namespace sateen::detail::cuda
