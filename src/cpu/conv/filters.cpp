#include "cpu/conv/filters.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <vector>

#include "cpu/runtime/memory.h"
#include "cpu/runtime/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// Maps of each size have their own best form, of up to seven times the filter's size.
constexpr std::size_t kMaxForms = HeldForms().size();

class FilterCache final : public FilterLayouts {
 public:
  explicit FilterCache(std::size_t bytes) : plain_(allocate(bytes)), bytes_(bytes) {}

  [[nodiscard]] std::size_t bytes() const override { return bytes_; }
  [[nodiscard]] std::unique_ptr<FilterLayouts> blank() const override {
    return std::make_unique<FilterCache>(0);
  }
  [[nodiscard]] HeldForms held(const Product& problem) const override {
    const std::scoped_lock lock(mutex_);
    const auto found = layouts_.find(filter_view(problem));
    HeldForms forms = {};
    if (found == layouts_.end() || found->second.size() < kMaxForms) return forms;
    std::ranges::transform(found->second, forms.begin(), &Kept::form);
    std::ranges::sort(forms);
    return forms;
  }
  [[nodiscard]] void* plain() const { return plain_.get(); }

  template <class Fill>
  std::shared_ptr<void> find(const FilterView& view, int form, std::size_t bytes, Fill fill) {
    const std::scoped_lock lock(mutex_);
    std::vector<Kept>& kept = layouts_[view];
    if (const auto found = std::ranges::find(kept, form, &Kept::form); found != kept.end()) {
      std::rotate(found, found + 1, kept.end());
      return kept.back().storage;
    }
    if (kept.size() == kMaxForms) {
      bytes_ -= kept.front().bytes;
      kept.erase(kept.begin());
    }
    const std::shared_ptr<void> fresh = allocate(bytes);
    fill(static_cast<float*>(fresh.get()));
    bytes_ += kept.emplace_back(Kept{form, bytes, fresh}).bytes;
    return kept.back().storage;
  }

 private:
  struct Kept {
    int form;
    std::size_t bytes;
    std::shared_ptr<void> storage;
  };

  std::shared_ptr<void> plain_;
  std::atomic<std::size_t> bytes_;
  mutable std::mutex mutex_;
  /// The latest to be used is last.
  std::map<FilterView, std::vector<Kept>> layouts_;
};

template <class T>
void copy_contiguously(const TensorView& from, T* to) {
  const Dims& strides = from.strides;
  for (std::int64_t i = 0; i < from.shape[0]; ++i) {
    for (std::int64_t j = 0; j < from.shape[1]; ++j) {
      const T* taps = static_cast<const T*>(from.data) + i * strides[0] + j * strides[1];
      for (std::int64_t r = 0; r < from.shape[2]; ++r) {
        for (std::int64_t s = 0; s < from.shape[3]; ++s) {
          std::memcpy(to++, taps + r * strides[2] + s * strides[3], sizeof(T));
        }
      }
    }
  }
}

}  // namespace

void copy_filter(Packed& packed, const TensorView& weight) {
  Dims strides = weight.shape;
  std::int64_t bytes = size_of(weight.dtype);
  for (int axis = 3; axis >= 0; --axis) {
    strides[axis] = bytes / size_of(weight.dtype);
    // A broadcast weight can have more elements than any memory.
    if (__builtin_mul_overflow(bytes, weight.shape[axis], &bytes)) throw std::bad_alloc();
  }
  const auto cache = std::make_shared<FilterCache>(bytes);
  if (bytes > 0 && weight.dtype == DType::float32) {
    copy_contiguously(weight, static_cast<std::uint32_t*>(cache->plain()));
  } else if (bytes > 0) {
    copy_contiguously(weight, static_cast<std::uint16_t*>(cache->plain()));
  }
  packed.filter = TensorView{cache->plain(), weight.dtype, weight.shape, strides, weight.device};
  packed.layouts = cache;
}

