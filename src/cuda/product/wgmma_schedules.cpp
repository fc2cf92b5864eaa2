// The tiles of kernels/wgmma_kernel.cuh, and how each is fitted to a problem.
#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/sparse/sparse_layout.h"
#include "cuda/product/wgmma_tile.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using Cluster = WgmmaTile::Cluster;

constexpr WgmmaTile ping_pong(int rows, int columns, Cluster cluster = Cluster::none) {
  return {.rows = rows, .columns = columns, .cluster = cluster, .ping_pong = true};
}
constexpr WgmmaTile paired(int rows, int columns, bool swapped = false) {
  return {.rows = rows, .columns = columns, .blocks_per_multiprocessor = 2, .swapped = swapped};
}

constexpr WgmmaTile widened(WgmmaTile tile) {
  tile.widens = true;
  return tile;
}

// The cost model picks among these eleven, which bounds the kernels that one layer can compile.
constexpr std::array kUsualTiles = {ping_pong(128, 192, Cluster::across),
                                    WgmmaTile{128, 256, Cluster::down},
                                    ping_pong(128, 128, Cluster::across),
                                    ping_pong(128, 128),
                                    ping_pong(128, 64),
                                    ping_pong(64, 192),
                                    WgmmaTile{64, 128},
                                    WgmmaTile{64, 96},
                                    paired(64, 64),
                                    paired(64, 32),
                                    paired(64, 16, true)};

// Each of these is the fastest on some shapes, by a margin that only a measurement can show.
constexpr std::array kReserveTiles = {WgmmaTile{192, 192, Cluster::none},
                                      paired(64, 96),
                                      WgmmaTile{256, 128, Cluster::across},
                                      ping_pong(128, 160),
                                      WgmmaTile{128, 128},
                                      WgmmaTile{128, 96},
                                      ping_pong(128, 192, Cluster::down),
                                      ping_pong(128, 192),
                                      ping_pong(128, 96),
                                      ping_pong(64, 128),
                                      WgmmaTile{128, 64},
                                      paired(64, 128),
                                      paired(64, 16),
                                      paired(64, 32, true),
                                      WgmmaTile{128, 16, Cluster::none, true, 2, true}};

// A sparse operand is the rows. Wide tiles do best: a row costs half as much to bring in as a
// column.
constexpr std::array kSparseTiles = {WgmmaTile{256, 192, Cluster::across},
                                     WgmmaTile{192, 192, Cluster::across},
                                     ping_pong(128, 192),
                                     ping_pong(128, 128),
                                     ping_pong(64, 192),
                                     paired(64, 128),
                                     paired(64, 64),
                                     paired(64, 16)};
constexpr std::array kReserveSparseTiles = {WgmmaTile{128, 128},
                                            WgmmaTile{128, 256, Cluster::across},
                                            ping_pong(128, 192, Cluster::across)};
// For 2:4. Where blocks gather, only a measurement shows when the small ones are the best, and
// tying two blocks together costs up to a tenth more than multicast saves.
constexpr std::array kTwoOfFourTiles = {WgmmaTile{128, 256, Cluster::down},
                                        ping_pong(128, 192, Cluster::down), WgmmaTile{64, 192},
                                        WgmmaTile{64, 128}, paired(64, 32)};
constexpr std::array kGatheringTiles = {WgmmaTile{128, 256, Cluster::none}, ping_pong(64, 256)};

// Widening takes the place of a transposing launch, or of a gather that a small V makes slow.
constexpr std::array kWidenedTiles = {WgmmaTile{128, 256, Cluster::none},
                                      ping_pong(64, 192),
                                      WgmmaTile{128, 128},
                                      WgmmaTile{64, 192},
                                      WgmmaTile{64, 128},
                                      paired(64, 128),
                                      paired(64, 96),
                                      paired(64, 64),
                                      paired(64, 32)};
constexpr WgmmaTile kReserveWidenedTile = paired(64, 16);

// A convolution has many rows and often few columns. Three warpgroups fill the card with the maps
// of sizes 7 times a power of two, on which two leave a quarter of it idle.
constexpr std::array kConvTiles = {ping_pong(128, 128),
                                   ping_pong(256, 64),
                                   ping_pong(128, 64),
                                   WgmmaTile{192, 128, Cluster::none},
                                   WgmmaTile{192, 64, Cluster::across},
                                   WgmmaTile{128, 128},
                                   WgmmaTile{64, 128},
                                   paired(64, 64),
                                   paired(64, 32)};
constexpr std::array kReserveConvTiles = {WgmmaTile{128, 256, Cluster::down},
                                          ping_pong(128, 128, Cluster::across), WgmmaTile{128, 64},
                                          paired(64, 16)};

constexpr std::array kSplits = {1, 2, 3, 4, 8};
constexpr int kMaxStages = 16;
constexpr int kBarrierBytes = 8;

/// A step must cover whole groups. Past 32, nearly all that it multiplies would be zeros.
bool can_widen(const Product& p) {
  const int m = p.a.sparse->pattern.m;
  return m == 8 || m == 16 || m == 32;
}

