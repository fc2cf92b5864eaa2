// The rows of an array of any rank, and their division among threads.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/sparse.h"
#include "core/support.h"
#include "cpu/runtime/cut.h"
#include "cpu/runtime/strided.h"
#include "cpu/runtime/threads.h"
#include "sateen/runtime.h"

namespace sateen::detail::cpu {

/// Rows count through the leading axes in row-major order.
inline Strided view_row(const TensorView& view, std::int64_t row) {
  std::int64_t offset = 0;
  for (int axis = view.rank() - 2; axis >= 0; row /= view.shape[axis--]) {
    offset += row % view.shape[axis] * view.strides[axis];
  }
  return {static_cast<std::byte*>(view.data) + offset * size_of(view.dtype), view.dtype, 0,
          view.strides.back()};
}

/// Calls `work` in parallel on each run of `height` rows of a matrix that is not empty.
template <class Work>
void for_row_runs(const SparseForm& form, std::int64_t height, Work work) {
  // About 20 us of work, ten times what waking a thread costs.
  constexpr std::int64_t kElementsPerThread = 1 << 14;
  if (form.rows == 0 || form.columns == 0) return;
  const std::int64_t runs = ceil_div(form.rows, height);
  const auto threads = std::min<std::int64_t>(
      {num_threads(), runs, ceil_div(form.rows, ceil_div(kElementsPerThread, form.columns))});
  in_parallel(static_cast<int>(threads), runs, [&](Tasks& tasks) {
    while (const auto run = tasks.take()) {
      work(Range{*run * height, std::min(form.rows, (*run + 1) * height)});
    }
  });
}

}  // namespace sateen::detail::cpu
