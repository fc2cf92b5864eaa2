// Packs blocks of memory, each needed for a span of steps, into one arena.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace sateen::detail::graph {

struct Lifetime {
  std::size_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaPlan {
  static constexpr std::size_t kAlignment = 256;

  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  /// The most that is needed at any one step.
  std::size_t live_bytes = 0;
};

/// The largest goes first, each into the lowest gap among those that live at the same time.
ArenaPlan plan_arena(std::span<const Lifetime> blocks);

}  // namespace sateen::detail::graph
