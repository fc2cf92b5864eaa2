// Normalises a strip of rows at a time: the mean, the squares about it, and the result.
#pragma once

#include <cstdint>
#include <optional>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"

namespace sateen::detail::cpu {

/// One thread's share of a call.
class NormWorker {
 public:
  using Kind = Normalization;
  static constexpr const char* kConfig = "cpu-norm:rows";

  /// On one core.
  static double cycles(const Kernels& kernels, const Normalization& problem);

  NormWorker(const Kernels& kernels, const Normalization& problem, const Batch& batch,
             Epilogue& epilogue, Arena& arena);

  void run(std::int64_t entry, Range rows);

 private:
  /// A program that `normalize` does itself: the operands that it multiplies by and then adds.
  struct Affine {
    std::optional<int> weight;
    std::optional<int> bias;
  };
  static std::optional<Affine> as_affine(const Normalization& problem);

  /// Calls `visit(column)` with each piece of the strip's rows in `strip_`.
  template <class Visit>
  void for_each_piece(const Strided& x, Visit visit);
  void measure(const Strided& x);
  void interpret(std::int64_t row, std::int64_t column);

  const Kernels& kernels_;
  const Normalization& problem_;
  const Batch& batch_;
  Epilogue& epilogue_;
  std::optional<Affine> affine_;
  bool prefetches_;
  /// A piece of x that cannot be read in place, and its first column.
  Rows copy_;
  std::int64_t copied_ = -1;
  float* tile_;
  NormStrip strip_;
};

}  // namespace sateen::detail::cpu
