#include "cuda/product/schedule.h"

#include "core/support.h"
#include "cuda/kernels/product/strip_queue.h"
#include "cuda/runtime/layout.h"

namespace sateen::detail::cuda {

namespace {

bool has_column_major_result(const Product& problem) {
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    if (problem.program.results[i].reduction != Reduction::none) continue;
    const Matrix& output = problem.outputs[i];
    return output.column_stride != 0 && is_column_major(output);
  }
  return false;
}

void add_sparse_schedules(const Gpu& gpu, const Product& problem,
                          std::vector<Schedule>& schedules) {
  if (!fits_sparse_cores(problem) || problem.a.dtype == DType::float32 || problem.k == 0) return;
  const Product turned = problem.b.sparse ? swapped(problem) : problem;
  const Oriented sparse_first{turned, problem.b.sparse.has_value()};
  add_wgmma_schedules(gpu, sparse_first, nullptr, schedules);
  add_mma_schedules(gpu, sparse_first, schedules);
  add_gather_schedules(gpu, sparse_first, schedules);
  if (sparse_first.swapped) add_held_schedules(gpu, turned, schedules);
}

/// Whether it is a few tokens against one 16-bit weight whose rows can be read in place.
bool suits_plain_strips(const Product& p) {
  constexpr int kMostTokens = 8;
  constexpr int kShortestRow = 128;
  return p.m <= kMostTokens && p.k >= kShortestRow && p.batch.empty() && size_of(p.a.dtype) == 2 &&
         !p.a.sparse && !p.b.sparse && has_whole_pieces(p.b, p.k) && !has_sparse_output(p);
}

/// Whether rows of x are too short for TMA to keep up, and the weight is small.
bool suits_halo_tiles(const Product& p) {
  constexpr int kLongestRow = 128;
  constexpr int kMostFeatures = 256;
  return p.k > 0 && p.k < kLongestRow && (p.k % 64 != 0 || p.n < 64) && p.n <= kMostFeatures &&
         p.batch.empty() && p.parts == 1 && has_whole_pieces(p.a, p.k) &&
         has_whole_pieces(p.b, p.k) && !has_sparse_output(p);
}

}  // namespace

bool fits_token_norm(const Product& p) {
  const auto like_x = [&p](const std::optional<Matrix>& row) {
    return !row || (row->dtype == p.a.dtype && has_whole_pieces(*row, p.k));
  };
  return p.norm && !p.conv && p.m <= kernels::StripQueue::kNormalizedTokens && p.batch.empty() &&
         like_x(p.a) && like_x(p.norm->weight) && like_x(p.norm->bias) &&
         !(p.quantized && (p.quantized->activations || p.quantized->has_order));
}

bool has_sparse_output(const Product& problem) {
  return std::ranges::any_of(problem.outputs,
                             [](const Matrix& output) { return output.sparse.has_value(); });
}

bool fits_sparse_cores(const Product& p) {
  if (p.b.sparse) return p.parts == 1 && !has_sparse_output(p);
  return p.parts == 1 && p.a.sparse && p.m == p.a.sparse->rows;
}

std::int64_t steps_of(const Product& p) {
  return ceil_div(p.a.sparse ? 4 * p.a.sparse->groups() : p.k, 64);
}

std::optional<Feed> gathered_feed(const Product& p) {
  // The kernels multiply the pitch in 32 bits.
  constexpr std::int64_t kMaxPitch = std::int64_t{1} << 30;
  if (p.n > 1 && p.b.row_stride == 0) return std::nullopt;
  const bool in_place = has_aligned_rows(transposed(p.b), p.n, 16) && p.b.column_stride >= 0 &&
                        p.b.column_stride < kMaxPitch;
  return Feed{.transposed = true, .relayout = !in_place};
}

std::int64_t divide_into_units(Schedule& s, const Product& problem, int rows, int columns) {
  s.unit_rows = ceil_div(problem.m, rows);
  s.unit_columns = ceil_div(problem.n, columns);
  // A wave of blocks covers about 2048 by 2048 of the result: the square that reads least.
  s.band = std::min<std::int64_t>(s.unit_rows, 2048 / rows);
  const std::int64_t units = s.unit_rows * s.unit_columns * problem.batch.product();
  // Half of what 32 bits hold, so that a step past the end does not wrap.
  s.wide_indices = std::max({problem.m, problem.parts * problem.n, problem.k, units}) >= 1 << 30;
  return units;
}

Feed choose_feed(const Product& p, int side,
                 bool (*fits)(const Matrix&, std::int64_t, const Dims&)) {
  if (p.conv) return {};  // Its route has made the copies.
  const Matrix& matrix = side == 0 ? p.a : p.b;
  // In a transposed b, each part would have to start on a multiple of 16 bytes.
  const bool parts_aligned = side == 0 || p.parts == 1 || p.n % 8 == 0;
  Feed feed;
  feed.transposed = p.k > 1 && is_column_major(matrix) && parts_aligned && !p.quantized;
  feed.relayout = feed.transposed
                      ? !fits(transposed(matrix), side == 0 ? p.m : p.parts * p.n, p.batch)
                      : !fits(matrix, p.k, p.batch);
  return feed;
}

std::vector<Schedule> all_schedules(const Gpu& gpu, const Product& problem) {
  const bool can_turn = problem.parts == 1 && !has_sparse_output(problem);
  const Product turned = can_turn ? swapped(problem) : Product{};
  const bool turn = can_turn && has_column_major_result(problem);
  const Oriented best{turn ? turned : problem, turn};

  std::vector<Schedule> schedules;
  if (problem.norm) {
    if (suits_plain_strips(problem)) add_strip_schedules(gpu, swapped(problem), schedules);
    return schedules;
  }
  if (problem.a.sparse || problem.b.sparse) {
    add_sparse_schedules(gpu, problem, schedules);
    add_fma_schedules(gpu, best, schedules);
    return schedules;
  }
  add_wgmma_schedules(gpu, best, can_turn ? &turned : nullptr, schedules);
  // Where wgmma reads a lone product in place it is always near the best, and leaving the other
  // families out bounds the kernels that a layer compiles.
  const bool settled = problem.batch.empty() && std::min(problem.n, problem.k) >= 16 &&
                       std::ranges::any_of(schedules, [](const Schedule& s) {
                         return !s.reserve && !s.feeds[0].relayout && !s.feeds[1].relayout;
                       });
  const std::size_t others = schedules.size();
  add_mma_schedules(gpu, best, schedules);
  add_fma_schedules(gpu, best, schedules);
  if (!has_sparse_output(problem)) add_direct_schedules(gpu, best, schedules);
  for (std::size_t i = others; settled && i < schedules.size(); ++i) schedules[i].reserve = true;
  if (!turn && suits_halo_tiles(problem))
    add_halo_schedules(gpu, problem, {{1, problem.m}}, schedules);
  if (suits_plain_strips(problem)) add_strip_schedules(gpu, swapped(problem), schedules);
  return schedules;
}

}  // namespace sateen::detail::cuda
