// Attention's loop nest. A strip's scores stay in L1 from one product to the other.
//
//   task: some strips of the heads that share k and v, and a segment of the keys
//     block of keys
//       strip of up to 6 queries: q @ k.T, the running softmax, weights @ v
//         after its last block: divide by the total, and the epilogue
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/attention/key_block.h"
#include "cpu/attention/segments.h"
#include "cpu/epilogue/epilogue.h"
#include "cpu/runtime/partition.h"

namespace sateen::detail::cpu {

/// The grid's columns are the segments, and its rows count the strips of all of a group's entries.
/// Neither a strip nor a segment depends on the threads, so the bits do not.
Partition attention_tasks(const Kernels& kernels, const Attention& problem, const Demand& demand);

/// The entries of a group share k, v and the length.
Batch sharing_keys(const Attention& problem);

/// One thread's share of a call.
class AttentionWorker {
 public:
  AttentionWorker(const Kernels& kernels, const Attention& problem, KeyReading reading,
                  const Segments& segments, const Partition& parts, Epilogue& epilogue,
                  Arena& arena);

  void run(std::int64_t task);

 private:
  /// Some queries of the selected entry.
  struct Strip : Gathered {
    std::int64_t row;
    int rows;
  };

  /// What a group's entries share.
  struct Group {
    std::int64_t first_entry;
    Strided k;
    Strided v;
    std::int64_t length;
  };

  [[nodiscard]] Group group_at(std::int64_t index) const;
  void run_segment(std::int64_t index, std::int64_t segment, Range strips);
  void look_ahead(const Group& group, Range keys, std::int64_t strips);
  void select(std::int64_t entry);
  /// How many keys a row sees. It may be negative.
  [[nodiscard]] std::int64_t seen_by(std::int64_t row, std::int64_t length) const;
  /// `first` says that the strip has gathered nothing yet.
  void attend(const Strip& strip, Range keys, std::int64_t length, bool first);
  [[nodiscard]] Rows read_queries(const Strip& strip) const;
  [[nodiscard]] Strided read_mask(const Strip& strip, Range keys) const;
  void finish(const Strip& strip);

  const Kernels& kernels_;
  const Attention& problem_;
  const Segments& segments_;
  const Partition& parts_;
  Epilogue& epilogue_;
  std::int64_t block_keys_;
  KeyBlock block_;
  Rows queries_;
  Rows products_;
  Rows mask_copy_;
  /// Whether each strip of a task has its own place in `gathered_`, to wait for the next block.
  bool keeps_strips_;
  GatheredStrips gathered_;

  std::int64_t entry_ = -1;
  Strided q_;
  Strided mask_;
  PrefetchList later_;
  Lookahead next_keys_;
  Lookahead next_values_;
};

}  // namespace sateen::detail::cpu
