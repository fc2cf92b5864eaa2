// The tiles of kernels/stem_kernel.cuh.
#include "core/support.h"
#include "cuda/conv/routes.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"

namespace sateen::detail::cuda {
namespace {

struct Tile {
  int warp_rows;
  /// The most steps whose loads are in flight together.
  int unroll;
  int blocks_per_multiprocessor;
};

// The second is for small batches, where all that counts is how often a warp waits for memory.
constexpr std::array kTiles = {Tile{32, 3, 3}, Tile{16, 7, 3}};
constexpr int kWarps = 4;
/// 16x16, whose filters take 128 KB of shared memory.
constexpr int kMaxTaps = 256;

}  // namespace

void add_stem_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  const Convolution& conv = *p.conv;
  if (gpu.architecture < 80 || p.a.dtype == DType::float32 || conv.taps() > kMaxTaps) return;
  const auto steps = static_cast<int>(ceil_div(conv.taps(), 4));
  const int columns = p.n > 48 ? 64 : static_cast<int>(round_up(p.n, 16));

  const Costs& c = costs_of(gpu);
  for (const Tile& tile : kTiles) {
    const auto rounds = static_cast<int>(ceil_div(steps, tile.unroll));
    Schedule s;
    s.folder = "conv";
    s.family = "stem";
    s.variant = concat(kWarps * tile.warp_rows, "x", columns);
    s.settings = {{"kFragments", tile.warp_rows / 16},
                  {"kUnroll", static_cast<int>(ceil_div(steps, rounds))},
                  {"kTaps", static_cast<int>(conv.taps())},
                  {"kTapsAcross", static_cast<int>(conv.width.taps)},
                  {"kChannels", static_cast<int>(conv.channels)},
                  {"kChannelsLast", p.a.column_stride == 1},
                  {"kStagingDepth", 1}};
    s.warp_columns = columns;
    s.ports = choose_ports(p, {.staged = 2, .early = 2, .transposes = gpu.has_wgmma()});
    const int shared = static_cast<int>(round_up(32L * steps * columns, 1024)) +
                       kWarps * count_staged(s.ports) * kernels::slab_bytes(columns);
    if (shared > gpu.shared_bytes) continue;

    const std::int64_t units = divide_into_units(s, p, kWarps * tile.warp_rows, columns);
    // A block keeps its filters for as long as it can.
    s.band = s.unit_rows;
    s.blocks_per_multiprocessor = tile.blocks_per_multiprocessor;
    const int resident = std::min(tile.blocks_per_multiprocessor, gpu.shared_bytes / shared);
    const std::int64_t blocks = std::min<std::int64_t>(units, 1L * resident * gpu.multiprocessors);
    s.launch = {{static_cast<unsigned>(blocks), 1, 1}, 32 * kWarps, shared};

    // With groups, a block uses only a few bytes of each sector that it reads.
    const double gather =
        p.batch[Convolution::kGroups] > 1 ? c.stem_grouped_gather_cycles : c.stem_gather_cycles;
    const double step = (tile.warp_rows * gather + columns) / 1700;
    const auto share = static_cast<double>(ceil_div(units, gpu.multiprocessors));
    const auto turns = static_cast<double>(ceil_div(units, blocks));
    s.microseconds =
        c.stem_launch + 0.06 * steps +
        soft_max(share * (steps + 3) * step, turns * (c.stem_latency * rounds + steps * step),
                 memory_microseconds(c, p));
    schedules.push_back(std::move(s));
  }
}

}  // namespace sateen::detail::cuda
