// The arguments of the kernels of products and convolutions. Both the host and they include this.
#pragma once

#include "cuda/kernels/common/job.h"
#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::kernels {

/// As in core/convolution.h.
struct ConvAxis {
  long long input, results, taps, stride, dilation, before, input_dilation;
};

/// The same, with strides in bytes.
struct PhaseAxis {
  long long count, crop, results, stride;
};
struct Phases {
  long long filters, image_stride;
  PhaseAxis height, width;
};

struct Convolution {
  long long channels;
  /// Those of each tap along k.
  long long padded_channels;
  ConvAxis height, width;
  Phases phases;
};

/// As in core/problem.h.
struct TokenNorm {
  const char* weight;
  const char* bias;
  float epsilon;
};

struct ProductJob : JobBase {
  static constexpr const char* kName = "ProductJob";

  template <class View>
  struct Inputs {
    View a, b;
  };

  long long k;
  /// A unit of work is the tiles of one cluster. Units down, across, and in all batch entries.
  long long unit_rows, unit_columns, units;
  /// Rows of units that are swept together, so that a wave of blocks shares its operands in L2.
  long long band;
  /// Blocks of a cluster among which each tile's k is divided.
  long long splits;
  /// Whether the weight is packed, sparse or quantised, and so may be read before the predecessor
  /// has ended.
  long long constant_weight;
  /// For a rounded output: the scale of all its tokens, or 0.
  float token_scale;
  /// Just past the highest element of each.
  const char* a_end;
  const char* b_end;
  /// Of the operand that is sparse, if one is. Its strides count rows.
  SparseLayout sparse;
  Convolution conv;
  TokenNorm norm;
};

}  // namespace sateen::kernels
