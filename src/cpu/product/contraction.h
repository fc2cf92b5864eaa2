// Runs a plain product with the worker that its blocking needs.
#pragma once

#include <cstddef>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/product/blocking.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// A blocking and an epilogue, ready to run on any number of threads.
struct Contraction {
  const Kernels& kernels;
  Blocking blocking;
  EpilogueLayout epilogue;

  void run(const Product& problem, int max_threads) const;
  [[nodiscard]] std::size_t workspace_bytes(const Product& problem, int max_threads) const;
};

}  // namespace sateen::detail::cpu
