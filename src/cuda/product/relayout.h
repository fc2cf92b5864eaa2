// Copies of an operand with aligned, padded lines, for kernels that read 16 bytes at a time.
#pragma once

#include <cstddef>
#include <span>

#include "core/problem.h"
#include "cuda/jit/kernel.h"
#include "cuda/kernels/product/copy_job.h"

namespace sateen::detail::cuda {

class Relayout {
 public:
  /// For a matrix of `rows` by `k`. The copy's lines are its rows, or if `column_major` its
  /// columns. An axis along which the source is broadcast stays so.
  Relayout(const Matrix& source, std::int64_t rows, std::int64_t k, const Dims& batch,
           bool column_major);

  /// A multiple of 256.
  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] Matrix copy_at(std::byte* to) const;
  [[nodiscard]] kernels::CopyJob job(const std::byte* from, std::byte* to) const;

 private:
  Matrix copy_;
  kernels::CopyJob job_{};
};

Source relayout_source(DType dtype, bool wide_indices);

/// Runs up to two jobs in one launch.
void launch_relayout(const Gpu& gpu, DType dtype, std::span<const kernels::CopyJob> jobs,
                     void* stream);

/// Call after the kernel that writes a constant weight. Products read such a weight before their
/// predecessor has ended, so that must never be its writer; this empty launch lets its own
/// successor start only once the writer is complete.
void seal_constant(const Gpu& gpu, void* stream);

}  // namespace sateen::detail::cuda
