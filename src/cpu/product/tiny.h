// The loop for a small b. A tile is as many whole batch entries as fit, one after another without
// gaps, so bookkeeping and the epilogue cost the same for 80 products of 3 by 3 as for one.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/epilogue/stack.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Whether the loop can run the problem. It does not depend on m.
bool is_tiny(const Product& problem);

/// The largest tile. It has all the columns, and all the rows if it has several entries.
struct TinyTile {
  explicit TinyTile(const Product& problem);

  int entries;
  int rows;
};

/// One thread's share of a call.
class TinyWorker {
 public:
  TinyWorker(const Kernels& kernels, const Product& problem, const Partition& parts,
             Epilogue& epilogue, Arena& arena);

  void run(std::int64_t task);

 private:
  /// Room for one stack as float32.
  struct Copy {
    float* data;
    const std::byte* source = nullptr;
    int size = 0;
  };

  void multiply(std::int64_t entry, const Tile& tile);
  /// The stack itself if it is `usable`, or else a copy, which is not made twice in a row.
  StackedProduct::Factor read(Stack stack, bool usable, Copy& copy) const;

  const Kernels& kernels_;
  const Product& problem_;
  const Partition& parts_;
  Epilogue& epilogue_;
  TinyTile largest_;
  Copy a_;
  Copy b_;
  float* sums_;
  PrefetchList prefetches_;
};

}  // namespace sateen::detail::cpu
