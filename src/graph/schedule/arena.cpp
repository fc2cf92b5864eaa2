#include "graph/schedule/arena.h"

#include <algorithm>
#include <numeric>

namespace sateen::detail::graph {

ArenaPlan plan_arena(std::span<const Lifetime> blocks) {
  const auto size = [&](int block) {
    return (blocks[block].bytes + ArenaPlan::kAlignment - 1) / ArenaPlan::kAlignment *
           ArenaPlan::kAlignment;
  };
  std::vector<int> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), size);

  // The placed blocks that live at each step, and those that begin there.
  int steps = 0;
  for (const Lifetime& block : blocks) steps = std::max(steps, block.last + 1);
  std::vector<std::vector<int>> alive(steps);
  std::vector<std::vector<int>> beginning(steps);
  std::vector<std::size_t> live_bytes(steps);
  ArenaPlan plan{std::vector<std::size_t>(blocks.size())};
  for (const int block : order) {
    const auto [bytes, first, last] = blocks[block];
    if (bytes == 0) break;
    std::vector<int> neighbours = alive[first];
    for (int step = first + 1; step <= last; ++step) {
      neighbours.insert(neighbours.end(), beginning[step].begin(), beginning[step].end());
    }
    std::ranges::sort(neighbours, {}, [&](int other) { return plan.offsets[other]; });
    std::size_t& offset = plan.offsets[block];
    for (const int other : neighbours) {
      if (plan.offsets[other] >= offset + size(block)) break;
      offset = std::max(offset, plan.offsets[other] + size(other));
    }
    plan.bytes = std::max(plan.bytes, offset + size(block));
    beginning[first].push_back(block);
    for (int step = first; step <= last; ++step) {
      alive[step].push_back(block);
      plan.live_bytes = std::max(plan.live_bytes, live_bytes[step] += size(block));
    }
  }
  return plan;
}

}  // namespace sateen::detail::graph
