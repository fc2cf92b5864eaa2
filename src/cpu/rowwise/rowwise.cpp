// The layers whose results each depend on a few rows of x.
#include <algorithm>

#include "cpu/product/cost.h"
#include "cpu/rowwise/glue.h"
#include "cpu/runtime/cut.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/threads.h"
#include "cpu/simd/kernels.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {
namespace {

/// Calls `visit(row)` for each of some rows that take `cycles` in all.
template <class Visit>
void for_each_row(std::int64_t rows, double cycles, Visit visit) {
  const Demand demand(cycles, num_threads());
  const Cut runs(rows, ceil_div(rows, demand.tasks()), 1);
  in_parallel(demand.threads, runs.parts(), [&](Tasks& tasks) {
    while (const auto task = tasks.take()) {
      const Range run = runs.range(*task);
      for (std::int64_t row = run.begin; row < run.end; ++row) visit(row);
    }
  });
}

}  // namespace

void max_pool(const TensorView& x, const TensorView& out, const glue::PoolWindow& window) {
  const Kernels& target = kernels();
  const auto covered = [&](int axis, std::int64_t result) {
    const std::int64_t first = result * window.stride[axis] - window.padding[axis];
    return Range{std::max<std::int64_t>(first, 0),
                 std::min(first + window.size[axis], x.shape[1 + axis])};
  };
  const double loads = real(out.shape.product()) * window.size[0] * window.size[1] / target.lanes;
  for_each_row(out.shape[0] * out.shape[1], 2 * loads, [&](std::int64_t line) {
    const std::int64_t image = line / out.shape[1];
    const std::int64_t y = line % out.shape[1];
    const Range rows = covered(0, y);
    const float* from =
        static_cast<const float*>(x.data) + image * x.strides[0] + rows.begin * x.strides[1];
    float* to = static_cast<float*>(out.data) + image * out.strides[0] + y * out.strides[1];
    for (std::int64_t pixel = 0; pixel < out.shape[2]; ++pixel, to += out.strides[2]) {
      const Range columns = covered(1, pixel);
      target.greatest({from + columns.begin * x.strides[2], x.strides[1], x.strides[2],
                       Range{0, rows.size()}, Range{0, columns.size()}},
                      x.shape[3], to);
    }
  });
}

void normalize(const TensorView& x, const TensorView& out, const NormSettings& norm) {
  const Kernels& target = kernels();
  for_each_row(x.shape[0], 8 * real(x.shape.product()) / target.lanes, [&](std::int64_t row) {
    target.normalize(static_cast<const float*>(x.data) + row * x.strides[0], x.shape[1], norm,
                     static_cast<float*>(out.data) + row * out.strides[0]);
  });
}

}  // namespace sateen::detail::cpu
