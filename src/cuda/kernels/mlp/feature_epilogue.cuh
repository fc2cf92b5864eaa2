// A layer's program on a warp's 16 features, where the operands are vectors along the features and
// at most one matrix, which the caller reads.
#pragma once

#include "cuda/kernels/common/operations.cuh"
#include "cuda/kernels/common/slab.cuh"
#include "cuda/kernels/common/wgmma.cuh"

namespace sateen::kernels {

/// `Layer` is the part of a Config that describes a program with one result.
template <class Layer>
class FeatureEpilogue {
  static constexpr int kOperands = Layer::kOperands;
  template <int kOperand>
  static constexpr Port kPort = Layer::kPorts[1 + kOperand];

 public:
  /// The operand that is a matrix, or -1.
  static constexpr int kMatrix = [] {
    for (int i = 0; i < kOperands; ++i) {
      if (Layer::kPorts[1 + i].access != Access::per_row) return i;
    }
    return -1;
  }();

  /// Starts to read the vectors. Call before a product, which then hides their latency.
  SATEEN_INLINE void fetch(const auto* operands, int first_feature, bool exists = true) {
    static_for<kOperands>([&](auto operand) {
      if constexpr (operand != kMatrix) {
        const MatrixView& vector = operands[operand];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int feature = first_feature + 8 * half + lane_index() / 4;
          bits_[operand][half] = load_bits_if<size_of(kPort<operand>.type)>(
              exists, vector.data + feature * vector.row_stride);
        }
      }
    });
  }

  /// Replaces the matrix's elements in `values`, if there is one, with the results for eight sums.
  SATEEN_INLINE void apply(Block& values, const float* sums, const float* scalars) {
    // Unpinned, the work would move up to its inputs, and wait for them there.
    Block product;
#pragma unroll
    for (int i = 0; i < 8; ++i) product[i] = sums[i];
    pin(product);
    static_for<kOperands>([&](auto operand) {
      if constexpr (operand != kMatrix) pin(bits_[operand]);
    });
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      float operands[at_least_one(kOperands)];
      static_for<kOperands>([&](auto operand) {
        if constexpr (operand == kMatrix) {
          operands[operand] = values[i];
        } else {
          operands[operand] = to_float<kPort<operand>.type>(bits_[operand][i / 2 % 2]);
        }
      });
      Layer::apply(product + i, operands, scalars, values + i);
    }
  }

 private:
  u32 bits_[at_least_one(kOperands)][2];
};

}  // namespace sateen::kernels
