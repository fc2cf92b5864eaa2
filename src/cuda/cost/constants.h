// The constants of the products' and convolutions' cost models, which tables.inc has for each card.
#pragma once

#include "core/cost_table.h"
#include "cuda/runtime/gpu.h"

namespace sateen::detail::cuda {

/// In microseconds unless they say otherwise.
struct Costs {
  // Memory, and copies before a product.
  double bytes_per_microsecond;  ///< In products that stream a weight.
  double copy_launch;
  double copy_passes;  ///< A copy takes as long as moving its bytes this many times.

  // wgmma: a step along k.
  double wgmma_clock;       ///< Cycles in a microsecond.
  double wgmma_throttling;  ///< How much the clock falls when the whole chip draws power.
  double wgmma_reading_a;   ///< The cycles in which an instruction reads its 64 rows of a.
  double wgmma_latency_of_l2;
  double wgmma_latency_of_memory;
  double wgmma_lines_from_l2;    ///< In a microsecond.
  double wgmma_straddling_line;  ///< In lines, for a pitch that is no multiple of 64 elements.
  double wgmma_misaligned_line;  ///< And of 16.
  double wgmma_shared_line;      ///< Where every block asks for the same few.

  // wgmma: the epilogue, in picoseconds for an element but for the first.
  double wgmma_epilogue_start;
  double wgmma_element;
  double wgmma_instruction;
  double wgmma_crowded_instruction;
  double wgmma_element_stored_alone;
  double wgmma_element_of_narrow_slab;

  // wgmma: the launch.
  double wgmma_launch;
  double wgmma_small_launch;  ///< Of blocks that share a multiprocessor.
  double wgmma_cluster_launch;
  double wgmma_split;                ///< For each wave.
  double wgmma_split_sum;            ///< For 64 columns of each further part.
  double wgmma_split_of_warpgroups;  ///< More for 64 columns, if a block has several.
  double wgmma_empty_line;
  double wgmma_padded_line;
  double wgmma_sharing_b;    ///< For each step.
  double wgmma_last_stores;  ///< The share of their time that shows.
  double wgmma_swapped;

  // wgmma with a sparse operand.
  double sparse_instruction_cycles;
  double sparse_filling_line;  ///< Cycles.
  double sparse_widening_row;  ///< Cycles.
  double sparse_lines_from_l2;
  double sparse_gathered_line;
  double sparse_gathered_line_alone;  ///< With one multiplying warpgroup.
  double sparse_widening_feed;
  double sparse_crowded_instruction;
  double sparse_overlapped_instruction;
  double sparse_residual_element;
  double sparse_split;  ///< In the place of wgmma_split.
  double sparse_uneven_clusters;

  // wgmma with a sparse weight in registers, for a warpgroup's 64 rows and 64 tokens.
  double held_launch;
  double held_loading;  ///< One step of the rows.
  double held_step;
  double held_gathered_step;  ///< More, once for the block.
  double held_epilogue;
  double held_instruction;

  // wgmma with a quantised weight.
  double code_bytes_per_microsecond;
  double code_lines_from_l2;
  double code_throttling;
  double code_reading_bytes;  ///< The cycles in which an instruction reads a from shared memory.
  double code_reading_registers;
  double code_sparse_slowdown;    ///< Of an instruction.
  double code_decoding_cycles;    ///< For each instruction.
  double code_decoding_alone;     ///< How much longer that takes with no other warp to fill in.
  double code_promotion_cycles;   ///< For each sum.
  double code_promotion_latency;  ///< Cycles.
  /// The share of decoding and promoting that the tensor cores wait for.
  double code_exposed_work;
  double code_epilogue_start;
  double code_element_cycles;
  double code_residual_cycles;
  double code_hidden_epilogue;  ///< The share of it that ping-pong does not hide.
  double code_split;
  double code_split_sum;
  double code_uneven_clusters;

  // strip.
  double strip_bytes_per_microsecond;  ///< Of a 16-bit weight.
  double strip_step_cycles;
  double strip_token_cycles;
  double strip_latency;
  double strip_warp;  ///< For each of a block's.
  double strip_misfit;
  double strip_lone_block;  ///< For each wave of blocks that leave no room for another.
  double strip_norm;
  double strip_launch;

  // mma.sync. For each tile, the share of the multiprocessor's peak that it reaches.
  double mma_128x128;
  double mma_128x64;
  double mma_128x32;
  double mma_128x16;
  double mma_64x64;
  double mma_32x32_deep;
  double mma_16x32_deep;  ///< And 32x16.
  double mma_32x32;
  double mma_sparse_128x128;
  double mma_sparse_64x128;
  double mma_sparse_32x128;
  double mma_sparse_16x128;
  double mma_span_192x32;
  double mma_span_128x32;
  double mma_span_64x32;
  double mma_span_128x16;
  double mma_clock;
  double mma_shifted_fragment;  ///< Cycles.
  double mma_patch_cycles;      ///< For each warp's step in a convolution.
  double mma_element;           ///< Instructions.
  double mma_element_stored_alone;
  double mma_latency;
  double mma_warps_to_fill;  ///< With fewer, a block cannot keep its multiprocessor busy.
  double mma_block_start;
  double mma_warp_cycles;  ///< Of a multiprocessor, for a warp to find its place.
  double mma_launch;

  // fma. For each tile, the share of the peak.
  double fma_128x256;
  double fma_128x128;
  double fma_64x64;
  double fma_32x32;
  double fma_32x16_deep;
  double fma_latency_cycles;  ///< What a block alone on its multiprocessor waits for each step.
  double fma_launch;

  // direct.
  double direct_clock;
  double direct_finish_cycles;
  double direct_latency;
  double direct_round;  ///< The latency of a round of loads.
  double direct_launch;

  // gather.
  double gather_line_cycles;
  double gather_step_cycles;
  double gather_latency;
  double gather_launch;

  // depthwise.
  double depthwise_thread_instructions;
  double depthwise_clock;
  double depthwise_latency;
  double depthwise_passes;
  double depthwise_launch;

  // stem.
  double stem_gather_cycles;
  double stem_grouped_gather_cycles;
  double stem_latency;
  double stem_launch;

  // halo. Cycles are a multiprocessor's.
  double halo_load_cycles;     ///< For an ldmatrix.
  double halo_product_cycles;  ///< For an mma.sync.
  double halo_piece_cycles;    ///< For 16 bytes of x.
  double halo_filter_cycles;   ///< And of the filters.
  double halo_element_cycles;
  double halo_tile_cycles;
  double halo_alone;  ///< How much longer a tile takes with no other beside it.
  double halo_latency;
  double halo_launch;

  // Winograd. For each tile, a step of channels in float32 and in 16 bits.
  double winograd_16x32;
  double winograd_32x32;
  double winograd_32x64;
  double winograd_half_16x32;
  double winograd_half_32x32;
  double winograd_half_32x64;
  double winograd_finished_tiles;  ///< In a microsecond, of one filter each.
  double winograd_passes;
  double winograd_split;
  double winograd_launch;
};

const Costs& costs_of(const Gpu& gpu);
CostsInUse costs_in_use(const Gpu& gpu);

}  // namespace sateen::detail::cuda
