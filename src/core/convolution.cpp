#include "core/convolution.h"

#include "core/problem.h"

namespace sateen::detail {

FilterView filter_view(const Problem& p) {
  const Convolution& conv = *p.conv;
  return {reinterpret_cast<std::intptr_t>(p.b.data),
          p.batch[Convolution::kGroups],
          p.b.batch_strides[Convolution::kGroups],
          p.n,
          p.b.row_stride,
          conv.channels,
          p.b.column_stride,
          conv.height.taps,
          conv.height.tap_stride,
          conv.width.taps,
          conv.width.tap_stride};
}

}  // namespace sateen::detail
