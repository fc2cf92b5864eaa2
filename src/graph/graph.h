// A model for one set of shapes: a few kinds of node, each with one result, in the order they run.
#pragma once

#include <array>
#include <compare>
#include <optional>
#include <variant>
#include <vector>

#include "core/map.h"
#include "epilogue/program.h"
#include "graph/stored_weight.h"
#include "ops/drafts.h"

namespace sateen::detail::graph {

using Id = int;

/// The most elements of any value: 64 times a large model's logits.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 36;

namespace op {

// Sources.
struct Input {
  int index;
};
struct State {
  std::shared_ptr<const StoredWeight> first_value;
};
struct Weight {
  std::shared_ptr<const StoredWeight> stored;
};
struct Literal {
  Array array;
};
/// A constant [N, K] that only a Linear reads, as its weight. Its inputs are the codes and the
/// scales, and then the zero points and the order if it has them. All but the order have N rows.
struct Quantized {
  /// Its `rows` are 0, so weights that can be stacked have equal forms.
  QuantizedForm form;
};
/// 0, 1, 2 and so on.
struct Iota {};

// Views.
struct Reshape {};
struct Expand {};
struct Permute {
  Dims axes;
};
struct Slice {
  int axis;
  std::int64_t start;
  std::int64_t step;
};

// Element-wise. The inputs have the result's rank, and broadcast.
struct Cast {};
/// On floats and truth values; `where` also chooses between integers.
struct Floating {
  Op op;
};
struct Integral {
  IntegerOp op;
};

struct Concat {
  int axis;
};
/// x, then indices of one rank for the axes from `axis` on, whose broadcast shape replaces those.
struct Gather {
  int axis;
  /// Whether an index may be negative or outside its axis.
  bool checked;
};
/// x, values of the shape that a Gather would have, then the indices.
struct Scatter {
  int axis;
  bool checked;
};
/// Over the axes on which the result has size 1.
struct Reduce {
  Combine combine;
  float scale;
};

// Layers: the library's own operations, with their inputs. The last, a bias or a mask, is optional.
struct Linear {};
struct Matmul {};
struct Conv {
  Conv2d conv;
};
struct ConvTranspose {
  ConvTranspose2d conv;
};
/// After its mask it may have key lengths.
struct Attention {
  bool causal;
  double scale;
};
struct Normalize {
  Norm norm;
};
struct MaxPool {
  PoolWindow window;
};

}  // namespace op

using Operation =
    std::variant<op::Input, op::State, op::Weight, op::Literal, op::Iota, op::Reshape, op::Expand,
                 op::Permute, op::Slice, op::Cast, op::Floating, op::Integral, op::Concat,
                 op::Gather, op::Scatter, op::Reduce, op::Linear, op::Matmul, op::Conv,
                 op::ConvTranspose, op::Attention, op::Normalize, op::MaxPool, op::Quantized>;

/// A layer's epilogue. Its operands are the node's last inputs, and its result is the last step.
struct Fused {
  int operands = 0;
  int parts = 1;
  std::vector<Instruction> code;
  std::vector<float> scalars;
};

/// A digest of a node and of all that it depends on. Nodes with the same one have the same value,
/// in any graph of the process.
using Fingerprint = std::array<std::uint64_t, 2>;

struct Node {
  Operation operation;
  DType dtype = DType::float32;
  Dims shape;
  std::vector<Id> inputs = {};
  std::shared_ptr<const Fused> fused = {};

  /// The node of the model's description that it came from.
  int origin = 0;
  /// Those whose work a layer has taken over.
  std::vector<int> absorbed = {};
  /// It depends on no input and no state.
  bool constant = false;
  Fingerprint fingerprint = {};

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
  template <class... Kinds>
  [[nodiscard]] bool is() const {
    return (std::holds_alternative<Kinds>(operation) || ...);
  }
  [[nodiscard]] bool is(Op wanted) const {
    return is<op::Floating>() && as<op::Floating>()->op == wanted;
  }
  [[nodiscard]] bool is_view() const {
    return is<op::Reshape, op::Expand, op::Permute, op::Slice>();
  }
  [[nodiscard]] bool is_elementwise() const { return is<op::Cast, op::Floating, op::Integral>(); }
  [[nodiscard]] bool is_layer() const {
    return is<op::Linear, op::Matmul, op::Attention, op::Normalize>() || works_on_images();
  }
  [[nodiscard]] bool works_on_images() const {
    return is<op::Conv, op::ConvTranspose, op::MaxPool>();
  }
  /// Whether the last bits of its inputs can change its result by a whole step.
  [[nodiscard]] bool is_discontinuous() const;

  [[nodiscard]] int rank() const { return shape.size(); }
  [[nodiscard]] std::int64_t elements() const { return shape.product(); }
  [[nodiscard]] int own_inputs() const {
    return static_cast<int>(inputs.size()) - (fused ? fused->operands : 0);
  }
  /// The value of a literal with one element.
  [[nodiscard]] std::optional<double> scalar() const;
  [[nodiscard]] std::string_view name() const;

  /// The order in memory, outermost first, in which a layer writes fastest or its readers want.
  [[nodiscard]] Dims natural_order() const;
};

struct Graph {
  struct Update {
    Id state;
    Id value;
  };

  std::vector<Node> nodes;
  std::vector<Id> outputs;
  std::vector<Update> updates;

  const Node& operator[](Id id) const { return nodes[id]; }
  [[nodiscard]] Id size() const { return static_cast<Id>(nodes.size()); }
  [[nodiscard]] const Node& input(Id id, int which = 0) const {
    return nodes[nodes[id].inputs[which]];
  }

  /// Stands in `users` for an output or an update.
  static constexpr Id kOutside = 1 << 30;
  /// Each node's, once each and in order.
  [[nodiscard]] std::vector<std::vector<Id>> users() const;

  /// The pattern of a weight, of one as a 1x1 filter, or of several that are stacked.
  [[nodiscard]] std::optional<Pattern> pattern(Id weight) const;

  /// Only what these outputs and updates need, with the constants first.
  [[nodiscard]] Graph extract(std::vector<Id> roots, std::vector<Update> root_updates = {}) const;
};

}  // namespace sateen::detail::graph
