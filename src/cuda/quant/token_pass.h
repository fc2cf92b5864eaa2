// The launch before a quantised product that rounds its tokens, or puts their features in the
// weight's order.
#pragma once

#include "core/problem.h"
#include "cuda/jit/kernel.h"
#include "cuda/kernels/quant/code_job.h"

namespace sateen::detail::cuda {

class TokenPass {
 public:
  TokenPass(const Product& problem, kernels::TokenForm form);

  /// Of the workspace: a multiple of 256, and 0 if the product reads x where it lies.
  [[nodiscard]] std::int64_t bytes() const;
  /// The tokens as the product reads them. Two bytes of codes count as one element.
  [[nodiscard]] Matrix tokens(const Product& problem, std::byte* workspace) const;
  /// Each token's scale as an operand, if it has one scale.
  [[nodiscard]] std::optional<Matrix> scales(const Product& problem, std::byte* workspace) const;

  [[nodiscard]] std::string step() const;
  [[nodiscard]] Source source() const { return source_; }
  /// `order` is the weight's, or null.
  void launch(const Kernel& kernel, const Product& problem, const std::byte* order,
              std::byte* workspace, void* stream) const;

 private:
  [[nodiscard]] std::int64_t scales_offset() const { return layout_.scales() * size_; }

  kernels::TokenLayout layout_;
  kernels::TokenForm form_;
  DType dtype_;
  /// Of what is written for a feature.
  int size_;
  int lanes_;
  bool needed_;
  Source source_;
};

/// The address that lies `bytes` further on. Without one, as when planning, it still gives the
/// alignment.
inline std::byte* offset_from(std::byte* address, std::int64_t bytes) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) + bytes);
}

}  // namespace sateen::detail::cuda
