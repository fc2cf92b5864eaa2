// Reads a convolution's weight, and keeps the layouts of a packed one.
#pragma once

#include <cstdint>
#include <functional>

#include "core/problem.h"
#include "cpu/product/weights.h"
#include "cpu/runtime/cut.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Winograd's forms have larger numbers.
inline constexpr int kPanelsForm = 1;

/// Gives `packed` a contiguous copy of the weight, and room for its layouts.
void copy_filter(Packed& packed, const TensorView& weight);

/// A layout, which lasts as long as this even if its filter drops it meanwhile.
struct HeldLayout {
  Matrix matrix;
  std::shared_ptr<void> storage;
};

/// The problem's packed filter in the layout that `form` names: for each group, float32 panels of
/// so many rows. On first use each is made by `fill(group, filters, panel)`, on any thread.
HeldLayout filter_layout(const Kernels& kernels, const Product& problem, int form,
                         std::int64_t rows,
                         const std::function<void(std::int64_t, Range, float*)>& fill);

/// A layout's panels, from the one that starts with a filter.
inline Panels packed_panels(const Matrix& layout, std::int64_t group, std::int64_t filter) {
  const Strided all{layout.data, layout.dtype, layout.column_stride, 1};
  const std::int64_t offset = group * layout.batch_strides[Convolution::kGroups] +
                              filter / layout.column_stride * layout.row_stride;
  return {all.at(0, offset), layout.row_stride * size_of(layout.dtype)};
}

/// The floats in a row of a panel: fewer than usual if a group has few filters.
inline std::int64_t panel_width(const Kernels& kernels, const Product& problem) {
  return std::min<std::int64_t>(kernels.panel_columns, round_up(problem.n, kernels.lanes));
}

/// Widens some taps of some channels, with the filters along the rows. A tap's channels are
/// consecutive rows, and the next tap's follow.
void load_taps(const Kernels& kernels, const Product& problem, std::int64_t group, Range filters,
               Range taps, Range channels, Rows to);

/// Widens a block of the matrix whose k runs over the taps, and within each over the channels.
void load_filters(const Kernels& kernels, const Product& problem, const Block& block, Rows to);

/// That matrix of a packed filter, as float32 panels.
HeldLayout filter_panels(const Kernels& kernels, const Product& problem);

}  // namespace sateen::detail::cpu
