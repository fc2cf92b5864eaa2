// Attention's loop nest. A strip's scores stay in L1 from one product to the other.
//
//   task: some strips of the heads that share k and v
//     block of keys                                  key_block.h
//       strip of up to 6 queries: q @ k.T, the running softmax, weights @ v
//         after its last block: divide by the total, and the epilogue
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/attention/key_block.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/runtime/partition.h"

namespace sateen::detail::cpu {

/// The grid's rows count the strips of all of a group's entries, and `rows` cuts one entry into
/// strips. Only the grid depends on the threads, so the bits do not.
Partition attention_tasks(const Kernels& kernels, const Attention& problem, const Demand& demand);

/// The entries of a group share k, v and the length.
Batch sharing_keys(const Attention& problem);

/// One thread's share of a call.
class AttentionWorker {
 public:
  AttentionWorker(const Kernels& kernels, const Attention& problem, KeyReading reading,
                  const Partition& parts, Epilogue& epilogue, Arena& arena);

  void run(std::int64_t task);

 private:
  /// Some queries of the selected entry, and what they have gathered so far.
  struct Strip {
    std::int64_t row;
    int rows;
    RunningSoftmax* running;
    Rows sums;
  };

  void run_group(std::int64_t group, Range strips);
  void select(std::int64_t entry);
  [[nodiscard]] std::int64_t length_of(std::int64_t entry) const;
  /// How many keys a row sees. It may be negative.
  [[nodiscard]] std::int64_t seen_by(std::int64_t row, std::int64_t length) const;
  void attend(const Strip& strip, Range keys, std::int64_t length);
  [[nodiscard]] Rows read_queries(const Strip& strip) const;
  [[nodiscard]] Strided read_mask(const Strip& strip, Range keys) const;
  void finish(const Strip& strip, bool saw_keys);

  const Kernels& kernels_;
  const Attention& problem_;
  const Partition& parts_;
  Epilogue& epilogue_;
  std::int64_t block_keys_;
  KeyBlock block_;
  Rows queries_;
  Rows products_;
  Rows mask_copy_;
  /// With several blocks, each strip of a task has its own of these two.
  bool keeps_strips_;
  Rows sums_;
  RunningSoftmax* running_;

  std::int64_t entry_ = -1;
  Strided q_;
  Strided mask_;
  PrefetchList later_;
};

}  // namespace sateen::detail::cpu
