#include "graph/shapes.h"

#include <numeric>

namespace sateen::detail::graph {

Dims filled(int count, std::int64_t value) {
  Dims values;
  while (values.size() < count) values.push_back(value);
  return values;
}

Dims moving(int rank, int from, int to) {
  Dims axes;
  for (int axis = 0; axes.size() < rank;) {
    if (axes.size() == to) {
      axes.push_back(from);
    } else if (axis++ != from) {
      axes.push_back(axis - 1);
    }
  }
  return axes;
}

Dims permuted(const Dims& values, const Dims& axes) {
  Dims result;
  for (const std::int64_t axis : axes) result.push_back(values[static_cast<int>(axis)]);
  return result;
}

Dims inverse(const Dims& axes) {
  Dims result = axes;
  for (int i = 0; i < axes.size(); ++i) result[static_cast<int>(axes[i])] = i;
  return result;
}

Dims with(Dims values, int axis, std::int64_t value) {
  values[axis] = value;
  return values;
}

Dims part(const Dims& values, int first, int end) {
  return {values.begin() + first, values.begin() + end};
}

Dims joined(Dims first, const Dims& second) {
  for (const std::int64_t value : second) first.push_back(value);
  return first;
}

Dims of_rank(const Dims& shape, int rank) { return joined(filled(rank - shape.size(), 1), shape); }

Dims strides_in_order(const Dims& shape, const Dims& order) {
  Dims strides = shape;
  std::int64_t span = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[static_cast<int>(order[i])] = span;
    span *= std::max<std::int64_t>(shape[static_cast<int>(order[i])], 1);
  }
  return strides;
}

Dims row_major(const Dims& shape) { return strides_in_order(shape, moving(shape.size(), 0, 0)); }

bool is_row_major(const Dims& shape, const Dims& strides) {
  std::int64_t span = 1;
  for (int axis = shape.size() - 1; axis >= 0; span *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != span) return shape.product() == 0;
  }
  return true;
}

std::optional<Dims> reshaped_strides(const Dims& shape, const Dims& strides, const Dims& to) {
  if (to.product() == 0) return row_major(to);
  Dims result = to;
  int axis = shape.size();
  // What is left of a run of old axes that lie one after the other.
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (int i = to.size() - 1; i >= 0; --i) {
    while (left % to[i] != 0) {
      if (shape[--axis] == 1) continue;
      if (left > 1 && strides[axis] != stride * left) return std::nullopt;
      if (left == 1) stride = strides[axis];
      left *= shape[axis];
    }
    result[i] = stride;
    stride *= to[i];
    left /= to[i];
  }
  return result;
}

std::optional<Dims> reshaped_broadcast(const Dims& own, const Dims& shape, const Dims& to) {
  const Dims padded = of_rank(own, shape.size());
  Dims strides = row_major(padded);
  for (int axis = 0; axis < shape.size(); ++axis) strides[axis] *= padded[axis] > 1 ? 1 : 0;
  std::optional<Dims> result = reshaped_strides(shape, strides, to);
  for (int axis = 0; result && axis < to.size(); ++axis) {
    (*result)[axis] = (*result)[axis] != 0 ? to[axis] : 1;
  }
  return result;
}

}  // namespace sateen::detail::graph
