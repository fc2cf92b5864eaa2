// The ways to run kernels/depthwise_kernel.cuh.
#include "core/support.h"
#include "cuda/conv/routes.h"
#include "cuda/cost/cost.h"
#include "cuda/epilogue/ports.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

constexpr int kThreads = 128;
/// The taps whose window fits in registers. A wider filter is taken four at a time.
constexpr int kWidestWindow = 7;

void add_unit(const Gpu& gpu, const Product& p, int rows, int width, int group_filters,
              std::vector<Schedule>& schedules) {
  const Convolution& conv = *p.conv;
  const auto taps = static_cast<int>(rows == 1                          ? 1
                                     : conv.width.taps <= kWidestWindow ? conv.width.taps
                                                                        : 4);
  const auto stride = static_cast<int>(rows > 1 ? conv.width.stride : 1);
  const Matrix filter = transposed(filter_taps(p));
  const bool vectors_b = width > 1 && has_aligned_rows(filter, p.n, width * size_of(p.b.dtype));
  const int unroll = conv.taps() == 9 && group_filters == 0 ? 3 : 1;

  Schedule s;
  s.folder = "conv";
  s.family = "depthwise";
  s.variant = concat(rows, "x", width);
  s.settings = {{"kRows", rows},
                {"kTaps", taps},
                {"kWholeRows", taps == conv.width.taps},
                {"kGroupFilters", group_filters},
                {"kStride", stride},
                {"kUnroll", unroll},
                {"kVectorsB", vectors_b}};
  s.ports = choose_ports(p, {.elementwise = true, .run = width});
  s.warp_columns = width;
  const std::int64_t units = divide_into_units(s, p, rows, width);
  // Neighbouring threads follow x through memory.
  const bool along_rows = group_filters == 0 && is_column_major(p.a);
  s.band = along_rows ? s.unit_rows : 1;
  const std::int64_t blocks = ceil_div(units, kThreads);
  s.launch = {{static_cast<unsigned>(std::min<std::int64_t>(blocks, 1 << 20)), 1, 1}, kThreads};

  // Instructions for each thread, of which a multiprocessor issues 128 a cycle.
  const Costs& c = costs_of(gpu);
  const int shared = group_filters > 0 ? width : 1;
  const auto windows = static_cast<double>(ceil_div(p.k, 1L * taps * shared));
  const double loads = (rows - 1) * stride + taps + taps * shared * (vectors_b ? 1 : width);
  const double thread = c.depthwise_thread_instructions +
                        windows * (loads * (width + 4) + taps * shared * rows * width) +
                        rows * width * (4 + epilogue_instructions(p));
  const auto share = static_cast<double>(ceil_div(blocks, gpu.multiprocessors));
  // The windows of a row wait for memory one after the other.
  const double latency = c.depthwise_latency * windows / (taps == conv.width.taps ? unroll : 1);
  s.microseconds =
      c.depthwise_launch + soft_max(latency, std::max(share, 2.0) * thread / c.depthwise_clock,
                                    c.depthwise_passes * memory_microseconds(c, p));
  schedules.push_back(std::move(s));
}

/// Beyond these the windows of four results hardly overlap.
bool windows_overlap(const ConvAxis& across) { return across.dilation == 1 && across.stride <= 2; }

}  // namespace

void add_narrow_group_schedules(const Gpu& gpu, const Product& problem, int group_filters,
                                std::vector<Schedule>& schedules) {
  add_unit(gpu, problem, 1, 4, group_filters, schedules);
  if (windows_overlap(problem.conv->width)) add_unit(gpu, problem, 4, 4, group_filters, schedules);
}

void add_depthwise_schedules(const Gpu& gpu, Oriented oriented, std::vector<Schedule>& schedules) {
  const Product& p = oriented.problem;
  for (const int rows : {1, 4}) {
    if (rows > 1 && !windows_overlap(p.conv->width)) break;
    for (const int width : {1, 4, 8}) {
      const int bytes = width * size_of(p.a.dtype);
      const bool vectors = bytes <= 16 && p.n % width == 0 && has_aligned_rows(p.a, p.n, bytes);
      if (width == 1 || vectors) add_unit(gpu, p, rows, width, 0, schedules);
    }
  }
}

}  // namespace sateen::detail::cuda
