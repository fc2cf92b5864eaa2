#include "epilogue/lower.h"

#include <algorithm>
#include <utility>

#include "core/support.h"
#include "epilogue/node.h"

namespace sateen {
namespace detail {
namespace {

constexpr int kWhole = Lowered::kWhole;
// float32 counts exactly up to here.
constexpr std::int64_t kMaxIndexed = std::int64_t{1} << 24;

bool same_view(const TensorView& a, const TensorView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.device == b.device && a.shape == b.shape &&
         a.strides == b.strides;
}

// A chunk is pushed down to the leaves: a part of an expression is that expression of the same
// part of the product, the operands and the index. Graphs are small, so searches are linear.
class Lowering {
 public:
  Lowering(std::string_view operation, const Dims& product, Affine affine, Values& values)
      : operation_(operation),
        product_(product),
        affine_(affine),
        values_(values),
        first_load_(std::ssize(values)) {
    lowered_.shape = product;
  }

  Lowered finish(const Epilogue& epilogue) && {
    if (epilogue.results.empty() || epilogue.results.size() > kMaxOutputs) {
      refuse("has ", epilogue.results.size(), " results; it must have 1 to ", kMaxOutputs);
    }
    for (const Expr& expr : epilogue.results) {
      const Node& node = Node::of(expr);
      lowered_.program.results.push_back(
          node.reduce ? Result{visit(node.args[0], kWhole), node.reduce->reduction}
                      : Result{visit(node.sparse ? node.args[0] : expr, kWhole)});
    }
    if (lowered_.parts > 1 && uses_whole_product_) {
      refuse("uses both the whole product and its chunks, which differ in width; use only chunks");
    }
    for (const Expr& expr : epilogue.results) add_output(Node::of(expr));
    return std::move(lowered_);
  }

 private:
  struct Visited {
    const Node* node;
    int part;
    std::uint16_t position;
  };

  std::uint16_t visit(const Expr& expr, int part) {
    const Node& node = Node::of(expr);
    for (const Visited& seen : visited_) {
      if (seen.node == &node && seen.part == part) return seen.position;
    }
    const std::uint16_t position = translate(node, part);
    visited_.push_back({&node, part, position});
    return position;
  }

  std::uint16_t translate(const Node& node, int part) {
    if (node.parts > 0) {
      cut(node.parts, part);
      return visit(node.args[0], node.part);
    }
    if (node.op == Op::product) {
      uses_whole_product_ |= part == kWhole;
      std::uint16_t product = leaf(Op::product, std::max(part, 0));
      for (const auto& [op, value] :
           {std::pair{Op::multiply, affine_.scale}, {Op::add, affine_.bias}}) {
        if (value != Affine::kNone) product = emit({op, {product, operand(value, part)}});
      }
      return product;
    }
    if (node.op == Op::operand) return operand(number(*node.operand), part);
    if (node.op == Op::scalar) return scalar(node.scalar);
    if (node.op == Op::index) return index(node.axis, part);
    Instruction instruction{node.op};
    for (int i = 0; i < info(node.op).arity; ++i) instruction.args[i] = visit(node.args[i], part);
    return emit(instruction);
  }

  void cut(int parts, int enclosing_part) {
    if (enclosing_part != kWhole || (lowered_.parts > 1 && lowered_.parts != parts)) {
      refuse("chunks in more than one way; cut once, into as many parts as are needed");
    }
    if (product_.empty() || product_.back() % parts != 0) {
      refuse("cuts a product of shape ", product_, " into ", parts,
             " chunks; its last axis must be a multiple of that");
    }
    lowered_.parts = parts;
    lowered_.shape.back() = product_.back() / parts;
  }

  int number(const TensorView& view) {
    const auto same = [&view](const TensorView* other) { return same_view(view, *other); };
    const auto value =
        std::find_if(values_.begin() + first_load_, values_.end(), same) - values_.begin();
    if (value == std::ssize(values_)) values_.push_back(&view);
    return static_cast<int>(value);
  }

  std::uint16_t operand(int value, int part) {
    const TensorView& view = *values_[value];
    if (view.rank() == 0 || view.shape.back() == 1) part = kWhole;
    auto& operands = lowered_.operands;
    const auto same = [&](const auto& other) { return value == other.value && part == other.part; };
    const auto slot = std::ranges::find_if(operands, same) - operands.begin();
    if (slot == kMaxOperands) refuse_size(kMaxOperands, " array operands");
    if (slot == std::ssize(operands)) operands.push_back({value, part});
    return leaf(Op::operand, slot);
  }

