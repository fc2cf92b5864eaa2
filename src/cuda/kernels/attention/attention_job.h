// The arguments of the attention kernels. Both the host and they include this.
#pragma once

#include "cuda/kernels/common/job.h"

namespace sateen::kernels {

enum class MaskKind { none, boolean, additive };

/// How a row of the mask lies in memory.
enum class MaskAccess { strided, contiguous, pairs };

struct AttentionJob : JobBase {
  static constexpr const char* kName = "AttentionJob";

  template <class View>
  struct Inputs {
    View q, k, v, mask, lengths;
  };

  int keys;
  int depth;
  float scale;
  /// A unit of work is one tile of rows with one share of the keys. Tiles in a batch entry, batch
  /// entries, and units in all. Config::kHeads neighbouring entries count as one.
  int tiles, entries, units;
  /// Entries whose causal tiles are visited together, so that their keys stay in L2.
  int band;
  /// The keys have 2 to this power of shares.
  int split_bits;
  /// Whether no two units read the same keys.
  bool read_once;
  /// For a rounded result: the tokens of all sequences, and their scale if they share one.
  int all_tokens;
  float token_scale;

  /// If they have several, each leaves its sums here, in [entries, m, shares, kWarpColumns] floats,
  /// and its largest score and total weight in [entries, m, shares, 2].
  float* partial_sums;
  float* partial_weights;
};

/// See prologue.cuh.
template <class MapList>
struct AttentionJobWith : AttentionJob {
  MapList prologue;
};

}  // namespace sateen::kernels
