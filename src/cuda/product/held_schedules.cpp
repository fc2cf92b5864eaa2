// The ways to run kernels/sparse/wgmma_held_kernel.cuh.
#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/kernels/sparse/sparse_layout.h"
#include "cuda/product/schedule.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct HeldTile {
  int warpgroups;
  int columns;
  bool gathers;
  /// For a thread that loads, and for one that multiplies. The block has 65,536 in all.
  int producer_registers;
  int consumer_registers;

  [[nodiscard]] int rows() const { return 64 * warpgroups; }
};

// A third warpgroup hides a longer epilogue, but a gather has no registers left for it. A gather
// needs the wider tile, which halves its arithmetic on addresses.
constexpr std::array kHeldTiles = {HeldTile{2, 64, false, 40, 232}, HeldTile{3, 64, false, 32, 160},
                                   HeldTile{2, 128, true, 56, 224}};
/// Rows that are longer would mostly stay in shared memory, which gains nothing.
constexpr int kMostHeldSteps = 20;
constexpr int kMostSharedSteps = 4;
constexpr int kLargestStage = 32 << 10;
constexpr int kFewestHeldStages = 4;
constexpr int kMostHeldStages = 16;

/// A step takes eight registers of values and one of positions. The sums, the loop and the epilogue
/// need the others, without which the assembler spills, or serialises the products.
int steps_in_registers(const Product& p, const HeldTile& tile, int steps) {
  const bool is_long = epilogue_instructions(p) > 16;
  const int for_epilogue =
      20 + 8 * static_cast<int>(std::max<std::size_t>(p.operands.size(), 1) + is_long);
  return std::min(steps, (tile.consumer_registers - tile.columns / 2 - for_epilogue - steps) / 8);
}

/// A tile takes all the warpgroups' products, or one warpgroup's and its epilogue if that is
/// longer.
double estimate_held(const Gpu& gpu, const Product& p, const HeldTile& tile, const Schedule& s) {
  const Costs& c = costs_of(gpu);
  const auto steps = static_cast<double>(steps_of(p));
  const double width = tile.columns / 64.0;
  const double arithmetic = width * c.held_instruction * epilogue_instructions(p);
  const double multiply = width * c.held_step * steps;
  const double epilogue = width * c.held_epilogue + arithmetic;
  const double gather = tile.gathers ? width * c.held_gathered_step * steps : 0;
  const double each =
      soft_max(tile.warpgroups * (multiply + arithmetic) + gather, multiply + epilogue);
  const std::int64_t blocks = s.launch.grid[0];
  const auto waves = static_cast<double>(ceil_div(blocks, gpu.multiprocessors));
  const auto tiles = static_cast<double>(ceil_div(s.unit_rows * s.unit_columns, blocks));
  // Only a constant weight is loaded while the predecessor is ending.
  const double loading = (p.a.sparse->constant ? 1 : 2) * c.held_loading * tile.warpgroups * steps;
  return relayout_microseconds(c, p, s) + waves * (c.held_launch + loading) +
         soft_max(waves * (tiles * each + epilogue), memory_microseconds(c, p));
}

void add_held_tile(const Gpu& gpu, const Product& p, const HeldTile& tile, Feed feed,
                   std::vector<Schedule>& schedules) {
  const int steps = static_cast<int>(steps_of(p));
  const int in_registers = steps_in_registers(p, tile, steps);
  const int step_bytes = 128 * tile.columns;
  const auto steps_per_stage =
      static_cast<int>(ceil_div(steps, ceil_div(steps, kLargestStage / step_bytes)));
  const int per_stage = steps_per_stage * step_bytes + 16;
  const int rows_bytes =
      tile.warpgroups * (steps - in_registers) * kernels::SparseLayout::value_bytes(2);

  Schedule s;
  s.folder = "sparse";
  s.family = "wgmma";
  s.kernel = "wgmma_held";
  s.variant = concat(tile.rows(), "x", tile.columns, "-held");
  s.swapped = s.holds = true;
  if (!tile.gathers) feed.box = TmaBox{64, 64};
  s.feeds = {Feed{}, feed};
  s.warp_columns = tile.columns;
  s.group_stores = true;
  s.ports = choose_ports(
      p, {.staged = 3, .tma = true, .early = 1, .transposes = true, .group_stores = true});
  divide_into_units(s, p, tile.rows(), tile.columns);
  const int staging =
      2 * count_staged(s.ports) * 4 * tile.warpgroups * kernels::slab_bytes(tile.columns);
  const int fixed_bytes = rows_bytes + staging;
  const int stages = std::min(kMostHeldStages, (gpu.shared_bytes - fixed_bytes) / per_stage);
  if (s.wide_indices || steps - in_registers > kMostSharedSteps || stages < kFewestHeldStages)
    return;

  const std::int64_t across =
      std::clamp<std::int64_t>(gpu.multiprocessors / s.unit_rows, 1, s.unit_columns);
  s.launch = {{static_cast<unsigned>(s.unit_rows * across), 1, 1},
              128 * (tile.warpgroups + 1),
              stages * per_stage + fixed_bytes};
  s.settings = {{"kWarpgroups", tile.warpgroups},
                {"kFragments", 1},
                {"kSteps", steps},
                {"kRegisterSteps", in_registers},
                {"kStepsPerStage", steps_per_stage},
                {"kStages", stages},
                {"kStagingDepth", 2},
                {"kProducerRegisters", tile.producer_registers},
                {"kConsumerRegisters", tile.consumer_registers}};
  s.microseconds = estimate_held(gpu, p, tile, s);
  schedules.push_back(std::move(s));
}

}  // namespace

void add_held_schedules(const Gpu& gpu, const Product& p, std::vector<Schedule>& schedules) {
  // Few registers are left for the epilogue.
  const bool is_light = p.outputs.size() == 1 && !p.outputs[0].rounding && p.operands.size() <= 3;
  if (!gpu.has_wgmma() || !is_light || !p.batch.empty() || steps_of(p) > kMostHeldSteps) return;
  const std::optional<Feed> feed = gathers(p) ? gathered_feed(p) : choose_feed(p, 1, fits_tma);
  for (const HeldTile& tile : kHeldTiles) {
    if (feed && tile.gathers == gathers(p) && shares_gather(p, tile.rows()))
      add_held_tile(gpu, p, tile, *feed, schedules);
  }
}

}  // namespace sateen::detail::cuda
