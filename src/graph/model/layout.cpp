// Views, padding and indexing.
#include <algorithm>

#include "graph/model/operators.h"

namespace sateen::detail::graph {
namespace {

struct Span {
  std::int64_t start;
  std::int64_t count;
};

/// Python's rules.
Span clamped(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) reject("a slice has step 0");
  const std::int64_t low = step > 0 ? 0 : -1;
  const auto place = [&](std::int64_t i) {
    return std::clamp(i < 0 ? i + size : i, low, size + low);
  };
  const std::int64_t length = step > 0 ? place(end) - place(start) : place(start) - place(end);
  return {place(start), length > 0 ? 1 + std::abs((length - 1) / step) : 0};
}

Value sizes(const Arguments& in) {
  const Dims shape = in[0].shape();
  const auto [start, count] =
      clamped(shape.size(), in.integer("start", 0), in.integer("end", kMaxRank), 1);
  return in.builder().integers(std::span(shape.begin() + start, count));
}

Value reshaped(const Arguments& in) {
  Dims shape = in.integers("shape");
  for (int axis = 0; in.flag("copy_zeros") && axis < shape.size(); ++axis) {
    if (shape[axis] == 0) shape[axis] = in[0].size(in[0].axis(axis));
  }
  if (const auto* open = std::ranges::find(shape, -1); open != shape.end()) {
    const auto axis = static_cast<int>(open - shape.begin());
    check_shape(with(shape, axis, 1));
    const std::int64_t rest = with(shape, axis, 1).product();
    if (rest == 0 || in[0]->elements() % rest != 0)
      reject("shape ", in[0].shape(), " cannot become ", shape);
    shape[axis] = in[0]->elements() / rest;
  }
  return reshape(in[0], shape);
}

Value permuted_axes(const Arguments& in) {
  Dims axes = in.axes(in[0]);
  for (int i = 0; !in.has("axes") && i < axes.size(); ++i) axes[i] = axes.size() - 1 - i;
  return permute(in[0], axes);
}

Value squeezed(const Arguments& in) {
  const Dims axes = in[0].rank() > 0 ? in.axes(in[0]) : Dims{};
  Dims shape;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (in[0].size(axis) != 1 || std::ranges::count(axes, axis) == 0)
      shape.push_back(in[0].size(axis));
  }
  return reshape(in[0], shape);
}

Value unsqueezed(const Arguments& in) {
  const Dims axes = in.integers("axes");
  const int rank = in[0].rank() + axes.size();
  Dims shape;
  for (int axis = 0, own = 0; axis < rank; ++axis) {
    const bool added = std::ranges::count(axes, axis) + std::ranges::count(axes, axis - rank) > 0;
    if (!added && own == in[0].rank()) reject("shape ", in[0].shape(), " cannot gain axes ", axes);
    shape.push_back(added ? 1 : in[0].size(own++));
  }
  return reshape(in[0], shape);
}

Value expanded(const Arguments& in) {
  Dims shape;
  for (const std::int64_t size : in.integers("shape")) shape.push_back(size == -1 ? 1 : size);
  check_shape(shape);
  return expand(in[0], broadcast(in[0].shape(), shape));
}

Value sliced(const Arguments& in) {
  Value x = in[0];
  const Dims starts = in.integers("starts");
  const Dims ends = in.integers("ends");
  const Dims axes = in.integers("axes", moving(starts.size(), 0, 0));
  const Dims steps = in.integers("steps", filled(starts.size(), 1));
  if (ends.size() != starts.size() || axes.size() != starts.size() ||
      steps.size() != starts.size()) {
    reject("its lists differ in length");
  }
  for (int i = 0; i < starts.size(); ++i) {
    const int axis = x.axis(axes[i]);
    const auto [start, count] = clamped(x.size(axis), starts[i], ends[i], steps[i]);
    x = slice(x, axis, start, count, steps[i]);
  }
  return x;
}

Value tiled(const Arguments& in) {
  const int rank = std::max(in[0].rank(), in.integers("repeats").size());
  const Dims repeats = of_rank(in.extents("repeats", in.integers("repeats").size(), 0), rank);
  Value x = reshape(in[0], of_rank(in[0].shape(), rank));
  for (int axis = 0; axis < rank; ++axis) {
    const Dims shape = x.shape();
    const Dims apart = joined(joined(part(shape, 0, axis), {1}), part(shape, axis, rank));
    x = expand(reshape(x, apart), with(apart, axis, repeats[axis]));
    x = reshape(x, with(shape, axis, shape[axis] * repeats[axis]));
  }
  return x;
}

/// first, first + 1 and so on.
Value counting(Builder& builder, std::int64_t first, std::int64_t count) {
  return builder.places({count}, 0) + builder.integer(first);
}

Value modulo(Value places, std::int64_t period) {
  const Value divisor = places.builder->integer(period);
  return apply(IntegerOp::from_end, apply(IntegerOp::fmod, places, divisor), divisor);
}

