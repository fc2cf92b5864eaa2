// Chooses what a sparse matrix keeps, by the rule of SparseBackend::prune.
#pragma once

#include <cstdint>

#include "core/sparse.h"
#include "cpu/simd/kernels.h"
#include "cpu/sparse/layout.h"

namespace sateen::detail::cpu {

/// Fills a matrix of the array's size and type.
void prune_into(const Kernels& kernels, const TensorView& dense, const TensorView* scores,
                const Sparse& to);

/// Rounds up to kTileColumns values to `dtype`, and writes what "2:4" keeps of them from `column`
/// on. They start on a group, and end on one or with the row.
void prune_piece(const Kernels& kernels, float* values, int count, DType dtype, const SparseRow& to,
                 std::int64_t column);

}  // namespace sateen::detail::cpu
