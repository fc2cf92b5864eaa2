// An epilogue is a region of element-wise nodes that starts at a layer and has one result. It may
// reach through permutations and reshapes: those move after the layer, and are undone on operands.
#include <algorithm>
#include <set>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

constexpr std::size_t kMostFusedNodes = 32;

class Region {
 public:
  /// The largest that takes no claimed node.
  Region(const Rewriter& pass, Id layer, const std::vector<bool>& claimed)
      : graph_(pass.old), users_(pass.users), layer_(layer) {
    start();
    std::size_t best = 0;
    while (!waiting_.empty() && members_.size() < kMostFusedNodes) {
      const Id next = *waiting_.begin();
      if (next == Graph::kOutside || claimed[next] || !admit(next)) break;
      const auto is_needed = [next, this](const Member& member) {
        return users_[member.id].back() > next;
      };
      if (graph_[next].is_elementwise() && is_floating(graph_[next].dtype) &&
          std::ranges::count_if(members_, is_needed) == 1) {
        best = members_.size();
        if (narrows_a_product(next)) break;
      }
    }
    members_.resize(best);
  }

  [[nodiscard]] std::vector<Id> nodes() const {
    std::vector<Id> ids;
    for (const Member& member : members_) ids.push_back(member.id);
    return ids;
  }

  Value fuse(Rewriter& pass) const {
    Node node = pass.copy(layer_);
    pass.builder.origin = node.origin;
    Fused fused{.parts = parts_, .code = {}, .scalars = {}};
    std::map<Id, std::uint16_t> places;
    const auto emit = [&fused](Op op, std::size_t first, std::uint16_t second = 0,
                               std::uint16_t third = 0) {
      fused.code.push_back({op, {static_cast<std::uint16_t>(first), second, third}});
      return static_cast<std::uint16_t>(fused.code.size() - 1);
    };
    const auto argument = [&](Id id, int frame) {
      if (places.contains(id)) return places[id];
      if (const auto scalar = graph_[id].scalar()) {
        fused.scalars.push_back(static_cast<float>(*scalar));
        return emit(Op::scalar, fused.scalars.size() - 1);
      }
      node.inputs.push_back(operand(pass(id), frame).id);
      return emit(Op::operand, fused.operands++);
    };
    for (const auto& [id, frame, part] : members_) {
      const Node& step = graph_[id];
      std::array<std::uint16_t, 3> args = {};
      for (std::size_t i = 0; part < 0 && i < step.inputs.size(); ++i)
        args[i] = argument(step.inputs[i], frame);
      std::uint16_t& place = places[id] = args[0];
      if (part >= 0) place = emit(Op::product, part);
      if (step.is<op::Floating>())
        place = emit(step.as<op::Floating>()->op, args[0], args[1], args[2]);
      // Storing rounds the result.
      if ((step.is<op::Cast>() || (pass.must_round(id) && (part >= 0 || !step.is_view()))) &&
          step.dtype != DType::float32 && id != members_.back().id) {
        place = emit(step.dtype == DType::float16 ? Op::as_float16 : Op::as_bfloat16, place);
      }
    }
    fused.code.resize(places[members_.back().id] + 1);
    note_origins(node);
    node.fused = std::make_shared<const Fused>(std::move(fused));
    node.dtype = graph_[members_.back().id].dtype;
    node.shape = frames_[0].shape;
    return viewed(pass.builder.add(std::move(node)), members_.back().frame);
  }

 private:
  /// How the layer's result looks after some views.
  struct Frame {
    int parent;
    Id view;
    Dims shape;
    Dims strides;
  };
  struct Member {
    Id id = 0;
    int frame = 0;
    /// Set if it is the product, or one of its parts.
    int part = -1;
  };

  /// Equal slices of a linear layer's features are the parts of a gated activation.
  void start() {
    const Node& layer = graph_[layer_];
    const std::vector<Id>& users = users_[layer_];
    const auto count = static_cast<int>(users.size());
    const std::int64_t width = layer.shape.empty() ? 0 : layer.shape.back() / count;
    const auto is_part = [&](Id id) {
      const auto* cut = id != Graph::kOutside ? graph_[id].as<op::Slice>() : nullptr;
      return cut != nullptr && cut->axis == layer.rank() - 1 && cut->step == 1 &&
             graph_[id].shape.back() * count == layer.shape.back() && cut->start % width == 0;
    };
    if (layer.is<op::Linear>() && !graph_.pattern(layer.inputs[1]) && count > 1 &&
        count <= kMaxParts && std::ranges::all_of(users, is_part)) {
      parts_ = count;
      for (const Id id : users)
        add({id, 0, static_cast<int>(graph_[id].as<op::Slice>()->start / width)});
    } else {
      add({layer_, 0, 0});
    }
    const Dims& shape = graph_[members_[0].id].shape;
    frames_.push_back({-1, layer_, shape, strides_in_order(shape, layer.natural_order())});
  }

  /// Such a cast marks a value that the model means to store.
  [[nodiscard]] bool narrows_a_product(Id id) const {
    return graph_[id].is<op::Cast>() && graph_.input(id).dtype == DType::float32 &&
           !graph_[layer_].is<op::Normalize>();
  }

