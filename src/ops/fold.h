// Folds any number of axes into rows, columns and as few batch axes as the strides allow.
#pragma once

#include "epilogue/lower.h"
#include "ops/contraction.h"

namespace sateen::detail {

/// An output's array, or the view that stands in for its sparse tensor.
const TensorView& view_of(const Outputs& outputs, std::size_t i);

/// The strides with which `view` is read when broadcast to `shape`: zero on axes of one entry.
Dims broadcast_strides(const TensorView& view, const Dims& shape);

/// The same for an output: zero on the axes that it reduces.
Dims output_strides(const TensorView& view, const Lowered::Output& output, const Dims& shape);

/// The arguments have been checked, and the result is not empty. Nothing is copied.
Problem fold(const Contraction& contraction, Lowered epilogue, const Outputs& outputs);

/// Folds the batch axes of a dense problem as far as the strides allow. Its columns stay.
void refold(Problem& problem);

}  // namespace sateen::detail