/// Empty if the tile cannot take the matrix's layout.
std::optional<Feed> tma_feed(const Product& p, const WgmmaTile& tile, int side) {
  const int tile_rows = side == 0 ? tile.rows : tile.columns / p.parts;
  const int sharers = side == 0 ? tile.cluster_columns() : tile.cluster_rows();
  if (side == 0 && p.a.sparse)
    return tile.widens || shares_gather(p, tile_rows) ? std::optional(Feed{}) : std::nullopt;
  // Three warpgroups and the gather's would leave too few registers.
  if (tile.gathers(p) && tile.warpgroups() > 2) return std::nullopt;
  if (tile.gathers(p)) return tile_rows % 64 == 0 && sharers == 1 ? gathered_feed(p) : std::nullopt;
  Feed feed = choose_feed(p, side, fits_tma);
  if (tile_rows % (feed.transposed ? 64 : 16) != 0) return std::nullopt;
  feed.box = TmaBox{(feed.transposed ? WgmmaTile::kStep : tile_rows) / sharers, 64};
  return feed;
}

std::string variant_name(const WgmmaTile& tile, int splits) {
  std::string name = std::to_string(tile.rows) + "x" + std::to_string(tile.columns);
  if (tile.swapped) name += "-swapped";
  if (tile.ping_pong) name += "-pingpong";
  if (tile.cluster == Cluster::down) name += "-2x1";
  if (tile.cluster == Cluster::across) name += "-1x2";
  if (tile.blocks_per_multiprocessor == 2) name += "-paired";
  if (tile.widens) name += "-widened";
  if (splits > 1) name += "-split" + std::to_string(splits);
  return name;
}

/// The rows of a widened tile that keep the same columns.
int widened_rows(const Product& p, const WgmmaTile& tile) {
  return tile.widens ? std::min(p.a.sparse->pattern.v, tile.rows) : 0;
}

int stage_bytes(const Product& p, const WgmmaTile& tile) {
  using kernels::SparseLayout;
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
  if (!a || !b || crowded || columns * p.parts != tile.columns) return std::nullopt;

  Schedule s;
  s.family = "wgmma";
  s.swapped = oriented.swapped;
  s.feeds = {*a, *b};
  s.warp_columns = columns;
  s.widens = tile.widens;
  // A dense tile has one kernel, divided or not. A sparse one writes its result by warpgroups only
  // if it is not, as the warps of a divided tile end in different blocks.
  const bool can_divide = p.a.sparse ? divided : tile.cluster == Cluster::split;
  const bool transposes = p.a.sparse || p.conv;
  s.group_stores = transposes && !can_divide && columns % 64 == 0;
  s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;

  // Shared memory goes first to the three stages that keep the tensor cores fed, then to the
  // epilogue's staging, then to more stages.
  const int split_barriers = 32 * tile.warpgroups();
  const int shared =
      (gpu.shared_bytes + 1024) / s.blocks_per_multiprocessor - 1024 - split_barriers;
  const int per_stage = stage_bytes(p, tile) + (tile.widens ? 3 : 2) * kBarrierBytes;
  const int per_buffer = 4 * tile.warpgroups() * kernels::slab_bytes(columns);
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
  const bool is_tight = p.a.sparse && tile.blocks_per_multiprocessor == 1 &&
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
                {"kStages", stages},
                {"kStagingDepth", depth},
                {"kWidenedV", widened_rows(p, tile)},
                {"kWidenedM", tile.widens ? p.a.sparse->pattern.m : 0},
                {"kRebalance", tile.rebalances(p)}};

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

void add_tile(const Gpu& gpu, Oriented oriented, const WgmmaTile& tile, bool reserve,
              std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  auto fitted = fit_kernel(gpu, oriented, tile, false);
  for (const int splits : kSplits) {
    if (splits == 2 && p.a.sparse) fitted = fit_kernel(gpu, oriented, tile, true);
    if (!fitted || (splits > 1 && (tile.cluster != Cluster::split || 2L * splits > tile.steps(p))))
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
    s.microseconds = estimate_microseconds(gpu, p, tile, fitted->stages, s);
    schedules.push_back(std::move(s));
  }
}

}  // namespace

void add_wgmma_schedules(const Gpu& gpu, Oriented best, const Product* turned,
                         std::vector<Schedule>& schedules) {
  if (!gpu.has_wgmma() || best.problem.a.dtype == DType::float32 || best.problem.k == 0) return;
  const auto add = [&](const WgmmaTile& tile, bool reserve) {
    if (!tile.swapped) add_tile(gpu, best, tile, reserve, schedules);
    if (tile.swapped && turned != nullptr) add_tile(gpu, {*turned, true}, tile, reserve, schedules);
  };
  if (best.problem.conv) {
    for (const WgmmaTile& tile : kConvTiles) add(tile, false);
    for (const WgmmaTile& tile : kReserveConvTiles) add(tile, true);
    return;
  }
  if (best.problem.a.sparse) {
    for (const WgmmaTile& tile : kSparseTiles) add(tile, false);
    for (const WgmmaTile& tile : kTwoOfFourTiles) add(tile, gathers(best.problem));
    for (const WgmmaTile& tile : kGatheringTiles) add(tile, !gathers(best.problem));
    for (const WgmmaTile& tile : kReserveSparseTiles) add(tile, true);
    if (!can_widen(best.problem)) return;
    for (const WgmmaTile& tile : kWidenedTiles) add(widened(tile), false);
    add(widened(kReserveWidenedTile), true);
    return;
  }
  for (const WgmmaTile& tile : kUsualTiles) add(tile, false);
  for (const WgmmaTile& tile : kReserveTiles) add(tile, true);
}

}  // namespace sateen::detail::cuda
