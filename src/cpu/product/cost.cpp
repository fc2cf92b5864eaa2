#include "cpu/product/cost.h"

#include <algorithm>

#include "core/support.h"
#include "cpu/cost/constants.h"
#include "cpu/runtime/batch.h"

namespace sateen::detail::cpu {
namespace {

using Family = Blocking::Family;

double reading_b(const Product& problem) {
  return real(problem.parts * problem.n) * real(problem.k) * size_of(problem.b.dtype) /
         costs().bytes_per_cycle;
}

double tiny_cycles(const Kernels& kernels, const Product& problem) {
  const Costs& c = costs();
  const double k = real(problem.k);
  const double vectors = real(problem.parts * ceil_div(problem.n, kernels.lanes));
  // Each multiply-add has a load of its own.
  double row =
      vectors * ((problem.n > kernels.lanes ? c.tiny_wide_multiply : c.tiny_multiply) * k + 1);
  if (problem.n == 1) row = problem.parts * (k / kernels.lanes + 5);
  if (problem.n == 1 && problem.k > 1 && problem.a.column_stride != 1) row += k;
  double entry = c.tiny_entry + real(problem.m) * (row + real(problem.n) * scattered(problem));
  if (problem.n > 1 && problem.b.row_stride != 1) entry += real(problem.parts * problem.n) * k;
  const Batch batch = Batch::in_long_runs(problem);
  return real(batch.groups()) *
         overlapped(entry + c.tiny_run / real(batch.run()), reading_b(problem));
}

double density(const Matrix& matrix) { return matrix.sparse ? 2.0 / matrix.sparse->pattern.m : 1; }

double sparse_weight_cycles(const Kernels& kernels, const Product& problem,
                            const Blocking& blocking) {
  const Pattern pattern = problem.b.sparse->pattern;
  const std::int64_t m = problem.m * problem.batch.product();
  const double n = real(problem.parts * problem.n);
  const double values = n * real(problem.k) * density(problem.b);
  const double row_blocks = real(ceil_div(m, blocking.rows));
  const double vectors = real(ceil_div(m, kernels.lanes));
  // With one block of k, a is laid out once.
  const double layouts =
      problem.k > blocking.depth ? real(ceil_div(problem.n, blocking.columns)) : 1;
  const bool fast_shuffles = has_fast_shuffles(kernels);
  double work = real(m) * n * (scattered(problem) + 0.1);
  if (blocking.family == Family::indexed) {
    // Each multiply-add has a load from an address that nothing predicts.
    work +=
        values * (fast_shuffles ? 1.2 * (vectors + row_blocks) : 0.7 * vectors + 1.2 * row_blocks);
    // a and the sums are transposed.
    work += 4 * vectors * (real(problem.k) * layouts + n);
  } else {
    // A shuffle shares its units with the multiply-add, and each block of a fetches b again.
    work += values / kernels.lanes * ((fast_shuffles ? 0.9 : 1.05) * real(m) + 4 * row_blocks);
    work += 2 * vectors * real(problem.k) * layouts;
    // Gathering reads all of a's block for every few bands, and a taller one strains L2.
    const double gather =
        (pattern.m <= kernels.lanes ? 2.5 : 4) + (blocking.rows > kFewRows ? 0.5 : 0);
    const int sharing = std::min(pattern.v, kShuffledBands * kBandRows);
    if (pattern.gathers()) work += gather * real(m) * values / 2 / sharing;
  }
  return overlapped(work, reading_b(problem) * density(problem.b));
}

}  // namespace

bool has_fast_shuffles([[maybe_unused]] const Kernels& kernels) {
#ifdef __x86_64__
  return kernels.lanes == kMaxLanes && __builtin_cpu_is("amd");
#else
  return false;
#endif
}

double scattered(const Product& problem) {
  const auto count = [](const std::vector<Matrix>& matrices) {
    return real(std::count_if(matrices.begin(), matrices.end(), [](const Matrix& matrix) {
      return matrix.column_stride != 0 && matrix.column_stride != 1;
    }));
  };
  return count(problem.operands) + count(problem.outputs);
}

double cycles(const Kernels& kernels, const Product& problem, const Blocking& blocking) {
  if (blocking.family == Family::tiny) return tiny_cycles(kernels, problem);
  if (problem.b.sparse) return sparse_weight_cycles(kernels, problem, blocking);
  const Costs& c = costs();
  const Batch batch = Batch::sharing_b(problem);
  const double m = real(problem.m) * real(batch.shared());
  const double n = real(problem.parts * problem.n);
  const double strips = real(ceil_div(problem.m, kTileRows)) * real(batch.shared());
  const double k_blocks = real(std::max<std::int64_t>(1, ceil_div(problem.k, blocking.depth)));
  const double column_blocks = real(ceil_div(problem.n, blocking.columns));
  const double panels = real(problem.parts * ceil_div(problem.n, kernels.panel_columns));
  const double b_vectors =
      real(problem.parts * ceil_div(problem.n, kernels.lanes)) * real(problem.k);
  const double a_vectors = m * real(problem.k) / kernels.lanes;
  const bool copies = blocking.copies_b(kernels, problem);
  const bool along_k = !problem.packed && problem.b.column_stride == 1;
  const double memory = reading_b(problem);

  double work = m * b_vectors / 2;  // Two multiply-adds a cycle.
  if (problem.a.sparse) work *= 2.2 * density(problem.a);
  work += (c.panel_loop * strips * panels + c.column_block * column_blocks) * k_blocks +
          m * n * scattered(problem);
  if (m > kFewRows) work += c.fetching_a * a_vectors * column_blocks;
  if (problem.a.sparse) {
    work += 3 * m * real(problem.k) * density(problem.a) * column_blocks;
  } else if (problem.k > 1 && problem.a.column_stride != 1) {
    work += c.gathering_a * a_vectors * column_blocks;
  }
  if (copies) {
    const bool in_l1 = blocking.depth * blocking.columns <= kL1Floats;
    work += b_vectors * (in_l1 ? c.copying_b_to_l1 : c.copying_b_to_l2);
    // A transposition widens four elements at a time.
    if (along_k && problem.b.dtype != DType::float32) work += b_vectors * 2;
    // Panels take short pieces of long rows, which the hardware does not prefetch.
    if (!problem.packed && !along_k && panels > 1) work += memory;
  } else if (problem.b.dtype != DType::float32) {
    work += strips * b_vectors / 2;
  }
  if (!copies && along_k) {
    // Inner products add up their lanes, and only the first strip works while b arrives.
    work += c.summing_lanes * m * n * k_blocks + memory * (1 - 1 / strips);
  }
  return real(batch.groups()) * overlapped(work, memory);
}

}  // namespace sateen::detail::cpu
