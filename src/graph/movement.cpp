// The builder's views, concatenation and indexing.
#include <algorithm>

#include "graph/builder.h"

namespace sateen::detail::graph {
namespace {

/// Gives the indices one rank, and returns the shape of what they pick from x.
Dims picked_shape(Value x, int axis, Values& indices) {
  const int end = axis + static_cast<int>(indices.size());
  if (indices.empty() || end > x.rank()) {
    reject("shape ", x.shape(), " cannot take ", indices.size(), " indices from axis ", axis);
  }
  Dims together;
  for (const Value index : indices) {
    if (!is_integer(index.dtype()))
      reject<TypeError>("an index is ", index.dtype(), ", not an integer");
    together = broadcast(together, index.shape());
  }
  for (Value& index : indices) index = reshape(index, of_rank(index.shape(), together.size()));
  const Dims shape =
      joined(joined(part(x.shape(), 0, axis), together), part(x.shape(), end, x.rank()));
  check_shape(shape);
  if (shape.product() > 0 && x->elements() == 0)
    reject("shape ", x.shape(), " has nothing to index");
  return shape;
}

}  // namespace

Value reshape(Value x, const Dims& shape) {
  check_shape(shape);
  if (shape.product() != x->elements()) reject("shape ", x.shape(), " cannot become ", shape);
  if (x->is<op::Reshape>()) x = x.input();
  if (shape == x.shape()) return x;
  if (x->is<op::Expand>()) {
    if (const auto own = reshaped_broadcast(x.input().shape(), x.shape(), shape)) {
      return expand(reshape(x.input(), *own), shape);
    }
  }
  return x.builder->add(op::Reshape{}, x.dtype(), shape, {x});
}

Value expand(Value x, const Dims& shape) {
  if (!broadcasts_to(x.shape(), shape))
    reject("shape ", x.shape(), " does not broadcast to ", shape);
  x = unexpanded(x);
  x = reshape(x, of_rank(x.shape(), shape.size()));
  return shape == x.shape() ? x : x.builder->add(op::Expand{}, x.dtype(), shape, {x});
}

Value unexpanded(Value x) { return x->is<op::Expand>() ? x.input() : x; }

Value permute(Value x, const Dims& axes) {
  if (!std::ranges::is_permutation(axes, moving(x.rank(), 0, 0))) {
    reject("axes ", axes, " are no permutation for shape ", x.shape());
  }
  const Dims shape = permuted(x.shape(), axes);
  if (x->is<op::Expand>()) return expand(permute(x.input(), axes), shape);
  if (const auto* before = x->as<op::Permute>()) {
    return permute(x.input(), permuted(before->axes, axes));
  }
  if (std::ranges::is_sorted(axes)) return x;
  return x.builder->add(op::Permute{axes}, x.dtype(), shape, {x});
}

Value move_axis(Value x, int from, int to) { return permute(x, moving(x.rank(), from, to)); }

Value slice(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  if (count <= 1) step = 1;
  if (count == x.size(axis) && step == 1) return x;
  const Dims shape = with(x.shape(), axis, count);
  if (x->is<op::Expand>()) {
    const Value own = x.input();
    return expand(own.size(axis) == 1 ? own : slice(own, axis, start, count, step), shape);
  }
  if (const auto* before = x->as<op::Slice>(); before != nullptr && before->axis == axis) {
    return slice(x.input(), axis, before->start + start * before->step, count, step * before->step);
  }
  return x.builder->add(op::Slice{axis, start, step}, x.dtype(), shape, {x});
}

Value concatenate(Values pieces, int axis) {
  const Value first = pieces[0];
  Dims shape = with(first.shape(), axis, 0);
  for (const Value piece : pieces) {
    if (piece.rank() != first.rank() || with(piece.shape(), axis, shape[axis]) != shape) {
      reject("shapes ", first.shape(), " and ", piece.shape(), " cannot be joined along axis ",
             axis);
    }
    if (piece.dtype() != first.dtype()) {
      reject<TypeError>(first.dtype(), " and ", piece.dtype(), " cannot be joined");
    }
    shape[axis] += piece.size(axis);
  }
  std::erase_if(pieces, [axis](Value piece) { return piece.size(axis) == 0; });
  if (pieces.size() == 1) return pieces[0];
  return first.builder->add(op::Concat{axis}, first.dtype(), shape, pieces);
}

Value gather(Value x, int axis, Values indices, bool checked) {
  const Dims shape = picked_shape(x, axis, indices);
  if (const auto place = indices[0]->scalar();
      place && indices.size() == 1 && shape.product() > 0) {
    const auto size = static_cast<double>(x.size(axis));
    if (*place < -size || *place >= size) {
      reject("index ", *place, " is outside axis ", axis, " of shape ", x.shape());
    }
    const auto start = static_cast<std::int64_t>(*place < 0 ? *place + size : *place);
    return reshape(slice(x, axis, start, 1), shape);
  }
  indices.insert(indices.begin(), x);
  return x.builder->add(op::Gather{axis, checked}, x.dtype(), shape, indices);
}

Value scatter(Value x, Value values, int axis, Values indices, bool checked) {
  const Dims shape = picked_shape(x, axis, indices);
  if (shape.product() == 0) return x;
  // As in NumPy, the values may have more axes of size 1 in front.
  while (values.rank() > shape.size() && values.size(0) == 1) {
    values = reshape(values, part(values.shape(), 1, values.rank()));
  }
  indices.insert(indices.begin(), {x, expand(cast(values, x.dtype()), shape)});
  return x.builder->add(op::Scatter{axis, checked}, x.dtype(), x.shape(), indices);
}

}  // namespace sateen::detail::graph
