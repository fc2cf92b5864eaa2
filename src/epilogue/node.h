// The graph behind Expr.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "epilogue/operations.h"
#include "sateen/epilogue.h"

namespace sateen::detail {

struct Node {
  Op op = Op::product;
  std::array<Expr, 3> args = {};
  float scalar = 0;
  std::unique_ptr<const TensorView> operand = {};
  /// The longest path to a leaf. It is bounded, and with it every recursion over the graph.
  int depth = 0;

  static const Node& of(const Expr& expr);
  static Expr wrap(Node node);
};

/// Applies one row of the operation table.
Expr apply(Op op, std::span<const Expr> args);

}  // namespace sateen::detail
