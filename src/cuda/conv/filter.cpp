#include "cuda/conv/filter.h"

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kFilterThreads = 128;

}  // namespace

Source filter_source(DType dtype, bool winograd) {
  return job_source("lay_out_filter", "cuda/kernels/conv/filter_kernel.cuh", "FilterJob",
                    kFilterThreads, concat("Type::", dtype, winograd ? ", true" : ", false"));
}

void launch_filter_job(const Gpu& gpu, const Kernel& kernel, kernels::FilterJob job, void* stream) {
  const auto blocks = std::min<std::int64_t>(
      ceil_div(job.groups * job.filters * job.padded_channels, kFilterThreads),
      16L * gpu.multiprocessors);
  std::array<void*, 1> arguments = {&job};
  kernel.launch({{static_cast<unsigned>(blocks), 1, 1}, kFilterThreads}, arguments.data(), stream);
}

FilterCopy::FilterCopy(const Product& p, FilterLayout layout) : layout_(layout), dtype_(p.b.dtype) {
  const Convolution& conv = *p.conv;
  const int line = layout == FilterLayout::winograd ? kernels::kWinogradLine : 16;
  const bool pads = layout == FilterLayout::lines || layout == FilterLayout::winograd ||
                    layout == FilterLayout::phases;
  const std::int64_t channels = round_up(conv.channels, pads ? line / size_of(dtype_) : 1);
  const std::int64_t taps =
      layout == FilterLayout::winograd ? kernels::kWinogradPositions : conv.taps();
  const bool by_channel = layout == FilterLayout::channel_rows;
  job_ = {.from = nullptr,
          .to = nullptr,
          .groups = p.batch[Convolution::kGroups],
          .filters = p.n,
          .channels = conv.channels,
          .padded_channels = channels,
          .taps_down = conv.height.taps,
          .taps_across = conv.width.taps,
          .source = {p.b.batch_strides[Convolution::kGroups], p.b.row_stride, p.b.column_stride,
                     conv.height.tap_stride, conv.width.tap_stride},
          .target = {p.n * taps * channels, taps * channels, by_channel ? conv.width.taps : 1,
                     conv.width.taps * channels, by_channel ? 1 : channels}};
  if (layout == FilterLayout::filters_last) {
    const std::int64_t all = job_.groups * p.n;
    job_.target = {p.n, 1, all, conv.width.taps * channels * all, channels * all};
  }
  if (layout == FilterLayout::phases) {
    job_.phases_down = conv.height.input_dilation;
    job_.phases_across = conv.width.input_dilation;
    const std::int64_t line_of_taps = conv.width.taps / job_.phases_across * channels;
    const std::int64_t filter = conv.height.taps / job_.phases_down * line_of_taps;
    job_.target = {p.n * filter, filter, 1, line_of_taps, channels};
  }
  bytes_ = round_up(job_.groups * p.n * taps * channels * size_of(dtype_), 256);
}

void FilterCopy::replace(Product& p, std::byte* address) const {
  const auto& [group, filter, channel, down, across] = job_.target;
  p.b = {address, dtype_, filter, channel, {0, group, 0}};
  p.conv->height.tap_stride = down;
  p.conv->width.tap_stride = across;
}

const Kernel& FilterCopy::kernel(const Gpu& gpu) const {
  return load_once<filter_source>(gpu, dtype_, layout_ == FilterLayout::winograd);
}

void FilterCopy::launch(const Gpu& gpu, const std::byte* from, std::byte* to, void* stream) const {
  kernels::FilterJob job = job_;
  job.from = reinterpret_cast<const char*>(from);
  job.to = reinterpret_cast<char*>(to);
  launch_filter_job(gpu, kernel(gpu), job, stream);
}

}  // namespace sateen::detail::cuda
