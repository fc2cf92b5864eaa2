// The copies of a convolution's filter that kernels read.
#pragma once

#include "core/problem.h"
#include "cuda/jit/kernel.h"
#include "cuda/kernels/conv/filter_job.h"

namespace sateen::detail::cuda {

enum class FilterLayout : std::uint8_t {
  /// No copy.
  given,
  /// For each filter and tap, the channels padded with zeros to whole 16-byte pieces.
  lines,
  /// Without padding: each row of taps by pixel, or channel by channel.
  pixel_rows,
  channel_rows,
  /// For each tap and channel, the filters of all groups.
  filters_last,
  winograd,
  /// `lines` for each phase of a dilated input, one after the other. See phases.h.
  phases,
};

class FilterCopy {
 public:
  FilterCopy(const Product& problem, FilterLayout layout);

  [[nodiscard]] FilterLayout layout() const { return layout_; }
  /// A multiple of 256.
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// Makes the problem's b the copy at `address`.
  void replace(Product& problem, std::byte* address) const;
  [[nodiscard]] const Kernel& kernel(const Gpu& gpu) const;
  void launch(const Gpu& gpu, const std::byte* from, std::byte* to, void* stream) const;

 private:
  FilterLayout layout_;
  DType dtype_;
  kernels::FilterJob job_;
  std::size_t bytes_;
};

Source filter_source(DType dtype, bool winograd);
void launch_filter_job(const Gpu& gpu, const Kernel& kernel, kernels::FilterJob job, void* stream);

}  // namespace sateen::detail::cuda
