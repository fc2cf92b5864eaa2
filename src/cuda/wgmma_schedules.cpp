// The tiles of kernels/wgmma_kernel.cuh, and how each is fitted to a problem.
#include "core/support.h"
#include "cuda/layout.h"
#include "cuda/ports.h"
#include "cuda/wgmma_tile.h"

namespace sateen::detail::cuda {
namespace {

using Cluster = WgmmaTile::Cluster;

constexpr WgmmaTile ping_pong(int rows, int columns, Cluster cluster = Cluster::none) {
  return {.rows = rows, .columns = columns, .cluster = cluster, .ping_pong = true};
}
constexpr WgmmaTile paired(int rows, int columns, bool swapped = false) {
  return {.rows = rows, .columns = columns, .blocks_per_multiprocessor = 2, .swapped = swapped};
}

// The cost model picks among these eleven, which bounds the kernels that one layer can compile.
constexpr std::array kUsualTiles = {ping_pong(128, 192, Cluster::across),
                                    ping_pong(128, 160),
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
constexpr std::array kReserveTiles = {WgmmaTile{256, 128, Cluster::across},
                                      WgmmaTile{128, 256, Cluster::down},
                                      ping_pong(128, 192, Cluster::down),
                                      ping_pong(128, 192),
                                      ping_pong(128, 96),
                                      ping_pong(64, 128),
                                      WgmmaTile{128, 64},
                                      paired(64, 128),
                                      paired(64, 16),
                                      paired(64, 32, true)};

constexpr int kStagingDepth = 2;
constexpr std::array kSplits = {1, 2, 3, 4, 8};
constexpr int kMaxStages = 16;
constexpr int kBarrierBytesPerStage = 16;

/// Empty if the tile cannot take the matrix's layout.
std::optional<Feed> choose_feed(const Problem& p, const Matrix& matrix, std::int64_t rows,
                                int tile_rows, int sharers) {
  Feed feed;
  feed.transposed = p.k > 1 && is_column_major(matrix);
  if (feed.transposed) {
    if (tile_rows % 64 != 0) return std::nullopt;
    feed.relayout = !fits_tma(transposed(matrix), rows, p.batch);
  } else {
    feed.relayout = !fits_tma(matrix, p.k, p.batch);
  }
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
  if (splits > 1) name += "-split" + std::to_string(splits);
  return name;
}

struct Fitted {
  /// Everything but the grid.
  Schedule schedule;
  int stages;
};

std::optional<Fitted> fit_kernel(const Gpu& gpu, const Problem& p, const WgmmaTile& tile) {
  const auto a = choose_feed(p, p.a, p.m, tile.rows, tile.cluster_columns());
  const auto b = choose_feed(p, p.b, p.n, tile.columns, tile.cluster_rows());
  if (!a || !b) return std::nullopt;

  Schedule s;
  s.family = "wgmma";
  s.swapped = tile.swapped;
  s.feeds = {*a, *b};
  s.warp_columns = tile.columns;
  s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;

  // Shared memory goes first to the three stages that keep the tensor cores fed, then to the
  // epilogue's staging, then to more stages.
  const int split_barriers = 32 * tile.warpgroups();
  const int shared =
      (gpu.shared_bytes + 1024) / s.blocks_per_multiprocessor - 1024 - split_barriers;
  const int per_stage = tile.stage_bytes() + kBarrierBytesPerStage;
  const int per_port = 4 * tile.warpgroups() * kStagingDepth * kernels::slab_bytes(tile.columns);
  s.ports = choose_ports(p, {.staged = std::min(3, (shared - 3 * per_stage) / per_port),
                             .tma = true,
                             .early = tile.accumulators() > 128 ? 1 : 3});
  const int staging = count_staged(s.ports) * per_port;
  const int stages = std::min(kMaxStages, (shared - staging) / per_stage);

  // A block of three warpgroups starts with 168 registers a thread.
  const bool rebalance = tile.accumulators() > 64;
  s.launch.threads = 128 * tile.warpgroups() + (rebalance ? 128 : 32);
  s.launch.shared_bytes = stages * per_stage + staging + split_barriers;
  s.settings = {{"kWarpgroups", tile.warpgroups()},
                {"kFragments", tile.fragments()},
                {"kPingPong", tile.ping_pong},
                {"kClusterRows", tile.cluster_rows()},
                {"kClusterColumns", tile.cluster_columns()},
                {"kSplitK", tile.cluster == Cluster::split},
                {"kSwapped", tile.swapped},
                {"kStages", stages},
                {"kStagingDepth", kStagingDepth},
                {"kRebalance", rebalance}};

  const int unit_height = tile.rows * tile.cluster_rows();
  s.unit_rows = ceil_div(p.m, unit_height);
  s.unit_columns = ceil_div(p.n, std::int64_t{tile.columns} * tile.cluster_columns());
  // A wave of blocks covers about 2048 by 2048 of the result: the square that reads least.
  s.band = std::min<std::int64_t>(s.unit_rows, 2048 / unit_height);
  return Fitted{std::move(s), stages};
}

void add_tile(const Gpu& gpu, const Problem& p, const WgmmaTile& tile, bool reserve,
              std::vector<Schedule>& schedules) {
  const auto fitted = fit_kernel(gpu, p, tile);
  if (!fitted) return;
  const std::int64_t units =
      fitted->schedule.unit_rows * fitted->schedule.unit_columns * p.batch.product();
  const int resident = gpu.multiprocessors * tile.blocks_per_multiprocessor;
  // Clusters of more than two leave about one multiprocessor in eleven unused, as they cannot span
  // GPCs.
  for (const int splits : kSplits) {
    if (splits > 1 && (tile.cluster != Cluster::split ||
                       units * splits > (splits > 2 ? resident * 10 / 11 : resident) ||
                       2 * splits > ceil_div(p.k, WgmmaTile::kStep))) {
      break;
    }
    Schedule s = fitted->schedule;
    s.reserve = reserve;
    s.variant = variant_name(tile, splits);
    s.splits = splits;
    s.launch.cluster = tile.cluster_rows() * tile.cluster_columns() * splits;
    const auto clusters = std::min<std::int64_t>(units, resident / s.launch.cluster);
    s.launch.grid[0] = static_cast<unsigned>(clusters * s.launch.cluster);
    s.microseconds = estimate_microseconds(gpu, p, tile, fitted->stages, s);
    schedules.push_back(std::move(s));
  }
}

}  // namespace

void add_wgmma_schedules(const Gpu& gpu, const Problem& problem, std::vector<Schedule>& schedules) {
  if (!gpu.has_wgmma() || problem.a.dtype == DType::float32 || problem.k == 0 ||
      needs_wide_indices(problem)) {
    return;
  }
  const Problem turned = swapped(problem);
  const auto add = [&](const WgmmaTile& tile, bool reserve) {
    if (tile.swapped && problem.m > 64) return;
    add_tile(gpu, tile.swapped ? turned : problem, tile, reserve, schedules);
  };
  for (const WgmmaTile& tile : kUsualTiles) add(tile, false);
  for (const WgmmaTile& tile : kReserveTiles) add(tile, true);
}

}  // namespace sateen::detail::cuda
