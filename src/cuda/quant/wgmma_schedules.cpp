// The tiles of kernels/quant/wgmma_codes_kernel.cuh.
#include "cuda/product/wgmma_tile.h"
#include "cuda/quant/settings.h"

namespace sateen::detail::cuda {
namespace {

using TileCluster = WgmmaTile::Cluster;

// A row is decoded once for all of a tile's tokens, and costs less to bring in than they do.
// With few tokens, two warpgroups hide each other's decoding.
constexpr std::array kDecodingTiles = {
    WgmmaTile{256, 128, TileCluster::none}, WgmmaTile{128, 256, TileCluster::down},
    WgmmaTile{128, 192, TileCluster::down},
    WgmmaTile{
        .rows = 128, .columns = 16, .cluster = TileCluster::none, .blocks_per_multiprocessor = 2}};

// The sums and a piece take 192 registers. Warpgroups cooperate, so that each covers the other's
// promotions; in ping-pong the tensor cores would wait for half of the time.
constexpr std::array kPromotingTiles = {WgmmaTile{256, 128, TileCluster::none},
                                        WgmmaTile{128, 192, TileCluster::none}};
// With 2:4, tying two blocks together costs more than multicast saves.
constexpr std::array kWidePromotingTile = {
    WgmmaTile{.rows = 128, .columns = 256, .cluster = TileCluster::down, .piece_columns = 128}};

constexpr std::array kIntegerTiles = {ping_pong(128, 192, TileCluster::across),
                                      ping_pong(128, 128)};

// Few tokens wait for the weight, which many blocks keep in flight.
constexpr std::array kSmallTiles = {
    WgmmaTile{128, 128}, paired(64, 64), paired(64, 32), paired(64, 16),
    WgmmaTile{.rows = 64, .columns = 16, .blocks_per_multiprocessor = 4}};
constexpr std::array kReserveSmallTiles = {WgmmaTile{128, 64}, paired(64, 128), paired(128, 32)};

/// Whether kernels/quant has the instructions for the tile.
bool has_instructions(const Product& p, const WgmmaTile& tile) {
  constexpr std::array kWidths = {16, 32, 64, 96, 128, 192, 256};
  const int width = tile.piece_width(p);
  if (p.b.rounding && p.b.rounding->blocks && width % kernels::TokenLayout::kTokensTogether != 0)
    return false;
  return std::ranges::count(kWidths, width) > 0 && tile.columns / p.parts % width == 0;
}

}  // namespace

void add_wgmma_code_schedules(const Gpu& gpu, const Product& p, std::vector<Schedule>& schedules) {
  if (!gpu.has_wgmma()) return;
  const auto add = [&](const auto& tiles, bool reserve = false) {
    for (const WgmmaTile& tile : tiles) {
      if (has_instructions(p, tile)) add_wgmma_tile(gpu, {p, true}, tile, reserve, schedules);
    }
  };
  if (!p.b.rounding) {
    add(kDecodingTiles);
  } else if (promotes(*p.quantized, *p.b.rounding)) {
    add(kPromotingTiles);
    add(kWidePromotingTile, p.quantized->two_of_four && p.parts == 1);
  } else {
    add(kIntegerTiles);
  }
  add(kSmallTiles);
  add(kReserveSmallTiles, true);
}

}  // namespace sateen::detail::cuda
