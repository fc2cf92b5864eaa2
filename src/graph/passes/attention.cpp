#include <cmath>

#include "graph/passes/passes.h"
#include "graph/passes/rewriter.h"

namespace sateen::detail::graph {
namespace {

/// Steps between the products. Models have up to five.
constexpr int kMostScoreSteps = 10;
/// Adding such a number to a score gives that number, so it can stand in for putting it there.
constexpr double kSwallowsScores = -1e30;

Dims last_two(const Dims& shape) { return part(shape, shape.size() - 2, shape.size()); }

/// Follows the weights of a product back through a softmax to the product that gave the scores.
class AttentionMatch {
 public:
  explicit AttentionMatch(Rewriter& pass) : pass_(pass), graph_(pass.old) {}

  std::optional<Value> replace(Id id) {
    if (!graph_[id].is<op::Matmul>()) return std::nullopt;
    const Id weights = graph_[id].inputs[0];
    const std::optional<Id> scores = scores_of(weights);
    if (!scores || !follow(*scores, 1, 0)) return std::nullopt;
    const Node& q = graph_.input(product_);
    if (std::max(q.shape.back(), graph_[id].shape.back()) > kMaxHeadSize ||
        q.dtype != graph_[id].dtype ||
        graph_[id].elements() / graph_[id].shape.back() !=
            graph_[weights].elements() / graph_[weights].shape.back()) {
      return std::nullopt;
    }

    // The leading axes are those in which the masks broadcast.
    Dims table = of_rank(graph_[product_].shape, std::max(graph_[product_].rank(), 3));
    for (const Mask& mask : masks_) {
      if (graph_[mask.step].rank() > table.size()) table = graph_[mask.step].shape;
    }
    if (table.size() >= kMaxRank) return std::nullopt;
    const auto leading = [&](Id product, int which) {
      const Dims own = last_two(graph_.input(product, which).shape);
      const Value whole =
          expand(pass_(graph_[product].inputs[which]),
                 joined(part(graph_[product].shape, 0, graph_[product].rank() - 2), own));
      return reshape(whole, joined(part(table, 0, table.size() - 2), own));
    };
    Values inputs = {leading(product_, 0),
                     move_axis(leading(product_, 1), table.size() - 1, table.size() - 2),
                     leading(id, 1)};
    if (!masks_.empty()) inputs.push_back(mask_for(table));
    const Value attention = layer(op::Attention{false, scale_}, inputs);
    return reshape(pass_.builder.absorb(attention, graph_[product_]), graph_[id].shape);
  }

 private:
  struct Mask {
    /// The addition or the `where`, which of its inputs holds the scores, and the factor after it.
    Id step;
    int side;
    double factor;
  };

  [[nodiscard]] bool regroups(Id id) const {
    return graph_[id].is<op::Reshape>() && graph_.input(id).rank() >= 2 &&
           last_two(graph_.input(id).shape) == last_two(graph_[id].shape);
  }

  /// If the node is a reduction of `of` along its last axis.
  [[nodiscard]] bool reduces_row(Id id, Id of, Combine combine) const {
    const auto* reduce = graph_[id].as<op::Reduce>();
    return reduce != nullptr && reduce->combine == combine && reduce->scale == 1 &&
           graph_[id].inputs[0] == of &&
           graph_[id].shape == with(graph_[of].shape, graph_[of].rank() - 1, 1);
  }

  [[nodiscard]] std::optional<Id> scores_of(Id id) const {
    for (int step = 0; step < kMostScoreSteps; ++step) {
      const Node& node = graph_[id];
      if (!pass_.used_once(id)) return std::nullopt;
      if (node.is(Op::where) && graph_.input(id, 1).scalar() == 0 &&
          graph_.input(id).is(Op::not_equal) &&
          graph_.input(id).inputs == std::vector(2, node.inputs[2])) {
        id =
            node.inputs[2];  // Zeros in the place of NaN, as attention gives for a row with no key.
        break;
      }
      if (!regroups(id) && !(node.is<op::Cast>() && is_floating(graph_.input(id).dtype))) break;
      id = node.inputs[0];
    }
    const std::vector<Id>& quotient = graph_[id].inputs;
    if (!graph_[id].is(Op::divide) || !graph_[quotient[0]].is(Op::exp) ||
        !reduces_row(quotient[1], quotient[0], Combine::sum)) {
      return std::nullopt;
    }
    const Node& shifted = graph_.input(quotient[0]);
    if (!shifted.is(Op::subtract) ||
        !reduces_row(shifted.inputs[1], shifted.inputs[0], Combine::max)) {
      return std::nullopt;
    }
    return shifted.inputs[0];
  }

