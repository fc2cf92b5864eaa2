// The host's side of kernels/sparse_layout.h.
#pragma once

#include "core/sparse.h"
#include "cuda/kernels/sparse/sparse_layout.h"

namespace sateen::detail::cuda {

kernels::SparseLayout sparse_layout(const SparseForm& form, DType dtype);
std::int64_t padded_rows(const SparseForm& form);
std::size_t storage_bytes(const SparseForm& form, DType dtype);

/// The storage's bytes, in host memory, and back.
std::vector<std::byte> to_storage(const Portable& portable);
Portable from_storage(const std::vector<std::byte>& storage, const SparseForm& form, DType dtype);

}  // namespace sateen::detail::cuda
