// Fits a tile to a problem and a card.
#include "cuda/product/wgmma_tile.h"

#include "cuda/epilogue/ports.h"
#include "cuda/kernels/sparse/sparse_layout.h"
#include "cuda/quant/cells.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr std::array kSplits = {1, 2, 3, 4, 8};
constexpr int kMaxStages = 16;
constexpr int kBarrierBytes = 8;

/// Empty if the tile cannot take the matrix's layout.
std::optional<Feed> tma_feed(const Product& p, const WgmmaTile& tile, int side) {
  const int tile_rows = side == 0 ? tile.rows : tile.columns / p.parts;
  const int sharers = side == 0 ? tile.cluster_columns() : tile.cluster_rows();
  if (side == 0 && has_cells(p))
    return tile.widens || shares_gather(p, tile_rows) ? std::optional(Feed{}) : std::nullopt;
  // Three warpgroups and the gather's would leave too few registers.
  if (tile.gathers(p) && tile.warpgroups() > 2) return std::nullopt;
  if (tile.gathers(p)) return tile_rows % 64 == 0 && sharers == 1 ? gathered_feed(p) : std::nullopt;
  Feed feed = choose_feed(p, side, fits_tma);
  if (tile_rows % (feed.transposed ? 64 : 16) != 0) return std::nullopt;
  feed.box = TmaBox{(feed.transposed ? WgmmaTile::kStep : tile_rows) / sharers,
                    WgmmaTile::halves(p) ? 32 : 64};
  return feed;
}

std::string variant_name(const WgmmaTile& tile, int splits) {
  std::string name = std::to_string(tile.rows) + "x" + std::to_string(tile.columns);
  if (tile.swapped) name += "-swapped";
  if (tile.ping_pong) name += "-pingpong";
  if (tile.cluster == WgmmaTile::Cluster::down) name += "-2x1";
  if (tile.cluster == WgmmaTile::Cluster::across) name += "-1x2";
  if (tile.blocks_per_multiprocessor == 2) name += "-paired";
  if (tile.blocks_per_multiprocessor > 2) name += concat("-by", tile.blocks_per_multiprocessor);
  if (tile.widens) name += "-widened";
  if (splits > 1) name += "-split" + std::to_string(splits);
  return name;
}

/// The rows of a widened tile that keep the same columns.
int widened_rows(const Product& p, const WgmmaTile& tile) {
  return tile.widens ? std::min(p.a.sparse->pattern.v, tile.rows) : 0;
}

/// See kernels/quant/code_stage.cuh.
int code_stage_bytes(const Product& p, const WgmmaTile& tile) {
  const auto& rounding = p.b.rounding;
  const int token_bytes = rounding ? 128 + static_cast<int>(rounding->blocks) : 256;
  return p.parts * tile.rows / 64 * code_layout(*p.quantized, rounding.has_value()).cell_bytes() +
         tile.columns / p.parts * token_bytes;
}

int stage_bytes(const Product& p, const WgmmaTile& tile) {
  using kernels::SparseLayout;
  if (p.quantized) return static_cast<int>(round_up(code_stage_bytes(p, tile), 1024));
  int a_bytes = p.a.sparse ? tile.rows / 64 * SparseLayout::cell_bytes(2) : 128 * tile.rows;
  if (tile.widens) a_bytes += tile.rows / widened_rows(p, tile) * 4 * SparseLayout::kStepGroups;
  return static_cast<int>(round_up(a_bytes + 128 * tile.columns, 1024));
}

struct Fitted {
  /// Everything but the grid.
  Schedule schedule;
  int stages;
  std::int64_t units;
};

