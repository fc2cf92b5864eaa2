#include "epilogue/lower.h"

#include <algorithm>
#include <utility>

#include "core/support.h"
#include "epilogue/node.h"

namespace sateen::detail {
namespace {

bool same_view(const TensorView& a, const TensorView& b) {
  return a.data == b.data && a.dtype == b.dtype && a.device == b.device && a.shape == b.shape &&
         a.strides == b.strides;
}

// Graphs are small, so linear searches beat hashing here.
class Lowering {
 public:
  Lowering(std::string_view operation, const TensorView* bias)
      : operation_(operation), bias_(bias) {}

  Lowered finish(const Expr& epilogue) && {
    lowered_.program.results.push_back(visit(Node::of(epilogue)));
    return std::move(lowered_);
  }

 private:
  std::uint16_t visit(const Node& node) {
    for (const auto& [seen, position] : visited_) {
      if (seen == &node) return position;
    }
    const std::uint16_t position = translate(node);
    visited_.emplace_back(&node, position);
    return position;
  }

  std::uint16_t translate(const Node& node) {
    if (node.op == Op::product) {
      const std::uint16_t product = emit({Op::product});
      return bias_ != nullptr ? emit({Op::add, {product, operand(*bias_)}}) : product;
    }
    if (node.op == Op::operand) return operand(*node.operand);
    if (node.op == Op::scalar) {
      // Equal scalars keep their own slots: the program must not depend on their values.
      lowered_.scalars.push_back(node.scalar);
      return emit({Op::scalar, {static_cast<std::uint16_t>(lowered_.scalars.size() - 1)}});
    }
    Instruction instruction{node.op};
    for (int i = 0; i < info(node.op).arity; ++i) {
      instruction.args[i] = visit(Node::of(node.args[i]));
    }
    return emit(instruction);
  }

  std::uint16_t operand(const TensorView& view) {
    auto& operands = lowered_.operands;
    const auto slot =
        std::ranges::find_if(operands, [&](const auto* other) { return same_view(view, *other); }) -
        operands.begin();
    if (slot == kMaxOperands) refuse(kMaxOperands, " array operands");
    if (slot == std::ssize(operands)) operands.push_back(&view);
    return emit({Op::operand, {static_cast<std::uint16_t>(slot)}});
  }

  std::uint16_t emit(const Instruction& instruction) {
    auto& code = lowered_.program.code;
    const auto position = std::ranges::find(code, instruction) - code.begin();
    if (position == kMaxInstructions) refuse(kMaxInstructions, " steps");
    if (position == std::ssize(code)) code.push_back(instruction);
    return static_cast<std::uint16_t>(position);
  }

  [[noreturn]] void refuse(int limit, std::string_view what) const {
    throw ValueError(concat(operation_, ": the epilogue has more than ", limit, what,
                            "; apply part of it in a later call"));
  }

  std::string_view operation_;
  const TensorView* bias_;
  Lowered lowered_;
  std::vector<std::pair<const Node*, std::uint16_t>> visited_;
};

}  // namespace

Lowered lower(std::string_view operation, const Expr& epilogue, const TensorView* bias) {
  return Lowering(operation, bias).finish(epilogue);
}

}  // namespace sateen::detail
