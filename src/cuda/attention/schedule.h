// One way to run attention: a kernel, and how the problem is divided among its blocks.
#pragma once

#include <vector>

#include "cuda/jit/config.h"
#include "cuda/runtime/tensor_map.h"

namespace sateen::detail::cuda {

struct AttentionSchedule : KernelConfig {
  /// The rows of a unit, and the keys of a block.
  int rows = 0;
  int keys = 0;
  /// Whether one block holds all the keys.
  bool whole_row = false;
  /// The keys have 2 to this power of shares. A second launch merges them.
  int split_bits = 0;
  /// Set if TMA reads q, k and v: the columns that it takes at a time.
  int depth_chunk = 0;
  int value_chunk = 0;

  [[nodiscard]] bool by_tma() const { return depth_chunk > 0; }
  [[nodiscard]] std::int64_t units(const Attention& problem) const;
};

/// The heads that a block takes one after the other, so that its warps see whole blocks of the
/// features that they round.
int heads_together(const Attention& problem);

/// Each `split_bits` that is worth trying with units of so many rows, from 0 up. It is the same for
/// all problems that share a tuning key.
std::vector<int> key_splits(const Gpu& gpu, const Attention& problem, int rows);

/// The problem as the first launch sees it if the keys are split: it has no epilogue.
Attention without_epilogue(Attention problem);

/// Completes a schedule's name, and adds it unless it has more units than a launch can count.
void add_schedule(AttentionSchedule schedule, const Attention& problem,
                  std::vector<AttentionSchedule>& schedules);

void add_wgmma_schedules(const Gpu& gpu, const Attention& problem,
                         std::vector<AttentionSchedule>& schedules);
void add_warp_schedules(const Gpu& gpu, const Attention& problem,
                        std::vector<AttentionSchedule>& schedules);

/// Never empty. Throws ValueError for a problem too large to launch.
std::vector<AttentionSchedule> attention_schedules(const Gpu& gpu, const Attention& problem);

}  // namespace sateen::detail::cuda
