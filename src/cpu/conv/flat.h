// A convolution's result as the epilogue sees it: pixels by filters.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace sateen::detail::cpu {

/// Pixels are numbered along the rows of the result, image after image.
inline std::int64_t pixels_of(const Product& convolution) {
  return convolution.batch[Convolution::kImages] * convolution.batch[Convolution::kHeight] *
         convolution.m;
}

/// The plain product of a convolution's patches and filters, without the data of either. Its rows
/// are the pixels, with as many in one batch entry as the epilogue's matrices allow. Entries share
/// b if and only if they are of one group.
Product flatten(const Product& convolution);

}  // namespace sateen::detail::cpu