  /// Leaves out an operation of the model that goes on after the result.
  void note_origins(Node& layer) const {
    const Id last = members_.back().id;
    const bool goes_on = std::ranges::any_of(users_[last], [&](Id user) {
      return user != Graph::kOutside && graph_[user].origin == graph_[last].origin &&
             graph_[user].is_elementwise();
    });
    for (const Member& member : members_) {
      const int origin = graph_[member.id].origin;
      if (!goes_on || origin != graph_[last].origin) layer.absorbed.push_back(origin);
    }
  }

  void add(const Member& member) {
    members_.push_back(member);
    waiting_.erase(member.id);
    waiting_.insert(users_[member.id].begin(), users_[member.id].end());
  }

  [[nodiscard]] const Member* find(Id id) const {
    const auto found = std::ranges::find(members_, id, &Member::id);
    return found != members_.end() ? &*found : nullptr;
  }

  bool admit(Id id) {
    const Node& node = graph_[id];
    int frame = -1;
    for (const Id input : node.inputs) {
      const Member* member = find(input);
      if (member != nullptr && frame >= 0 && member->frame != frame) return false;
      if (member != nullptr) frame = member->frame;
    }
    const Frame own = frames_[frame];
    if (node.is<op::Permute, op::Reshape>()) {
      const auto strides = node.is<op::Permute>()
                               ? permuted(own.strides, node.as<op::Permute>()->axes)
                               : reshaped_strides(own.shape, own.strides, node.shape);
      if (!strides) return false;
      frames_.push_back({frame, id, node.shape, *strides});
      add({id, static_cast<int>(frames_.size()) - 1});
      return true;
    }
    const auto fits = [&](Id input) {
      // The map that has to convert an integer operand does better to go on with it.
      const Node& other = graph_[input];
      const bool converted =
          other.is<op::Cast>() && !other.constant && is_integer(graph_.input(input).dtype);
      return find(input) != nullptr || (!converted && broadcasts(other.shape, frame));
    };
    const bool compares = node.is<op::Floating>() && node.dtype == DType::boolean;
    if (!node.is_elementwise() || (node.is_discontinuous() && !compares) ||
        node.shape != own.shape || !std::ranges::all_of(node.inputs, fits)) {
      return false;
    }
    add({id, frame});
    return true;
  }

  /// Whether an operand of this shape still broadcasts once the frame's views are undone.
  [[nodiscard]] bool broadcasts(Dims shape, int frame) const {
    for (; frame > 0; frame = frames_[frame].parent) {
      const Frame& own = frames_[frame];
      const auto* order = graph_[own.view].as<op::Permute>();
      const auto before = order != nullptr
                              ? permuted(shape, inverse(order->axes))
                              : reshaped_broadcast(shape, own.shape, frames_[own.parent].shape);
      if (!before) return false;
      shape = *before;
    }
    return true;
  }

  [[nodiscard]] Value operand(Value x, int frame) const {
    for (x = expand(x, frames_[frame].shape); frame > 0; frame = frames_[frame].parent) {
      const auto* order = graph_[frames_[frame].view].as<op::Permute>();
      x = order != nullptr ? permute(x, inverse(order->axes))
                           : reshape(x, frames_[frames_[frame].parent].shape);
    }
    return unexpanded(x);
  }

  [[nodiscard]] Value viewed(Value x, int frame) const {
    if (frame == 0) return x;
    x = viewed(x, frames_[frame].parent);
    const auto* order = graph_[frames_[frame].view].as<op::Permute>();
    return order != nullptr ? permute(x, order->axes) : reshape(x, frames_[frame].shape);
  }

  const Graph& graph_;
  const std::vector<std::vector<Id>>& users_;
  Id layer_;
  int parts_ = 1;
  std::vector<Frame> frames_;
  /// In the graph's order, after the parts. The last is the result.
  std::vector<Member> members_;
  /// Their users that are not members.
  std::set<Id> waiting_;
};

}  // namespace

Graph fuse_epilogues(const Graph& graph) {
  Rewriter pass(graph);
  std::vector<bool> claimed(graph.size());
  std::map<Id, Region> by_result;
  std::vector<Id> layers;
  for (Id id = graph.size() - 1; id >= 0; --id) {
    if (graph[id].is_layer() && !graph[id].constant && !graph[id].fused) layers.push_back(id);
  }
  // Where two layers meet, the sum goes to the one whose arithmetic hides it best, or the later.
  std::ranges::stable_sort(layers, std::greater(), [&graph](Id id) -> std::int64_t {
    if (!graph[id].is<op::Linear, op::Conv>()) return 0;
    return graph.input(id, 1).elements() / graph.input(id, 1).shape[0];
  });
  for (const Id id : layers) {
    Region region(pass, id, claimed);
    const std::vector<Id> nodes = region.nodes();
    for (const Id node : nodes) claimed[node] = true;
    if (!nodes.empty()) by_result.emplace(nodes.back(), std::move(region));
  }
  return pass.run([&](Id id) {
    const auto found = by_result.find(id);
    return found != by_result.end() ? std::optional(found->second.fuse(pass)) : std::nullopt;
  });
}

}  // namespace sateen::detail::graph
