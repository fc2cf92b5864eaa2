// A configuration of kernels/wgmma_kernel.cuh.
#pragma once

#include <cstdint>

#include "core/support.h"
#include "cuda/kernels/quant/code_layout.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

struct WgmmaTile {
  /// What the blocks of a cluster do together.
  enum class Cluster : std::uint8_t {
    none,
    /// Two blocks, one below the other, share b; or side by side, share a.
    down,
    across,
    /// Any number of blocks divide k.
    split,
  };
  static constexpr int kStep = 64;

  int rows;
  int columns;
  Cluster cluster = Cluster::split;
  bool ping_pong = false;
  /// With two, the next kernel in the stream can start beside this one.
  int blocks_per_multiprocessor = 1;
  /// For few tokens: they become the columns, of which an instruction can have as few as 16.
  bool swapped = false;
  /// See kernels/widened_stage.cuh.
  bool widens = false;
  /// See kernels/quant/byte_stage.cuh. With 0, a piece is all of a part's columns.
  int piece_columns = 0;

  [[nodiscard]] int warpgroups() const {
    if (ping_pong) return 2;
    return rows == 256 ? 2 : rows / 64;
  }
  [[nodiscard]] int cluster_rows() const { return cluster == Cluster::down ? 2 : 1; }
  [[nodiscard]] int cluster_columns() const { return cluster == Cluster::across ? 2 : 1; }
  [[nodiscard]] int fragments() const { return rows / 64 / (ping_pong ? 1 : warpgroups()); }
  [[nodiscard]] int accumulators() const { return fragments() * columns / 2; }

  [[nodiscard]] bool gathers(const Product& p) const { return cuda::gathers(p) && !widens; }
  /// See kernels/conv/halved_patch_stage.cuh.
  [[nodiscard]] static bool halves(const Product& p) {
    return p.conv && p.k / p.conv->taps() % kStep != 0;
  }
  [[nodiscard]] std::int64_t steps(const Product& p) const {
    if (p.quantized) return ceil_div(p.quantized->columns, kernels::CodeLayout::kColumns);
    return widens ? ceil_div(p.k, kStep) : steps_of(p);
  }
  [[nodiscard]] int piece_width(const Product& p) const {
    return std::min(piece_columns > 0 ? piece_columns : columns, columns / p.parts);
  }
  [[nodiscard]] int pieces(const Product& p) const {
    return fragments() * columns / piece_width(p);
  }
  /// Whether the producer's warpgroup gives up registers. A block of three starts with 168 a
  /// thread.
  [[nodiscard]] bool rebalances(const Product& p) const {
    return warpgroups() == 2 && (accumulators() > 64 || gathers(p));
  }
  /// Warps that start TMA's loads. A second would leave three or four blocks too few registers.
  [[nodiscard]] int producers(const Product& p) const {
    return gathers(p) || widens || blocks_per_multiprocessor > 2 ? 1 : 2;
  }
  /// The warps that do not multiply. Those that widen mostly wait for shared memory, so there are
  /// more of them where the registers allow.
  [[nodiscard]] int feeding_warps(const Product& p) const {
    if (rebalances(p) || gathers(p)) return 4;
    if (widens) return blocks_per_multiprocessor == 1 ? 8 : 4;
    return producers(p);
  }
};

constexpr WgmmaTile ping_pong(int rows, int columns,
                              WgmmaTile::Cluster cluster = WgmmaTile::Cluster::none) {
  return {.rows = rows, .columns = columns, .cluster = cluster, .ping_pong = true};
}
constexpr WgmmaTile paired(int rows, int columns, bool swapped = false) {
  return {.rows = rows, .columns = columns, .blocks_per_multiprocessor = 2, .swapped = swapped};
}

/// Adds the tile with each way of dividing k, if it fits the problem.
void add_wgmma_tile(const Gpu& gpu, Oriented oriented, const WgmmaTile& tile, bool reserve,
                    std::vector<Schedule>& schedules);

struct Occupancy {
  double waves;
  /// The blocks that share a multiprocessor, and that run at once.
  double crowding;
  double blocks;
};
Occupancy occupancy_of(const Gpu& gpu, const Product& problem, const WgmmaTile& tile,
                       const Schedule& schedule);

/// The cost model: a pure function of the card, the problem (as the kernel sees it) and the choice.
double estimate_microseconds(const Gpu& gpu, const Product& problem, const WgmmaTile& tile,
                             int stages, const Schedule& schedule);
double estimate_with_codes(const Gpu& gpu, const Product& problem, const WgmmaTile& tile,
                           const Schedule& schedule);

}  // namespace sateen::detail::cuda
