// Arithmetic on shapes, strides and lists of axes.
#pragma once

#include <optional>

#include "sateen/tensor.h"

namespace sateen::detail::graph {

Dims filled(int count, std::int64_t value);
/// 0, 1, ... rank - 1, but with the axis `from` in the place `to`.
Dims moving(int rank, int from, int to);
Dims permuted(const Dims& values, const Dims& axes);
Dims inverse(const Dims& axes);
Dims with(Dims values, int axis, std::int64_t value);
/// The entries from `first` up to `end`.
Dims part(const Dims& values, int first, int end);
Dims joined(Dims first, const Dims& second);
/// With ones in front.
Dims of_rank(const Dims& shape, int rank);

/// Of an array without gaps whose axes lie in memory in this order, the outermost first.
Dims strides_in_order(const Dims& shape, const Dims& order);
Dims row_major(const Dims& shape);
bool is_row_major(const Dims& shape, const Dims& strides);

/// The strides that give the same elements another shape, if there are any.
std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& to);

/// For an array of shape `own` that broadcasts to `shape`: the shape with which it broadcasts in
/// the same way to `to`, which is `shape` reshaped.
std::optional<Dims> reshaped_broadcast(const Dims& own, const Dims& shape, const Dims& to);

}  // namespace sateen::detail::graph