  /// Equal scalars keep their own slots: the program must not depend on their values.
  std::uint16_t scalar(float value) {
    lowered_.scalars.push_back(value);
    return leaf(Op::scalar, std::ssize(lowered_.scalars) - 1);
  }

  std::uint16_t index(int given_axis, int part) {
    const int axis = checked_axis(given_axis);
    if (product_[axis] > kMaxIndexed) {
      refuse("indexes an axis of ", product_[axis], " entries; float32 counts only to ",
             kMaxIndexed);
    }
    auto& indices = lowered_.indices;
    const auto slot = std::ranges::find(indices, axis) - indices.begin();
    if (slot == std::ssize(indices)) indices.push_back(axis);
    const std::uint16_t within = leaf(Op::index, slot);
    if (part <= 0 || axis != product_.size() - 1) return within;
    return emit({Op::add, {within, scalar(static_cast<float>(part * lowered_.shape.back()))}});
  }

  void add_output(const Node& node) {
    const Reduce* reduce = node.reduce.get();
    Lowered::Output& output = lowered_.outputs.emplace_back();
    output.sparse = node.sparse;
    if (node.sparse && product_.empty()) {
      refuse("sparsifies a product of shape []; it must have at least one axis");
    }
    if (reduce != nullptr && !reduce->axes) output.reduced.set();
    if (reduce != nullptr && reduce->axes) {
      for (const std::int64_t given : *reduce->axes) {
        const int axis = checked_axis(given);
        if (output.reduced[axis]) refuse("reduces axes ", *reduce->axes, "; name each only once");
        output.reduced[axis] = true;
      }
    }
    for (int axis = 0; axis < lowered_.shape.size(); ++axis) {
      if (reduce == nullptr || !output.reduced[axis]) {
        output.shape.push_back(lowered_.shape[axis]);
        continue;
      }
      if (lowered_.shape[axis] == 0 && reduce->reduction != Reduction::sum) {
        refuse("takes a maximum or minimum along axis ", axis, " of shape ", lowered_.shape,
               ", which is empty");
      }
      if (reduce->keep_axes) output.shape.push_back(1);
    }
  }

  [[nodiscard]] int checked_axis(std::int64_t axis) const {
    if (axis < -product_.size() || axis >= product_.size()) {
      refuse("names axis ", axis, ", which a product of shape ", product_, " does not have");
    }
    return static_cast<int>(axis < 0 ? axis + product_.size() : axis);
  }

  std::uint16_t leaf(Op op, std::ptrdiff_t slot) {
    return emit({op, {static_cast<std::uint16_t>(slot)}});
  }

  std::uint16_t emit(const Instruction& instruction) {
    auto& code = lowered_.program.code;
    const auto position = std::ranges::find(code, instruction) - code.begin();
    if (position == kMaxInstructions) refuse_size(kMaxInstructions, " steps");
    if (position == std::ssize(code)) code.push_back(instruction);
    return static_cast<std::uint16_t>(position);
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    throw ValueError(concat(operation_, ": the epilogue ", parts...));
  }
  [[noreturn]] void refuse_size(int limit, std::string_view what) const {
    refuse("has more than ", limit, what, "; apply part of it in a later call");
  }

  std::string_view operation_;
  const Dims& product_;
  Affine affine_;
  Values& values_;
  std::ptrdiff_t first_load_;
  Lowered lowered_;
  bool uses_whole_product_ = false;
  std::vector<Visited> visited_;
};

}  // namespace

Lowered lower(std::string_view operation, const Epilogue& epilogue, const Dims& product,
              Affine affine, Values& values) {
  return Lowering(operation, product, affine, values).finish(epilogue);
}

}  // namespace detail

std::vector<Dims> result_shapes(const Dims& product, const Epilogue& epilogue) {
  detail::Values values;
  const detail::Lowered lowered = detail::lower("result_shapes", epilogue, product, {}, values);
  std::vector<Dims> shapes(lowered.outputs.size());
  std::ranges::transform(lowered.outputs, shapes.begin(), &detail::Lowered::Output::shape);
  return shapes;
}

}  // namespace sateen
