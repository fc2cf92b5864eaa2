// The arguments of the pooling kernel. Both the host and the kernel include this.
#pragma once

namespace sateen::kernels {

struct PoolAxis {
  int input;
  int results;
  int stride;
  int before;
};

/// Both arrays are contiguous and channels-last, and have fewer than 2^31 pieces of 16 bytes.
struct PoolJob {
  static constexpr int kThreads = 256;

  const char* from;
  char* to;
  unsigned pieces;
  unsigned pieces_per_pixel;
  PoolAxis height;
  PoolAxis width;
};

}  // namespace sateen::kernels