Value padded(const Arguments& in) {
  enum Mode : std::uint8_t { kConstant, kReflect, kEdge, kWrap };
  Builder& builder = in.builder();
  Value x = in[0];
  const int mode = in.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Dims axes = in.axes(x);
  const Dims pads = in.extents("pads", 2 * axes.size(), -(1 << 30));
  for (int i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    std::int64_t before = pads[i];
    std::int64_t after = pads[axes.size() + i];
    if (mode == kConstant || std::max(before, after) <= 0) {
      x = pad_with(x, axis, before, after, reshape(in.optional(1).value_or(builder.number(0)), {}));
      continue;
    }
    // What is cut off is not repeated.
    x = pad_with(x, axis, std::min(before, 0L), std::min(after, 0L), x);
    before = std::max(before, 0L);
    after = std::max(after, 0L);
    const std::int64_t size = x.size(axis);
    Value places = counting(builder, -before, before + size + after);
    if (mode == kWrap) places = modulo(places, size);
    if (mode == kReflect) {
      places = modulo(places, 2 * size - 2);
      places = apply(IntegerOp::minimum, places, builder.integer(2 * size - 2) - places);
    }
    x = gather(x, axis, {apply(IntegerOp::clamp_index, places, builder.integer(size))}, false);
  }
  return x;
}

Value rolled(const Arguments& in) {
  Value x = in[0];
  const Dims axes = in.integers("axes");
  const Dims shifts = in.extents("shifts", axes.size(), -(1 << 30));
  for (int i = 0; i < axes.size(); ++i) {
    const int axis = x.axis(axes[i]);
    const std::int64_t size = x.size(axis);
    if (size == 0 || shifts[i] % size == 0) continue;
    x = gather(x, axis, {modulo(counting(in.builder(), -shifts[i], size), size)}, false);
  }
  return x;
}

Value triangle(const Arguments& in) {
  const Value x = in[0];
  const Value row = in.builder().places(x.shape(), x.axis(-2));
  const Value above = in.builder().places(x.shape(), x.axis(-1)) - row;
  const Value diagonal = in.builder().integer(in.integer("diagonal", 0));
  return where(in.flag("upper") ? less(above, diagonal) : less(diagonal, above),
               in.builder().number(0, x.dtype()), x);
}

/// The inputs from `first` on. Unless they may count from the end, no negative one is inside an
/// axis.
Values indices_from(const Arguments& in, std::size_t first) {
  Values indices = in.inputs_from(first);
  for (Value& index : indices) {
    if (in.integer("from_end", 1) != 0 || !is_integer(index.dtype())) continue;
    index = where(less(index, 0), in.builder().integer(kMaxElements), index);
  }
  return indices;
}

/// An index for every axis: the given one along `axis`, and each element's own place elsewhere.
Values along_one_axis(Value x, Value indices, std::int64_t given) {
  Values all;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool chosen = axis == x.axis(given);
    if (indices.rank() != x.rank() || (!chosen && indices.size(axis) > x.size(axis))) {
      reject("indices of shape ", indices.shape(), " do not fit shape ", x.shape());
    }
    all.push_back(chosen ? indices : x.builder->places(indices.shape(), axis));
  }
  return all;
}

Value scattered(const Arguments& in) {
  const Values indices = along_one_axis(in[0], indices_from(in, 2)[0], in.integer("axis"));
  Value values = in[1];
  for (int axis = 0; values.rank() == in[2].rank() && axis < values.rank(); ++axis) {
    values = slice(values, axis, 0, std::min(values.size(axis), in[2].size(axis)));
  }
  return scatter(in[0], values, 0, indices, true);
}

Value slice_put(const Arguments& in) {
  const Value x = in[0];
  const int axis = x.axis(in.integer("axis"));
  const std::int64_t step = in.integer("step", 1);
  const auto [start, count] = clamped(x.size(axis), in.integer("start"), in.integer("end"), step);
  if (count == x.size(axis) && step == 1) return expand(cast(in[1], x.dtype()), x.shape());
  Builder& builder = in.builder();
  const Value places = builder.places({count}, 0) * builder.integer(step) + builder.integer(start);
  return scatter(x, in[1], axis, {places}, false);
}

}  // namespace

Value pad_with(Value x, int axis, std::int64_t before, std::int64_t after, Value fill) {
  Builder& builder = *x.builder;
  const std::int64_t size = x.size(axis);
  const Dims shape = with(x.shape(), axis, before + size + after);
  check_shape(shape);
  if (std::max(before, after) <= 0) return slice(x, axis, -before, shape[axis]);
  fill = cast(fill, x.dtype());
  if (size == 0) return expand(fill, shape);
  const Value places = counting(builder, -before, shape[axis]);
  const Value inside = apply(IntegerOp::is_index, places, builder.integer(size));
  const Value nearest = apply(IntegerOp::clamp_index, places, builder.integer(size));
  return where(reshape(inside, with(filled(x.rank(), 1), axis, shape[axis])),
               gather(x, axis, {nearest}, false), fill);
}

OperatorTable layout_operators() {
  using In = const Arguments&;
  static constexpr auto kAxis = [](In in) { return in[0].axis(in.integer("axis", 0)); };
  return {
      {"size", sizes},
      {"reshape", reshaped},
      {"permute", permuted_axes},
      {"squeeze", squeezed},
      {"unsqueeze", unsqueezed},
      {"expand", expanded},
      {"slice", sliced},
      {"concat", [](In in) { return concatenate(in.inputs_from(0), kAxis(in)); }},
      {"tile", tiled},
      {"pad", padded},
      {"roll", rolled},
      {"triangle", triangle},
      {"index", [](In in) { return gather(in[0], kAxis(in), indices_from(in, 1), true); }},
      {"index_put",
       [](In in) { return scatter(in[0], in[1], kAxis(in), indices_from(in, 2), true); }},
      {"gather",
       [](In in) {
         return gather(in[0], 0, along_one_axis(in[0], indices_from(in, 1)[0], kAxis(in)), true);
       }},
      {"scatter", scattered},
      {"slice_put", slice_put},
  };
}

}  // namespace sateen::detail::graph