HeldLayout filter_layout(const Kernels& kernels, const Product& problem, int form,
                         std::int64_t rows,
                         const std::function<void(std::int64_t, Range, float*)>& fill) {
  const std::int64_t width = panel_width(kernels, problem);
  const Cut filters(problem.n, width, width);
  const std::int64_t panels = problem.batch[Convolution::kGroups] * filters.parts();
  const std::int64_t floats = rows * width;
  const auto fill_all = [&](float* data) {
    const auto threads = static_cast<int>(std::min<std::int64_t>(num_threads(), panels));
    in_parallel(threads, panels, [&](Tasks& tasks) {
      while (const auto panel = tasks.take()) {
        fill(*panel / filters.parts(), filters.range(*panel % filters.parts()),
             data + *panel * floats);
      }
    });
  };
  auto& cache = static_cast<FilterCache&>(*problem.conv->layouts);
  auto storage = cache.find(filter_view(problem), form, panels * floats * sizeof(float), fill_all);
  auto* const data = static_cast<std::byte*>(storage.get());
  return {{data, DType::float32, floats, width, {0, filters.parts() * floats, 0}},
          std::move(storage)};
}

void load_taps(const Kernels& kernels, const Product& problem, std::int64_t group, Range filters,
               Range taps, Range channels, Rows to) {
  const Matrix& b = problem.b;
  const ConvAxis& height = problem.conv->height;
  const ConvAxis& width = problem.conv->width;
  const auto at = [&](std::int64_t tap, std::int64_t channel, std::int64_t row_stride) {
    const std::int64_t offset = group * b.batch_strides[Convolution::kGroups] +
                                filters.begin * b.row_stride + channel * b.column_stride +
                                tap / width.taps * height.tap_stride +
                                tap % width.taps * width.tap_stride;
    return Strided{b.data + offset * size_of(b.dtype), b.dtype, row_stride, b.row_stride};
  };
  const std::int64_t tap_floats = channels.size() * to.stride;
  const bool taps_adjoin = std::abs(width.tap_stride) == 1 &&
                           (height.taps == 1 || height.tap_stride == width.taps * width.tap_stride);
  // Whichever of the two is contiguous is transposed in registers, four at a time.
  if (taps_adjoin && taps.size() >= 4) {
    const std::int64_t first = width.tap_stride > 0 ? taps.begin : taps.end - 1;
    const Strided from = at(first, channels.begin, b.column_stride);
    for (std::int64_t i = 0; i < channels.size(); ++i) {
      kernels.load({from.at(i, 0).data, b.dtype, 1, b.row_stride}, taps.size(), filters.size(),
                   {to.data + (first - taps.begin) * tap_floats + i * to.stride,
                    width.tap_stride * tap_floats});
    }
    return;
  }
  for (std::int64_t tap = taps.begin; tap < taps.end; ++tap, to.data += tap_floats) {
    kernels.load(at(tap, channels.begin, b.column_stride), channels.size(), filters.size(), to);
  }
}

void load_filters(const Kernels& kernels, const Product& problem, const Block& block, Rows to) {
  const std::int64_t channels = problem.conv->channels;
  for (std::int64_t done = 0; done < block.depth;) {
    const std::int64_t tap = (block.k + done) / channels;
    const std::int64_t first = (block.k + done) % channels;
    const std::int64_t count = std::min(channels - first, block.depth - done);
    const std::int64_t taps = count == channels ? (block.depth - done) / channels : 1;
    load_taps(kernels, problem, block.group, {block.column, block.column + block.columns},
              {tap, tap + taps}, {first, first + count}, {to.data + done * to.stride, to.stride});
    done += taps * count;
  }
}

HeldLayout filter_panels(const Kernels& kernels, const Product& problem) {
  const auto fill = [&](std::int64_t group, Range filters, float* to) {
    load_filters(kernels, problem, {group, filters.begin, filters.size(), 0, problem.k},
                 {to, panel_width(kernels, problem)});
  };
  return filter_layout(kernels, problem, kPanelsForm, problem.k, fill);
}

}  // namespace sateen::detail::cpu
