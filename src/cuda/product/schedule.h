// One way to run a product on the GPU. A kernel family proposes it; ProductPlan carries it out.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/problem.h"
#include "cuda/jit/config.h"
#include "cuda/runtime/gpu.h"
#include "cuda/runtime/tensor_map.h"

namespace sateen::detail::cuda {

/// How the kernel reads a or b.
struct Feed {
  /// Its contiguous lines run along the rows, not along k.
  bool transposed = false;
  /// It is first copied to the workspace.
  bool relayout = false;
  /// Set if TMA reads it.
  std::optional<TmaBox> box = {};
};

struct Schedule : KernelConfig {
  /// The kernel solves the transposed problem, to which all that follows refers.
  bool swapped = false;
  std::array<Feed, 2> feeds;
  /// Whether a V:2:M matrix is multiplied as 2:4, with no gather.
  bool widens = false;
  /// Whether a block keeps its rows of a sparse weight in registers.
  bool holds = false;
  /// Set if a warp uses only this many of its columns.
  int unit_width = 0;

  /// See kernels/product/product_job.h.
  std::int64_t unit_rows = 0;
  std::int64_t unit_columns = 0;
  std::int64_t band = 1;
  int splits = 1;
  /// For a convolution: a bit for each batch axis that the units do not count along, and the
  /// result's height and width, which the rows may have merged.
  int fixed_axes = 0;
  std::array<std::int64_t, 2> map = {};
};

/// Sets the units of work for tiles of the given size, and whether they need 64-bit counting.
/// Returns their number.
std::int64_t divide_into_units(Schedule& schedule, const Product& problem, int rows, int columns);

/// How to read `side` (0 for a, 1 for b) 16 bytes at a time, with `fits` telling whether a matrix
/// with rows of the given length can be read in place.
Feed choose_feed(const Product& problem, int side,
                 bool (*fits)(const Matrix&, std::int64_t, const Dims&));

/// How a tensor-core kernel reads b when a gathers: feature-major, so that a kept column is a line.
/// Empty if that would expand a broadcast.
std::optional<Feed> gathered_feed(const Product& problem);

bool has_sparse_output(const Product& problem);
/// Whether a problem with a sparse operand can run on the sparse tensor cores in one pass.
bool fits_sparse_cores(const Product& problem);

// For a problem whose sparse or quantised operand, if it has one, is a.
/// The parts of a quantised product are rows of a.
inline int parts_of_b(const Product& p) { return p.quantized ? 1 : p.parts; }
inline bool has_cells(const Product& p) { return p.a.sparse || p.quantized; }
inline bool gathers(const Product& p) { return p.a.sparse && p.a.sparse->pattern.gathers(); }
/// Whether all rows of a tile keep the same columns.
inline bool shares_gather(const Product& p, int rows) {
  return !gathers(p) || rows <= p.a.sparse->pattern.v;
}
/// Steps of 64 (gathered) columns.
std::int64_t steps_of(const Product& problem);

/// A problem, and whether it is the transpose of the caller's.
struct Oriented {
  const Product& problem;
  bool swapped;
};

// Each family adds its valid schedules. `best` is the way round in which the result is row-major,
// or for tensor cores, in which the sparse or quantised operand is a;
// `turned` is the transposed problem, or null if it has parts.
void add_wgmma_schedules(const Gpu& gpu, Oriented best, const Product* turned,
                         std::vector<Schedule>& schedules);
void add_mma_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules);
void add_gather_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules);
void add_fma_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules);
void add_direct_schedules(const Gpu& gpu, Oriented best, std::vector<Schedule>& schedules);
struct HaloShape {
  /// The result's height and width.
  std::array<std::int64_t, 2> map;
  /// 0 if there is only one group.
  int group_filters = 0;
};
void add_halo_schedules(const Gpu& gpu, const Product& problem, HaloShape shape,
                        std::vector<Schedule>& schedules);
// For a problem whose a is the weight, which for the first is sparse and for the second quantised.
void add_held_schedules(const Gpu& gpu, const Product& problem, std::vector<Schedule>& schedules);
void add_wgmma_code_schedules(const Gpu& gpu, const Product& problem,
                              std::vector<Schedule>& schedules);
void add_strip_schedules(const Gpu& gpu, const Product& problem, std::vector<Schedule>& schedules);

/// Whether the tokens are few and aligned, and the norm's vectors are like them.
bool fits_token_norm(const Product& problem);

/// Empty only for a problem with a `norm`.
std::vector<Schedule> all_schedules(const Gpu& gpu, const Product& problem);

}  // namespace sateen::detail::cuda
