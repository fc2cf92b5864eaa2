// The constants of the dense products' and convolutions' cost models, which tables.inc has for each
// processor.
#pragma once

#include "core/cost_table.h"

namespace sateen::detail::cpu {

/// In cycles of a core that does two vector multiply-adds in each, unless they say otherwise.
struct Costs {
  // Dense products, and convolutions by patches.
  double bytes_per_cycle;  ///< What one core reads from memory.
  double panel_loop;       ///< A panel's loop fills and drains once for each block of k.
  double column_block;
  double fetching_a;       ///< For a vector, once for each block of columns.
  double gathering_a;      ///< For a vector that is not contiguous.
  double copying_b_to_l1;  ///< For a vector.
  double copying_b_to_l2;
  double summing_lanes;  ///< For each inner product.

  // Batches of tiny products.
  double tiny_multiply;       ///< For a vector, with one vector of columns.
  double tiny_wide_multiply;  ///< With more, which read a again.
  double tiny_entry;
  double tiny_run;

  // Winograd.
  double winograd_half_weight;  ///< For each strip and vector of weights.
  double winograd_loop;
  double winograd_transform;      ///< For a point of a vector.
  double winograd_transform_row;  ///< And more for each row of the tile.
  double winograd_transform_column;
  double winograd_tile_line;
  double winograd_store;  ///< For a vector of results beyond L2.
  double winograd_memory_bytes_per_cycle;
  double winograd_l3_bytes_per_cycle;

  // Convolutions in groups.
  double group_pixel;  ///< What the loops that take one group at a time pay for each of its pixels.
  double narrow_group_multiply;  ///< For a vector, a tap and a channel.
  double depthwise_multiply;     ///< For a vector and a tap.
  double depthwise_store;
  double depthwise_strip;
};

/// This machine's.
const Costs& costs();
CostsInUse costs_in_use();

}  // namespace sateen::detail::cpu
