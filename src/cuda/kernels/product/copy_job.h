// The arguments of the relayout kernel. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

/// Copies strided lines into consecutive ones, each padded with zeros to whole 16-byte pieces.
struct CopyJob {
  /// The batch axes and the axis across lines.
  static constexpr int kMaxAxes = 16;

  const char* from;
  char* to;
  long long pieces;
  long long pieces_per_line;
  long long line_length;
  /// Strides are in bytes.
  long long element_stride;
  /// The axes that count lines, innermost first.
  long long axes;
  /// Set if the source runs along axis 0, in aligned pieces of eight 16-bit elements.
  long long transposes;
  long long sizes[kMaxAxes];    // NOLINT(modernize-avoid-c-arrays): NVRTC has no std::array.
  long long strides[kMaxAxes];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace sateen::kernels
