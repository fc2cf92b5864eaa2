// The tiles of kernels/attention/wgmma_attention_kernel.cuh, and how each is fitted to a problem.
#include <array>
#include <optional>

#include "core/support.h"
#include "cuda/attention/cost.h"
#include "cuda/epilogue/ports.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int warpgroups;
  int keys;
  int blocks_per_multiprocessor = 1;
  bool whole_row = false;

  [[nodiscard]] int rows() const { return 64 * warpgroups; }
  [[nodiscard]] bool turns() const { return warpgroups > 1 && !whole_row; }

  /// A multiprocessor's four schedulers each have 512 registers for a lane of their warps. Alone on
  /// it, several warpgroups take those of the producer.
  [[nodiscard]] bool rebalances() const { return warpgroups > 1 && blocks_per_multiprocessor == 1; }
  [[nodiscard]] int warps() const { return 4 * warpgroups + (rebalances() ? 4 : 1); }
  [[nodiscard]] int registers() const {
    if (rebalances()) return warpgroups == 2 ? 232 : 160;
    const auto on_a_scheduler = static_cast<int>(ceil_div(warps() * blocks_per_multiprocessor, 4));
    return 512 / on_a_scheduler / 8 * 8;
  }
};

constexpr std::array kRunningTiles = {Tile{3, 128},    Tile{2, 128},   Tile{3, 64},  Tile{2, 64},
                                      Tile{1, 128, 2}, Tile{1, 64, 3}, Tile{1, 128}, Tile{1, 64}};

// 208 keys are the 197 tokens of a vision transformer, rounded up to wgmma's step.
constexpr std::array kWholeRows = {64, 128, 208, 256};
/// Warpgroups, and blocks on a multiprocessor.
constexpr std::array<std::pair<int, int>, 5> kWholeRowBlocks = {
    {{1, 2}, {1, 3}, {1, 4}, {2, 1}, {2, 2}}};

constexpr int kMostStages = 4;
constexpr int kStageBarrierBytes = 16;
constexpr int kStagingDepth = 2;

/// The wider swizzle, unless that would pad a row by more.
int chunk_for(std::int64_t columns) { return round_up(columns, 32) % 64 == 0 ? 64 : 32; }

/// The scores, the sums and the packed weights are live together, except that a whole row's scores
/// are gone before its sums exist. Addresses, the softmax's state and a mask take the rest.
bool fits_registers(const Attention& p, const Tile& tile, int columns) {
  const int scores = tile.keys / 2;
  // One instruction must fit in the registers that a thread has at the launch.
  if (tile.warpgroups == 3 && std::max(tile.keys, columns) > 192) return false;
  const int rest = columns / 2 + tile.keys / 4;
  return (tile.whole_row ? std::max(scores, rest) : scores + rest) + (p.mask ? 48 : 32) <=
         tile.registers();
}

std::optional<AttentionSchedule> fit(const Gpu& gpu, const Attention& p, const Tile& tile) {
  AttentionSchedule s;
  s.family = "wgmma";
  s.kernel = "wgmma_attention";
  s.rows = tile.rows();
  s.keys = tile.keys;
  s.whole_row = tile.whole_row;
  s.depth_chunk = chunk_for(p.depth);
  s.value_chunk = chunk_for(p.n);
  s.warp_columns = static_cast<int>(round_up(p.n, s.value_chunk));
  s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;
  s.group_stores = s.warp_columns % 64 == 0;
  if (tile.turns()) s.variant += "-pingpong";
  if (tile.blocks_per_multiprocessor > 1)
    s.variant += concat("-by", tile.blocks_per_multiprocessor);
  if (!fits_registers(p, tile, s.warp_columns)) return std::nullopt;

  // Shared memory goes first to one stage of q and two of k and v (one, for a whole row), then to
  // the epilogue's staging, to a second stage of q, and to more stages.
  const auto depth = static_cast<int>(round_up(p.depth, s.depth_chunk));
  const int query_stage = 2 * s.rows * depth + kStageBarrierBytes;
  const int stage = 2 * s.keys * (depth + s.warp_columns) + 2 * kStageBarrierBytes;
  const int per_port = 4 * tile.warpgroups * kStagingDepth * kernels::slab_bytes(s.warp_columns);
  const int shared = (gpu.shared_bytes + 1024) / tile.blocks_per_multiprocessor - 1024;
  int stages = tile.whole_row ? 1 : 2;
  int spare = shared - query_stage - stages * stage;
  if (spare < (p.outputs[0].rounding ? per_port : 0)) return std::nullopt;
  s.ports = choose_ports(p, {.staged = std::min(2, spare / per_port),
                             .tma = true,
                             .transposes = true,
                             .group_stores = s.group_stores});
  spare -= count_staged(s.ports) * per_port;
  int query_stages = 1;
  // A whole row needs a stage of q for each of k and v.
  for (; stages < kMostStages || query_stages == 1; ++stages, spare -= stage) {
    if ((tile.whole_row || query_stages == 1) && spare >= query_stage) {
      ++query_stages;
      spare -= query_stage;
    }
    if (spare < stage) break;
  }

  s.launch.threads = 32 * tile.warps();
  s.launch.shared_bytes = shared - spare;
  s.settings = {{"kDepthChunk", s.depth_chunk},   {"kValueChunk", s.value_chunk},
                {"kQueryStages", query_stages},   {"kStages", stages},
                {"kStagingDepth", kStagingDepth}, {"kTurns", tile.turns()},
                {"kRebalance", tile.rebalances()}};
  return s;
}

void add_tile(const Gpu& gpu, const Attention& p, const Tile& tile,
              std::vector<AttentionSchedule>& schedules) {
  const bool can_split = tile.warpgroups == 1 && !tile.whole_row && !p.outputs[0].rounding;
  for (const int bits : can_split ? key_splits(gpu, p, tile.rows()) : std::vector{0}) {
    auto s = fit(gpu, bits > 0 ? without_epilogue(p) : p, tile);
    if (!s) continue;
    s->split_bits = bits;
    s->launch.grid[0] = static_cast<unsigned>(std::min<std::int64_t>(
        s->units(p), 1L * gpu.multiprocessors * s->blocks_per_multiprocessor));
    s->microseconds = estimate_microseconds(gpu, p, *s);
    add_schedule(std::move(*s), p, schedules);
  }
}

}  // namespace

void add_wgmma_schedules(const Gpu& gpu, const Attention& p,
                         std::vector<AttentionSchedule>& schedules) {
  if (!gpu.has_wgmma() || size_of(p.q.dtype) != 2 || p.keys == 0 ||
      !fits_tma(p.q, p.depth, p.batch) || !fits_tma(p.k, p.depth, p.batch) ||
      !fits_tma(p.v, p.n, p.batch)) {
    return;
  }
  if (p.keys <= kWholeRows.back()) {
    const int keys = *std::ranges::lower_bound(kWholeRows, p.keys);
    for (const auto& [warpgroups, blocks] : kWholeRowBlocks) {
      add_tile(gpu, p, {warpgroups, keys, blocks, true}, schedules);
    }
  }
  for (const Tile& tile : kRunningTiles) add_tile(gpu, p, tile, schedules);
}

}  // namespace sateen::detail::cuda
