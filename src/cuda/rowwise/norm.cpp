// The shapes of kernels/rowwise/norm_kernel.cuh.
#include <bit>
#include <cmath>

#include "core/support.h"
#include "cuda/epilogue/ports.h"
#include "cuda/jit/source.h"
#include "cuda/kernels/rowwise/norm_job.h"
#include "cuda/rowwise/configs.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {
namespace {

using kernels::NormJob;

/// Up to here the rows do not fill the card.
constexpr int kFewRows = 2048;
/// Registers in which a thread holds its share of a row. A block of 1024 threads has 64 for each.
constexpr int kMostHeldWords = 24;

/// They read two whole sectors of a row at a time.
constexpr int kFewestLanes = 4;

struct NormShape {
  /// Threads to a row, and the neighbouring elements that each takes at a time.
  int lanes;
  int width;
  /// Pieces that a thread holds; with none, it reads the row again for each pass.
  int held;
  /// Whether neighbouring threads take neighbouring rows, for an x whose columns are contiguous.
  bool across = false;
  /// Whether the first output's columns are contiguous, and pass through shared memory.
  bool turned = false;

  [[nodiscard]] bool has_fixed_rows() const { return across || turned || lanes > 32; }
  [[nodiscard]] int most_rows() const {
    return across || turned ? NormJob::kRowsTogether : std::max(256 / lanes, 1);
  }
};

int turning_bytes(const Normalization& p) {
  return static_cast<int>(16 * (p.n / 8 | 1) * NormJob::kRowsTogether);
}

bool can_turn(const Gpu& gpu, const Normalization& p, const NormShape& shape) {
  const Matrix& out = p.outputs[0];
  return shape.width == 8 && shape.held > 0 && shape.lanes <= 32 && size_of(out.dtype) == 2 &&
         out.row_stride == 1 && out.column_stride > 1 && turning_bytes(p) <= gpu.shared_bytes;
}

/// With many rows, fewer lanes to a row keep more bytes in flight; with few, more lanes finish
/// sooner. Past a warp they must meet in shared memory.
int best_lanes(std::int64_t rows, std::int64_t pieces, const NormShape& shape) {
  const bool crowded = shape.across || shape.turned || rows > kFewRows;
  int lanes = kFewestLanes;
  while (lanes < 1024 && pieces > 1L * lanes * (lanes < 32 && !crowded ? 1 : 4)) lanes *= 2;
  return lanes;
}

KernelConfig norm_config(const Normalization& p, const NormShape& shape) {
  const std::int64_t all_rows = p.m * p.batch.product();
  const int rows = shape.most_rows() / (shape.has_fixed_rows() || all_rows > kFewRows ? 1 : 2);
  const std::int64_t blocks = ceil_div(p.m, rows) * p.batch.product();
  if (blocks >= 1L << 31) {
    throw ValueError(concat("the norm has ", all_rows, " rows, more than a launch can have"));
  }
  KernelConfig config;
  config.folder = "rowwise";
  config.family = "norm";
  config.variant = concat(shape.lanes, "-lanes", shape.held == 0 ? "-streaming" : "");
  config.ports = choose_ports(p, {.elementwise = true, .run = shape.width});
  config.ports[0].transposed = shape.turned;
  config.warp_columns = shape.width;
  config.wide_indices = std::max(p.m, p.n) >= 1 << 30;
  config.blocks_per_multiprocessor = 0;
  config.most_threads = shape.most_rows() * shape.lanes;
  config.launch = {{static_cast<unsigned>(blocks), 1, 1},
                   rows * shape.lanes,
                   shape.turned             ? turning_bytes(p)
                   : shape.has_fixed_rows() ? NormJob::kExchangeBytes
                                            : 0};
  config.settings = {
      {"kLanes", shape.lanes},
      {"kHeld", shape.held},
      {"kAcross", shape.across},
      {"kCentred", p.centred},
      {"kAlignedColumns", has_aligned_rows(transposed(p.outputs[0]), p.m, 16) && shape.turned}};

  // Strided stores, and then reading three times, cost the most. Turned rows come in large blocks.
  const bool scatters = !shape.turned && !shape.across && is_column_major(p.outputs[0]);
  const double misfit =
      std::log2(1.0 * shape.lanes / best_lanes(all_rows, p.n / shape.width, shape));
  const double bytes = 2.0 * static_cast<double>(all_rows * p.n * size_of(p.x.dtype));
  config.microseconds = (2 + bytes / 2.5e6) * (1 + 0.05 * std::abs(misfit)) *
                        (shape.held == 0 ? 1.5 : 1) * (scatters ? 3 : 1);
  if (shape.turned)
    config.microseconds = 1.05 * config.microseconds + 0.5 + 0.001 * static_cast<double>(p.n);
  return config;
}

}  // namespace

std::vector<KernelConfig> rowwise_configs(const Gpu& gpu, const Normalization& p) {
  const int width = has_whole_pieces(p.x, p.n) ? 16 / size_of(p.x.dtype) : 1;
  const bool across = p.x.row_stride != 0 && p.x.column_stride != 0 && is_column_major(p.x);
  const std::int64_t pieces = p.n / width;
  const int most_lanes = across ? 32 : 1024;

  // To be rounded, a row's results wait in registers like those that it came in.
  const bool rounds = p.outputs.back().rounding.has_value();
  std::vector<KernelConfig> configs;
  if (rounds && (width != 8 || across || p.outputs.back().dtype != p.x.dtype)) return configs;
  for (int lanes = kFewestLanes;
       lanes <= most_lanes && (lanes == kFewestLanes || lanes < 2 * pieces); lanes *= 2) {
    const std::int64_t held = ceil_div(pieces, lanes);
    if (held * (width > 1 ? 4 : 2) > kMostHeldWords) continue;
    NormShape shape{lanes, width, static_cast<int>(held), across};
    shape.turned = can_turn(gpu, p, shape);
    configs.push_back(norm_config(p, shape));
  }
  if (!rounds) configs.push_back(norm_config(p, {across ? 32 : 512, width, 0, across}));
  return configs;
}

Source rowwise_source(const KernelConfig& config, const Normalization& p) {
  return kernel_source(config, p, JobType::of<NormJob>(), p.x.dtype);
}

}  // namespace sateen::detail::cuda
