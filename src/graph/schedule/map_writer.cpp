// The values of a map. Its indices and loops are in map_indices.cpp.
#include "graph/schedule/map_writer.h"

#include <algorithm>
#include <cmath>

#include "graph/shapes.h"

namespace sateen::detail::graph {

using Code = Map::Code;

namespace {

/// An input that broadcasts stays at 0 along its axes of size 1.
Index broadcast_index(Index index, const Dims& shape) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = {};
  }
  return index;
}

}  // namespace

void MapWriter::compute(Id id, bool exact) {
  const auto* reduce = graph_[id].as<op::Reduce>();
  if (reduce == nullptr || find_place_(id) != nullptr) {
    return write(graph_[id].shape, [&](const Index& index) { return value(id, index, exact); });
  }
  write(graph_.input(id).shape,
        [&](const Index& index) { return value(graph_[id].inputs[0], index, exact); });
  map_.combine = reduce->combine;
  map_.scale = reduce->scale;
}

void MapWriter::copy(const Place& from) {
  write(from.shape, [&](const Index& index) { return load(from, index); });
}

void MapWriter::scatter(Id id, const Place& to) {
  write(graph_.input(id, 1).shape, [&](const Index& index) {
    int valid = Map::kNone;
    scattered_ = to;
    int offset = locate(*scattered_, picked(id, index, 2, valid), map_.output);
    if (valid != Map::kNone)
      offset = choose(valid, offset == Map::kNone ? integer({}) : offset, integer({-1}));
    map_.output_offset = offset;
    return value(graph_[id].inputs[1], index, false);
  });
}

int MapWriter::value(Id id, const Index& index, bool exact) {
  const Node& node = graph_[id];
  if (const auto scalar = node.scalar()) {
    return is_integer(node.dtype) ? integer({node.as<op::Literal>()->array.integer(0)})
                                  : number(static_cast<float>(*scalar));
  }
  if (node.is<op::Iota>()) return integer(index[0]);
  // A repeated scalar needs no memory.
  const Place* place =
      node.is<op::Expand>() && graph_.input(id).scalar() ? nullptr : find_place_(id);
  const auto key = std::tuple(id, index, exact && place == nullptr);
  if (const auto found = values_.find(key); found != values_.end()) return found->second;
  const int result = place != nullptr ? load(*place, index) : computed(id, index, exact);
  return values_[key] = result;
}

int MapWriter::computed(Id id, const Index& index, bool exact) {
  const Node& node = graph_[id];
  const Id x = node.inputs[0];
  if (node.is<op::Reshape>()) return value(x, reshaped(index, node.shape, graph_[x].shape), exact);
  if (node.is<op::Expand>()) return value(x, broadcast_index(index, graph_[x].shape), exact);
  Index moved = index;
  if (const auto* order = node.as<op::Permute>()) {
    for (int axis = 0; axis < node.rank(); ++axis) moved[order->axes[axis]] = index[axis];
    return value(x, moved, exact);
  }
  if (const auto* cut = node.as<op::Slice>()) {
    moved[cut->axis] = Form{cut->start}.add(index[cut->axis], cut->step);
    return value(x, moved, exact);
  }

  if (std::ranges::find(step_.fused, node.name()) == step_.fused.end())
    step_.fused.push_back(node.name());
  if (node.is<op::Concat>()) return chosen_piece(id, index, exact);
  if (!node.is<op::Gather>()) return elementwise(id, index, exact);
  int valid = Map::kNone;
  const int element = value(x, picked(id, index, 1, valid), exact);
  if (valid == Map::kNone || !is_floating(node.dtype)) return element;
  return choose(valid, element, number(NAN));
}

int MapWriter::elementwise(Id id, const Index& index, bool exact) {
  const Node& node = graph_[id];
  std::array<int, 3> args = {Map::kNone, Map::kNone, Map::kNone};
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    args[i] = value(node.inputs[i], broadcast_index(index, graph_.input(id, i).shape),
                    exact || node.is_discontinuous());
  }
  if (node.is<op::Cast>()) return converted(args[0], graph_.input(id).dtype, node.dtype, true);
  if (const auto* whole = node.as<op::Integral>()) {
    const int result = integral(whole->op, args[0], args[1]);
    return info(whole->op).compares ? result : converted(result, DType::int64, node.dtype, false);
  }
  const Op op = node.as<op::Floating>()->op;
  const int result = op == Op::where ? choose(args[0], args[1], args[2])
                                     : emit(Code::floating, false, static_cast<int>(op), args);
  return is_floating(node.dtype) ? converted(result, DType::float32, node.dtype, exact) : result;
}