std::optional<Fitted> fit_kernel(const Gpu& gpu, Oriented oriented, const WgmmaTile& tile,
                                 bool divided) {
  const Product& p = oriented.problem;
  const int columns = tile.columns / p.parts;
  const auto a = tma_feed(p, tile, 0);
  const auto b = tma_feed(p, tile, 1);
  // A sparse result, or many results, take more registers than the largest tiles leave.
  const bool crowded = tile.accumulators() > 128 && (has_sparse_output(p) || p.outputs.size() > 2);
  // So does finding the place of each phase, where a thread has only 128.
  const bool spills =
      p.conv && p.conv->phases.filters > 0 && tile.warpgroups() == 3 && tile.accumulators() > 64;
  if (!a || !b || crowded || spills || columns * p.parts != tile.columns) return std::nullopt;

  Schedule s;
  s.family = "wgmma";
  if (p.quantized) {
    s.folder = "quant";
    s.kernel = "wgmma_codes";
  }
  s.swapped = oriented.swapped;
  s.feeds = {*a, *b};
  s.warp_columns = columns;
  s.widens = tile.widens;
  // A dense tile has one kernel, divided or not. One with cells writes its result by warpgroups
  // only if it is not, as the warps of a divided tile end in different blocks.
  const bool can_divide = has_cells(p) ? divided : tile.cluster == WgmmaTile::Cluster::split;
  const bool transposes = has_cells(p) || p.conv;
  s.group_stores = transposes && !can_divide && columns % 64 == 0;
  s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;
  // A warpgroup rounds the blocks of 128 features that it holds.
  const bool rounds = p.outputs[0].rounding.has_value();
  if (rounds && (!s.group_stores || tile.fragments() != 2)) return std::nullopt;

  // Shared memory goes first to the three stages that keep the tensor cores fed, then to the
  // epilogue's staging, then to more stages.
  const int split_barriers = 32 * tile.warpgroups();
  const int shared =
      (gpu.shared_bytes + 1024) / s.blocks_per_multiprocessor - 1024 - split_barriers;
  const int per_stage = stage_bytes(p, tile) + (tile.widens ? 3 : 2) * kBarrierBytes;
  const int per_buffer = 4 * tile.warpgroups() * kernels::slab_bytes(columns);
  if (shared < 3 * per_stage + (rounds ? 2 * per_buffer : 0)) return std::nullopt;
  const auto staging_with = [&](int depth) {
    s.ports =
        choose_ports(p, {.staged = std::min(3, (shared - 3 * per_stage) / (depth * per_buffer)),
                         .tma = true,
                         .early = tile.accumulators() > 128 ? 1 : 3,
                         .transposes = transposes,
                         .group_stores = s.group_stores});
    return count_staged(s.ports) * depth * per_buffer;
  };
  // A sparse step is short, so a fourth stage is worth more than double staging buffers.
  const bool is_tight = has_cells(p) && !rounds && tile.blocks_per_multiprocessor == 1 &&
                        4 * per_stage + staging_with(1) * 2 > shared;
  const int depth = is_tight ? 1 : 2;
  const int staging = staging_with(depth);
  const int stages = std::min(kMaxStages, (shared - staging) / per_stage);

  s.launch.threads = 32 * (4 * tile.warpgroups() + tile.feeding_warps(p));
  s.launch.shared_bytes = stages * per_stage + staging + split_barriers;
  s.settings = {{"kWarpgroups", tile.warpgroups()},
                {"kFragments", tile.fragments()},
                {"kPingPong", tile.ping_pong},
                {"kClusterRows", tile.cluster_rows()},
                {"kClusterColumns", tile.cluster_columns()},
                {"kSplitK", can_divide},
                {"kSwapped", s.swapped},
                {"kHalved", WgmmaTile::halves(p)},
                {"kStages", stages},
                {"kStagingDepth", depth},
                {"kWidenedV", widened_rows(p, tile)},
                {"kWidenedM", tile.widens ? p.a.sparse->pattern.m : 0},
                {"kProducers", tile.producers(p)},
                {"kRebalance", tile.rebalances(p)}};
  if (p.quantized) s.settings.emplace_back("kPieceColumns", tile.piece_width(p));

  const std::int64_t units =
      divide_into_units(s, p, tile.rows * tile.cluster_rows(), columns * tile.cluster_columns());
  // Gathering rows are cheap, so a wave takes many of them and few columns.
  if (tile.gathers(p)) s.band = std::min(s.unit_rows, 2 * s.band);
  // A divided tile's sums pass through the stages, seven warps' worth at most.
  if (can_divide && 7 * 128 * tile.accumulators() > stages * stage_bytes(p, tile))
    return std::nullopt;
  // TMA's coordinates have 32 bits, as have the counts of a divided product's blocks and of the
  // steps to widen.
  if (s.wide_indices || units >= 1 << 27 || (tile.widens && units * tile.steps(p) >= 1L << 31))
    return std::nullopt;
  return Fitted{std::move(s), stages, units};
}

}  // namespace

void add_wgmma_tile(const Gpu& gpu, Oriented oriented, const WgmmaTile& tile, bool reserve,
                    std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  auto fitted = fit_kernel(gpu, oriented, tile, false);
  for (const int splits : kSplits) {
    if (splits == 2 && has_cells(p)) fitted = fit_kernel(gpu, oriented, tile, true);
    if (!fitted ||
        (splits > 1 && (tile.cluster != WgmmaTile::Cluster::split || 2L * splits > tile.steps(p))))
      break;
    Schedule s = fitted->schedule;
    s.reserve = reserve;
    s.variant = variant_name(tile, splits);
    s.splits = splits;
    s.launch.cluster = tile.cluster_rows() * tile.cluster_columns() * splits;
    // Blocks are persistent, except that a cluster which divides k takes one tile.
    const int resident = gpu.multiprocessors * tile.blocks_per_multiprocessor / s.launch.cluster;
    const auto clusters =
        splits > 1 ? fitted->units : std::min<std::int64_t>(fitted->units, resident);
    s.launch.grid[0] = static_cast<unsigned>(clusters * s.launch.cluster);
    s.microseconds = p.quantized ? estimate_with_codes(gpu, p, tile, s)
                                 : estimate_microseconds(gpu, p, tile, fitted->stages, s);
    schedules.push_back(std::move(s));
  }
}

}  // namespace sateen::detail::cuda