  bool follow(Id id, double factor, int steps) {
    const Node& node = graph_[id];
    if (steps > kMostScoreSteps || !std::isnormal(static_cast<float>(factor))) return false;
    if (node.is<op::Matmul>()) {
      product_ = id;
      scale_ = factor;
      return true;
    }
    if (regroups(id) || pass_.unwidened(id) != id) return follow(node.inputs[0], factor, steps + 1);
    if (const auto scaled = pass_.scaling(id))
      return follow(scaled->first, factor * scaled->second, steps + 1);
    const bool chooses = node.is(Op::where);
    for (int side = chooses ? 1 : 0;
         (chooses || node.is(Op::add)) && side < std::ssize(node.inputs); ++side) {
      if (chooses &&
          !(factor > 0 && graph_.input(id, 3 - side).scalar().value_or(0) <= kSwallowsScores))
        continue;
      if (graph_.input(id, side).shape != node.shape ||
          !follow(node.inputs[side], factor, steps + 1))
        continue;
      masks_.push_back({id, side, factor});
      return true;
    }
    return false;
  }

  Value mask_for(const Dims& table) {
    Value sum = pass_.builder.number(0);
    for (const auto& [step, side, factor] : masks_) {
      Node node = pass_.copy(step);
      node.inputs[side] = pass_.builder.number(0).id;
      Values inputs;
      for (const Id input : node.inputs) inputs.push_back({&pass_.builder, input});
      const DType dtype = factor == 1 ? node.dtype : DType::float32;
      const Value own = apply(node.as<op::Floating>()->op, inputs, dtype) * factor;
      const Value term = unexpanded(reshape(expand(own, node.shape), table));
      sum = apply(Op::add, {sum, term},
                  sum->scalar() == 0 || sum.dtype() == dtype ? dtype : DType::float32);
    }
    return sum;
  }

  Rewriter& pass_;
  const Graph& graph_;
  Id product_ = 0;
  double scale_ = 1;
  std::vector<Mask> masks_;
};

/// The value without any factor that it has, before or after its views; `scale` gains that.
Value without_factor(Rewriter& pass, Id id, double& scale, int steps = 0) {
  const Node& node = pass.old[id];
  if (steps > kMostScoreSteps || !pass.used_once(id)) return pass(id);
  if (const auto scaled = pass.scaling(id)) {
    if (pass.old[scaled->first].dtype != node.dtype ||
        !std::isnormal(static_cast<float>(scale * scaled->second))) {
      return pass(id);
    }
    scale *= scaled->second;
    return without_factor(pass, scaled->first, scale, steps + 1);
  }
  if (!node.is_view()) return pass(id);
  const Value x = without_factor(pass, node.inputs[0], scale, steps + 1);
  if (const auto* order = node.as<op::Permute>()) return permute(x, order->axes);
  return node.is<op::Reshape>() ? reshape(x, node.shape)
                                : pass.builder.add(node.operation, node.dtype, node.shape, {x});
}

/// If each head of x is repeated for its neighbours: the distinct ones.
std::optional<Value> distinct_heads(Value x) {
  if (!x->is<op::Reshape>() || !x.input()->is<op::Expand>()) return std::nullopt;
  const Dims apart = x.input().shape();
  const int group = x.rank() - 2;
  if (apart.size() != x.rank() + 1 || last_two(apart) != last_two(x.shape()) ||
      part(apart, 0, group - 1) != part(x.shape(), 0, group - 1) ||
      x.input().input().shape() != with(apart, group, 1)) {
    return std::nullopt;
  }
  return reshape(x.input().input(), with(x.shape(), group - 1, apart[group - 1]));
}

}  // namespace

Graph recognize_attention(const Graph& graph) {
  Rewriter pass(graph);
  return pass.run([&](Id id) { return AttentionMatch(pass).replace(id); });
}

Graph simplify_attention(const Graph& graph) {
  Rewriter pass(graph);
  return pass.run([&](Id id) -> std::optional<Value> {
    if (!graph[id].is<op::Attention>()) return std::nullopt;
    op::Attention attention = *graph[id].as<op::Attention>();
    Values inputs;
    for (const Id input : graph[id].inputs) {
      inputs.push_back(inputs.size() < 2 ? without_factor(pass, input, attention.scale)
                                         : pass(input));
    }
    const std::optional<Value> k = distinct_heads(inputs[1]);
    const std::optional<Value> v = distinct_heads(inputs[2]);
    if (k && v && k->size(k->axis(-3)) == v->size(v->axis(-3))) {
      inputs[1] = *k;
      inputs[2] = *v;
    }
    return pass.builder.absorb(layer(attention, inputs), graph[id]);
  });
}

}  // namespace sateen::detail::graph
