// The arguments of the kernel that ends a reduction. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

struct ReduceJob {
  static constexpr int kThreads = 1024;
  static constexpr int kMaxAxes = 16;

  /// [partials][results].
  const float* from;
  char* to;
  long long partials;
  long long results;
  /// Results that a block takes, a power of two; the rest of its threads divide the partials.
  long long width;
  /// The axes of the results, innermost first. Strides are in bytes.
  long long axes;
  long long sizes[kMaxAxes];    // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array.
  long long strides[kMaxAxes];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace sateen::kernels
