// The ways to run kernels/direct_kernel.cuh, which takes every problem on every GPU.
#include <bit>

#include "core/support.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

struct Unit {
  int rows;
  int columns;
};

constexpr std::array kUnits = {Unit{1, 1}, Unit{4, 1}, Unit{1, 4}, Unit{4, 4}};
constexpr std::array kSplits = {1, 8, 32, 128, 512};
constexpr int kThreads = 512;

/// Steps in a round: up to 32 loads in flight for each thread, and no more than a short k needs.
int unroll(const Product& p, Unit unit) {
  const auto most = static_cast<int>(std::bit_floor(32U / (unit.rows + p.parts * unit.columns)));
  return p.k <= 64 ? std::min(most, 4) : most;
}

/// The 128-byte lines that `lanes` reads touch, `stride` elements apart.
double lines(const Matrix& matrix, std::int64_t lanes, std::int64_t stride) {
  const auto bytes = static_cast<double>(lanes * std::abs(stride) * size_of(matrix.dtype));
  return std::clamp(bytes / 128, 1.0, static_cast<double>(lanes));
}

/// The kernel is bound by the lines that its loads touch, one a cycle, or by their latency.
double estimate(const Gpu& gpu, const Product& p, const Schedule& s, Unit unit, bool along_k) {
  const Costs& c = costs_of(gpu);
  const std::int64_t k_lanes =
      along_k ? std::min(s.splits, 32) : std::max(32 * s.splits / kThreads, 1);
  const std::int64_t unit_lanes = 32 / k_lanes;
  const std::int64_t down = s.band > 1
                                ? std::min(unit_lanes, s.unit_rows)
                                : std::min(ceil_div(unit_lanes, s.unit_columns), s.unit_rows);
  const std::int64_t across = std::min(ceil_div(unit_lanes, s.band > 1 ? down : 1), s.unit_columns);
  const auto entries =
      static_cast<double>(p.batch.empty() ? 1 : ceil_div(unit_lanes, down * across));
  const double a =
      lines(p.a, k_lanes, p.a.column_stride) * lines(p.a, down, unit.rows * p.a.row_stride);
  const double b =
      lines(p.b, k_lanes, p.b.column_stride) * lines(p.b, across, unit.columns * p.b.row_stride);
  const int loads = unit.rows + p.parts * unit.columns;
  const double step = std::max(entries * (unit.rows * a + p.parts * unit.columns * b), 2.0 * loads);

  const auto steps = static_cast<double>(ceil_div(p.k, s.splits));
  const int elements = unit.rows * unit.columns;
  const double finish = c.direct_finish_cycles +
                        elements * (8 + epilogue_instructions(p) / 4 + (s.splits > 1 ? 4 : 0));
  const std::int64_t threads = s.unit_rows * s.unit_columns * p.batch.product() * s.splits;
  const std::int64_t blocks = ceil_div(ceil_div(threads, kThreads), gpu.multiprocessors);
  const auto warps =
      static_cast<double>(blocks * ceil_div(std::min<std::int64_t>(threads, kThreads), 32));
  const double latency =
      c.direct_latency + 0.1 * elements + c.direct_round * std::ceil(steps / unroll(p, unit));
  return c.direct_launch + soft_max(warps * (steps * step + finish) / c.direct_clock,
                                    static_cast<double>(ceil_div(blocks, 2)) * latency,
                                    memory_microseconds(c, p));
}

}  // namespace

void add_direct_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules) {
  const Product& p = best.problem;
  // Neighbouring threads follow the larger operand through memory.
  const bool a_is_larger = p.m > p.n;
  const bool along_k = !is_column_major(a_is_larger ? p.a : p.b);
  for (const Unit unit : kUnits) {
    const int sums = unit.rows * unit.columns * p.parts;
    if (sums > 16) continue;
    Schedule s;
    s.family = "direct";
    s.swapped = best.swapped;
    s.settings = {{"kRows", unit.rows}, {"kAlongK", along_k}, {"kUnroll", unroll(p, unit)}};
    s.ports = choose_ports(p, {.elementwise = true});
    s.warp_columns = unit.columns;
    const std::int64_t units = divide_into_units(s, p, unit.rows, unit.columns);
    s.band = a_is_larger && !along_k ? s.unit_rows : 1;
    for (const int splits : kSplits) {
      if (splits > 1 && splits > p.k) break;
      s.variant = concat(unit.rows, "x", unit.columns, splits > 1 ? concat("-split", splits) : "");
      s.splits = splits;
      const std::int64_t blocks =
          std::min<std::int64_t>(ceil_div(units, kThreads / splits), 1 << 20);
      s.launch = {{static_cast<unsigned>(blocks), 1, 1}, kThreads, 4 * sums * kThreads};
      s.microseconds = estimate(gpu, p, s, unit, along_k);
      schedules.push_back(s);
    }
  }
}

}  // namespace sateen::detail::cuda
