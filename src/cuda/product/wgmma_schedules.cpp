// The tiles of kernels/product/wgmma_kernel.cuh.
#include "cuda/product/wgmma_tile.h"

namespace sateen::detail::cuda {
namespace {

using Cluster = WgmmaTile::Cluster;

constexpr WgmmaTile widened(WgmmaTile tile) {
  tile.widens = true;
  return tile;
}

// The cost model picks among these, which bounds the kernels that one layer can compile.
constexpr std::array kUsualTiles = {ping_pong(128, 192, Cluster::across),
                                    ping_pong(128, 192, Cluster::down),
                                    WgmmaTile{128, 256, Cluster::down},
                                    WgmmaTile{128, 224, Cluster::down},
                                    ping_pong(128, 160, Cluster::across),
                                    ping_pong(128, 160, Cluster::down),
                                    ping_pong(128, 160),
                                    ping_pong(128, 128, Cluster::across),
                                    ping_pong(128, 128),
                                    WgmmaTile{192, 96, Cluster::across},
                                    WgmmaTile{128, 96, Cluster::across},
                                    ping_pong(128, 96),
                                    ping_pong(128, 64),
                                    ping_pong(64, 192),
                                    ping_pong(64, 128),
                                    WgmmaTile{64, 128},
                                    WgmmaTile{64, 96},
                                    paired(64, 96),
                                    paired(64, 64),
                                    paired(64, 32),
                                    paired(64, 16),
                                    paired(64, 16, true)};

// Each of these is the fastest on some shapes, by a margin that only a measurement can show.
constexpr std::array kReserveTiles = {WgmmaTile{256, 160, Cluster::across},
                                      WgmmaTile{192, 192, Cluster::none},
                                      WgmmaTile{256, 128, Cluster::across},
                                      WgmmaTile{128, 128},
                                      WgmmaTile{128, 96},
                                      ping_pong(128, 192),
                                      ping_pong(128, 64, Cluster::across),
                                      WgmmaTile{128, 64},
                                      paired(64, 128),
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
// of sizes 7 times a power of two, on which two leave a quarter of it idle. Wide layers are bound
// by L2 unless their tiles are the largest, which come in widths of 160, 192, 224 and 256.
constexpr std::array kConvTiles = {WgmmaTile{256, 192, Cluster::down},
                                   WgmmaTile{256, 160, Cluster::down},
                                   WgmmaTile{256, 160, Cluster::across},
                                   WgmmaTile{128, 256, Cluster::down},
                                   WgmmaTile{128, 224, Cluster::down},
                                   ping_pong(128, 192, Cluster::down),
                                   ping_pong(128, 128, Cluster::across),
                                   ping_pong(128, 128),
                                   ping_pong(256, 96, Cluster::down),
                                   ping_pong(128, 96),
                                   ping_pong(256, 64),
                                   ping_pong(128, 64),
                                   WgmmaTile{192, 192, Cluster::none},
                                   WgmmaTile{192, 128, Cluster::none},
                                   WgmmaTile{192, 64, Cluster::across},
                                   WgmmaTile{128, 192},
                                   WgmmaTile{128, 160},
                                   WgmmaTile{128, 128},
                                   WgmmaTile{128, 96},
                                   WgmmaTile{64, 128},
                                   paired(64, 64),
                                   paired(64, 32)};
constexpr std::array kReserveConvTiles = {WgmmaTile{128, 64}, paired(64, 16)};

/// A step must cover whole groups. Past 32, nearly all that it multiplies would be zeros.
bool can_widen(const Product& p) {
  const int m = p.a.sparse->pattern.m;
  return m == 8 || m == 16 || m == 32;
}

}  // namespace

void add_wgmma_schedules(const Gpu& gpu, Oriented best, const Product* turned,
                         std::vector<Schedule>& schedules) {
  if (!gpu.has_wgmma() || best.problem.a.dtype == DType::float32 || best.problem.k == 0) return;
  const auto add = [&](const WgmmaTile& tile, bool reserve) {
    if (!tile.swapped) add_wgmma_tile(gpu, best, tile, reserve, schedules);
    if (tile.swapped && turned != nullptr)
      add_wgmma_tile(gpu, {*turned, true}, tile, reserve, schedules);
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
