// Descriptors for the tensor memory accelerator (TMA).
#pragma once

#include <array>
#include <cstdint>

#include "core/problem.h"

namespace sateen::detail::cuda {

/// CUtensorMap.
struct alignas(64) TensorMap {
  std::array<std::uint64_t, 16> words;
};

/// What `encode(address)` writes. The driver demands 64-byte alignment, which GCC 12 does not give
/// to a value that is being returned, so it is written elsewhere and copied.
template <class Encode>
TensorMap encoded_map(Encode encode) {
  TensorMap aligned{};
  encode(&aligned);
  return {aligned.words};
}

/// What one TMA instruction copies. Its rows are 32, 64 or 128 bytes, swizzled.
struct TmaBox {
  int rows = 0;
  int columns = 0;
};

bool fits_tma_strides(const Matrix& matrix);

/// Whether TMA can reach a 16-bit matrix with rows of `columns` elements.
bool fits_tma(const Matrix& matrix, std::int64_t columns, const Dims& batch);

/// A map has one batch axis, whose step divides every batch stride. So any number of batch axes,
/// broadcast or permuted, is one coordinate: the entry's offset over this step, in elements.
std::int64_t tma_batch_step(const Matrix& matrix);

TensorMap make_tensor_map(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                          const Dims& batch, TmaBox box);

/// Whether the im2col mode can walk a convolution's patches.
bool fits_im2col(const Product& problem);

/// For `box.rows` pixels of a convolution whose result is `map` high and wide.
TensorMap make_im2col_map(const Product& problem, std::array<std::int64_t, 2> map, TmaBox box);

}  // namespace sateen::detail::cuda
