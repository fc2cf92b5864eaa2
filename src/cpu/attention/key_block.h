// Some consecutive keys and their values, as the b of attention's two products.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

enum class KeyReading : std::uint8_t {
  /// Copied to float32 panels, which many queries then share.
  blocked,
  /// Where they lie and in their own type, for few queries. The features of k must be contiguous.
  stream,
};

class KeyBlock {
 public:
  /// The most keys in a block; a whole number of panels.
  static std::int64_t capacity(const Kernels& kernels, const Attention& problem);

  KeyBlock(const Kernels& kernels, const Attention& problem, KeyReading reading, Arena& arena);

  [[nodiscard]] bool copies_keys() const { return key_copy_ != nullptr; }

  /// Takes the first `keys` rows of each, unless it holds them already.
  void read(const Strided& k, const Strided& v, std::int64_t keys);

  /// products = q @ k.T, for the block's first `keys`. Both products fetch `later` meanwhile.
  void multiply_keys(Rows q, int rows, int keys, Rows products, const PrefetchList& later) const;
  /// sums = weights @ v, or sums += weights @ v.
  void multiply_values(Rows weights, int rows, int keys, Rows sums, bool accumulate,
                       const PrefetchList& later) const;

 private:
  [[nodiscard]] Panels copy(const Strided& matrix, std::int64_t rows, std::int64_t columns,
                            float* to) const;

  const Kernels& kernels_;
  const Attention& problem_;
  /// Null for a matrix that is read in place.
  float* key_copy_ = nullptr;
  float* value_copy_ = nullptr;
  Panels keys_;
  Panels values_;
  /// What it holds.
  const std::byte* k_ = nullptr;
  const std::byte* v_ = nullptr;
  std::int64_t count_ = 0;
};

}  // namespace sateen::detail::cpu
