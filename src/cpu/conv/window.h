// Reads rectangles of x with the channels in the lanes.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// One thread's windows. Whole vectors of channels-last float32 are read where they lie, and
/// anything else is copied. Padding is never stored.
class WindowReader {
 public:
  /// For windows of at most so many pixels and channels, of an input that is not dilated.
  WindowReader(const Kernels& kernels, const Product& problem, std::int64_t pixels,
               std::int64_t channels, Arena& arena);

  /// The window that some rows and columns of the result read. It is valid until the next call.
  [[nodiscard]] Window read(std::int64_t image, std::int64_t group, Range rows, Range columns,
                            Range channels) const;

  /// About the memory that some pixels of a result with stride 1 are the first to read. It is empty
  /// unless x is channels-last without gaps, and L2 has room for it.
  [[nodiscard]] Region region(Range pixels) const;

 private:
  const Kernels& kernels_;
  const Product& problem_;
  float* copy_;
};

inline bool is_channels_last_float32(const Matrix& x) {
  return x.dtype == DType::float32 && x.column_stride == 1;
}

/// The places that so many consecutive results read.
inline std::int64_t reach(const ConvAxis& axis, std::int64_t results) {
  return (results - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

}  // namespace sateen::detail::cpu
