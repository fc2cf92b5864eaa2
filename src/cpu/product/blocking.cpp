#include "cpu/product/blocking.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/support.h"
#include "cpu/product/tiny.h"
#include "cpu/product/weights.h"
#include "cpu/runtime/batch.h"
#include "cpu/runtime/cut.h"

namespace sateen::detail::cpu {
namespace {

using Family = Blocking::Family;

/// The longest of k's even blocks, in whole units.
std::int64_t block_depth(const Product& problem, std::int64_t most) {
  const std::int64_t unit = depth_unit(problem);
  return std::max(round_up(Cut(problem.k, most, unit).size(0), unit), unit);
}

std::vector<Blocking> sparse_weight_blockings(const Kernels& kernels, const Product& problem) {
  const std::int64_t m = problem.m * problem.batch.product();
  const auto blocking = [&](Family family, const char* policy, std::int64_t rows) {
    // A block of a takes half of L2, and the sums that wait for the next block as much.
    const std::int64_t floats =
        block_floats() / std::max<std::int64_t>(std::min(m, rows), kMaxLanes);
    const std::int64_t columns = round_up(floats / problem.parts, kTileColumns);
    std::int64_t depth = floats;
    if (family == Family::shuffled && m > 4) {
      // The bands that every strip of a passes take a quarter.
      const std::int64_t values = block_floats() / 2 / (std::int64_t{kShuffledBands} * kBandRows);
      depth = std::min(depth, values / 2 * problem.b.sparse->pattern.m);
    }
    return Blocking{family, policy, false, block_depth(problem, depth), columns, false, rows};
  };
  return {blocking(Family::indexed, "wide", std::min(kIndexedVectors * kernels.lanes, 128)),
          blocking(Family::shuffled, "m128", 128), blocking(Family::shuffled, "m64", 64)};
}

/// Gives the blocking its sizes, for blocks of at most `floats` if a panel fits.
Blocking fit(const Kernels& kernels, const Product& problem, Blocking blocking,
             std::int64_t max_depth, std::int64_t floats) {
  const std::int64_t width = kernels.panel_columns;
  blocking.depth = block_depth(problem, max_depth);
  blocking.columns = std::clamp(floats / problem.parts / blocking.depth / width * width, width,
                                round_up(problem.n, width));
  return blocking;
}

void add_blockings(const Kernels& kernels, const Product& problem, bool transposed,
                   std::vector<Blocking>& result) {
  const std::int64_t width = kernels.panel_columns;
  const std::int64_t rows = problem.m * Batch::sharing_b(problem).shared();
  const auto add = [&](Family family, const char* policy, std::int64_t max_depth,
                       std::int64_t floats) -> Blocking& {
    return result.emplace_back(
        fit(kernels, problem, {family, policy, transposed}, max_depth, floats));
  };

  for (const Blocking& blocking : l2_blockings(kernels, problem, transposed)) {
    result.push_back(blocking);
  }
  // A copy that few rows will use is best left in L1.
  if (!problem.packed || !can_read_in_place(kernels, problem)) {
    add(Family::blocked, "l1", kL1Floats / width / problem.parts, 0).long_shot = rows > kFewRows;
  }

  if (problem.a.sparse) return;
  if (problem.packed || problem.b.column_stride == 1) {
    // As deep as L2 can hold: a panel of each part if it is read twice, else just a.
    const bool holds_b = rows > kTileRows || !can_read_in_place(kernels, problem);
    const std::int64_t held = holds_b ? width * problem.parts : kTileRows;
    add(Family::stream, "once", block_floats() / held, 4 * kL1Floats);
  } else {
    // Memory runs along n, so blocks are wide, and no deeper than the 16 streams that a hardware
    // prefetcher follows unless their rows are short.
    const std::int64_t depth = std::max(kDepthUnit, kL1Floats / std::max(problem.n, width));
    add(Family::stream, "once", depth, 8 * kL1Floats);
  }
  result.back().long_shot = rows > kFewRows;
}

}  // namespace

bool has_sparse_output(const Product& problem) {
  return std::any_of(problem.outputs.begin(), problem.outputs.end(),
                     [](const Matrix& output) { return output.sparse.has_value(); });
}

std::string Blocking::config() const {
  constexpr std::array kFamilies = {"cpu-blocked", "cpu-stream", "cpu-tiny", "cpu-indexed",
                                    "cpu-shuffled"};
  return concat(kFamilies[static_cast<int>(family)], ":", policy, transposed ? "-transposed" : "");
}

bool Blocking::copies_b(const Kernels& kernels, const Product& problem) const {
  if (problem.k == 0 || family == Family::tiny || problem.b.sparse) return false;
  if (!can_read_in_place(kernels, problem)) return true;
  return family == Family::blocked && !(problem.packed && problem.b.dtype == DType::float32);
}

std::vector<Blocking> blockings(const Kernels& kernels, const Product& problem) {
  if (problem.b.sparse) return sparse_weight_blockings(kernels, problem);
  std::vector<Blocking> result;
  add_blockings(kernels, problem, false, result);
  if (problem.a.sparse || has_sparse_output(problem)) return result;
  // A column-major output becomes row-major, and a single column a single row.
  if (!problem.packed && problem.parts == 1 && problem.outputs[0].column_stride != 1) {
    add_blockings(kernels, transpose(problem), true, result);
  }
  if (is_tiny(problem)) result.push_back({Family::tiny, "stacked", false, problem.k, problem.n});
  return result;
}

std::vector<Blocking> l2_blockings(const Kernels& kernels, const Product& problem,
                                   bool transposed) {
  const auto blocking = [&](const char* policy, std::int64_t max_depth) {
    return fit(kernels, problem, {Family::blocked, policy, transposed}, max_depth, block_floats());
  };
  // Deep blocks revisit the sums less often, and wide ones a.
  std::vector<Blocking> result = {blocking("k1024", 1024)};
  if (problem.k > 512) result.push_back(blocking("k512", 512));
  if (problem.k > 256) result.push_back(blocking("k256", 256));
  return result;
}

Product transpose(Product problem) {
  std::swap(problem.m, problem.n);
  std::swap(problem.a, problem.b);
  for (auto* matrices : {&problem.operands, &problem.indices, &problem.outputs}) {
    for (Matrix& matrix : *matrices) std::swap(matrix.row_stride, matrix.column_stride);
  }
  return problem;
}

}  // namespace sateen::detail::cpu
