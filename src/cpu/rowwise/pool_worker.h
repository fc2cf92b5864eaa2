// Max pooling, with the channels in the lanes.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"

namespace sateen::detail::cpu {

/// One thread's share of a call.
class PoolWorker {
 public:
  using Kind = Pooling;
  static constexpr const char* kConfig = "cpu-pool:lanes";

  /// On one core.
  static double cycles(const Kernels& kernels, const Pooling& problem);

  PoolWorker(const Kernels& kernels, const Pooling& problem, const Batch& batch, Epilogue& epilogue,
             Arena& arena);

  /// An entry is one row of a result's image, and its rows are pixels.
  void run(std::int64_t entry, Range pixels);

 private:
  /// The rows of an image that an entry's windows cover.
  struct Lines {
    Strided first;
    std::int64_t stride;
    std::int64_t count;
  };

  void pool_in_place(const Lines& x, Range pixels, Range channels, Rows to) const;
  void pool_copies(const Lines& x, Range pixels, Range channels, Rows to) const;

  const Kernels& kernels_;
  const Pooling& problem_;
  Epilogue& epilogue_;
  Rows tile_;
  Rows copy_;
};

}  // namespace sateen::detail::cpu
