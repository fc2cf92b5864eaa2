// The arguments of the pooling kernel. Both the host and the kernel include this.
#pragma once

#include "cuda/kernels/common/job.h"

namespace sateen::kernels {

/// As in core/problem.h.
struct PoolAxis {
  int input, size, stride, before;
};

struct PoolJob : JobBase {
  static constexpr const char* kName = "PoolJob";

  template <class View>
  struct Inputs {
    View x;
  };

  PoolAxis height, width;
};

}  // namespace sateen::kernels
