// A reduction runs in two steps: the product's kernel writes partial results to the workspace, and
// a second kernel combines them in a fixed order. No atomics, so the bits never vary.
#pragma once

#include <cstddef>

#include "core/problem.h"
#include "cuda/jit/kernel.h"
#include "cuda/kernels/common/ports.h"
#include "cuda/kernels/product/reduce_job.h"

namespace sateen::detail::cuda {

class PartialResults {
 public:
  PartialResults(const Product& problem, std::size_t output, kernels::Port port, int warp_columns);

  [[nodiscard]] std::size_t output() const { return output_; }
  /// A multiple of 256.
  [[nodiscard]] std::size_t bytes() const;
  /// What the product's kernel writes in place of the output.
  [[nodiscard]] Matrix matrix_at(std::byte* workspace) const;

  /// Compiles on first use.
  const Kernel& kernel(const Gpu& gpu) const;  // NOLINT(modernize-use-nodiscard)
  void finish(const Gpu& gpu, const std::byte* workspace, std::byte* to, void* stream) const;

 private:
  std::size_t output_;
  kernels::Combine combine_;
  DType dtype_;
  Matrix partials_;
  kernels::ReduceJob job_{};
};

Source reduce_source(kernels::Combine combine, DType dtype);

}  // namespace sateen::detail::cuda
