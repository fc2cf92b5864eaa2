// The arguments of the MLP kernel. Both the host and it include this.
#pragma once

#include "cuda/kernels/common/job.h"

namespace sateen::kernels {

/// As in any product with a sparse weight, the rows are features and the columns tokens. The ports
/// and scalars of `Arguments` are the second layer's.
struct MlpJob : JobBase {
  static constexpr const char* kName = "MlpJob";
  /// A thread holds two words of each vector beside its sums, which leave about ten registers.
  static constexpr int kMostVectors = 4;
  static constexpr int kMostHiddenScalars = 32;

  template <class View>
  struct Inputs {
    View up, down;
  };

  long long tiles;
  MatrixView hidden_vectors[kMostVectors];
  float hidden_scalars[kMostHiddenScalars];
};

}  // namespace sateen::kernels
