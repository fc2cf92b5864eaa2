// Terms that the kernel families' cost models share. Times are in microseconds.
#pragma once

#include <cmath>

#include "core/problem.h"
#include "cuda/cost/constants.h"
#include "cuda/product/schedule.h"

namespace sateen::detail::cuda {

/// The largest limit, plus a little when others are close: limits never overlap perfectly.
template <class... Limits>
double soft_max(Limits... limits) {
  return std::sqrt(std::sqrt((((limits * limits) * (limits * limits)) + ...)));
}

/// A cluster cannot span two of the chip's groups, so larger ones leave places empty. Of 132
/// multiprocessors, the driver counts room for 39 clusters of three, 30 of four or 15 of eight.
inline int usable_multiprocessors(const Gpu& gpu, int cluster) {
  if (cluster <= 2) return gpu.multiprocessors;
  return gpu.multiprocessors * (cluster == 3 ? 117 : 120) / 132;
}

double distinct_bytes(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                      const Dims& batch);
/// Bytes of distinct elements in a, b, the operands and the outputs.
double bytes_moved(const Product& problem);
double memory_microseconds(const Costs& costs, const Product& problem);

/// Roughly the instructions for each element of the result, beyond a bias and the store.
double epilogue_instructions(const Product& problem);

double copy_microseconds(const Costs& costs, std::size_t bytes);
double relayout_microseconds(const Costs& costs, const Product& problem, const Schedule& schedule);

}  // namespace sateen::detail::cuda