int MapWriter::converted(int x, DType from, DType to, bool rounds) {
  const auto floating = [this](Op op, int a, int b = Map::kNone) {
    return emit(Code::floating, false, static_cast<int>(op), {a, b, Map::kNone});
  };
  if (to == DType::boolean) {
    return is_integer(from) ? integral(IntegerOp::not_equal, x, integer({}))
                            : floating(Op::not_equal, x, number(0));
  }
  if (is_integer(to) != is_integer(from)) {
    x = emit(is_integer(to) ? Code::to_integer : Code::to_float, is_integer(to), 0,
             {x, Map::kNone, Map::kNone});
  }
  if (to == DType::int32) return integral(IntegerOp::wrap_int32, x, x);
  if (to == DType::uint8) return integral(IntegerOp::bitwise_and, x, integer({255}));
  if (!rounds || size_of(to) != 2 || from == DType::boolean) return x;
  return floating(to == DType::float16 ? Op::as_float16 : Op::as_bfloat16, x);
}

int MapWriter::chosen_piece(Id id, const Index& index, bool exact) {
  const Node& node = graph_[id];
  const int axis = node.as<op::Concat>()->axis;
  const auto size = [&](Id piece) { return graph_[piece].shape[axis]; };
  const bool even = std::ranges::all_of(
      node.inputs, [&](Id piece) { return size(piece) == size(node.inputs[0]); });
  const auto [which, within] =
      even ? divide(index[axis], size(node.inputs[0])) : std::pair<Form, Form>();
  Index own = index;
  int result = Map::kNone;
  std::int64_t start = 0;
  for (const Id piece : node.inputs) {
    const int past =
        integer(even ? Form{-start / size(piece)}.add(which) : Form{-start}.add(index[axis]));
    own[axis] =
        even ? within
             : atom(integral(IntegerOp::clamp_index, past, integer({size(piece)})), size(piece));
    const int element = value(piece, own, exact);
    result = start == 0 ? element
                        : choose(integral(IntegerOp::less, past, integer({})), result, element);
    start += size(piece);
  }
  return result;
}

Index MapWriter::picked(Id id, const Index& index, int first_index, int& valid) {
  const Node& node = graph_[id];
  const auto [axis, checked] =
      node.is<op::Gather>()
          ? std::pair(node.as<op::Gather>()->axis, node.as<op::Gather>()->checked)
          : std::pair(node.as<op::Scatter>()->axis, node.as<op::Scatter>()->checked);
  const auto rest = index.begin() + axis + graph_.input(id, first_index).rank();
  const Index among(index.begin() + axis, rest);
  Index places(index.begin(), index.begin() + axis);
  for (int i = first_index; i < std::ssize(node.inputs); ++i) {
    const std::int64_t size = graph_.input(id).shape[static_cast<int>(places.size())];
    const Node& indices = graph_.input(id, i);
    const Index own = broadcast_index(among, indices.shape);
    // Counting along an axis stays a stride.
    const Node& plain = indices.is<op::Reshape>() ? graph_[indices.inputs[0]] : indices;
    if (plain.is<op::Iota>() && plain.elements() <= size) {
      places.push_back(reshaped(own, indices.shape, plain.shape)[0]);
      continue;
    }
    int place = value(node.inputs[i], own, false);
    if (checked) {
      const int limit = integer({size});
      place = integral(IntegerOp::from_end, place, limit);
      const int inside =
          emit(Code::check, false, node.origin + 1,
               {integral(IntegerOp::is_index, place, limit), Map::kNone, Map::kNone});
      valid = valid == Map::kNone ? inside : choose(valid, inside, valid);
      place = integral(IntegerOp::clamp_index, place, limit);
    }
    places.push_back(atom(place, size));
  }
  places.insert(places.end(), rest, index.end());
  return places;
}

int MapWriter::load(const Place& place, const Index& index) {
  Map::Array array;
  const int offset = locate(step_.places.emplace_back(place), index, array);
  map_.arrays.push_back(array);
  return emit(Code::load, is_integer(place.dtype), static_cast<int>(map_.arrays.size()) - 1,
              {offset, Map::kNone, Map::kNone});
}

int MapWriter::emit(Code code, bool integer, int which, std::array<int, 3> args) {
  const Map::Instruction instruction{code, integer, which, args};
  const auto [place, is_new] = emitted_.emplace(instruction, map_.code.size());
  if (is_new) map_.code.push_back(instruction);
  return place->second;
}

int MapWriter::number(float value) {
  map_.numbers.push_back(value);
  return emit(Code::number, false, static_cast<int>(map_.numbers.size()) - 1);
}

int MapWriter::integral(IntegerOp op, int a, int b) {
  return emit(Code::integral, !info(op).compares, static_cast<int>(op), {a, b, Map::kNone});
}

int MapWriter::choose(int condition, int a, int b) {
  if (map_.code[a].integer) return emit(Code::select, true, 0, {condition, a, b});
  return emit(Code::floating, false, static_cast<int>(Op::where), {condition, a, b});
}

}  // namespace sateen::detail::graph
