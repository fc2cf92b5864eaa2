// The graph behind Expr.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "epilogue/program.h"
#include "sateen/epilogue.h"

namespace sateen::detail {

struct Reduce {
  Reduction reduction;
  std::optional<Dims> axes;
  bool keep_axes;
};

struct Node {
  Op op = Op::product;
  std::array<Expr, 3> args = {};
  float scalar = 0;
  std::unique_ptr<const TensorView> operand = {};
  /// For Op::index.
  int axis = 0;
  /// If `parts` is set, the node is not `op` but this part of args[0].
  int part = 0;
  int parts = 0;
  /// If set, the node is not `op` but this reduction of args[0].
  std::unique_ptr<const Reduce> reduce = {};
  /// If set, the node is not `op` but args[0], written as "2:4".
  bool sparse = false;
  /// The longest path to a leaf. It is bounded, and with it every recursion over the graph.
  int depth = 0;

  static const Node& of(const Expr& expr);
  static Expr wrap(Node node);
  /// Wraps a node that has arguments.
  static Expr over(Node node, std::span<const Expr> args);
};

/// Applies one row of the operation table.
Expr apply(Op op, std::span<const Expr> args);

}  // namespace sateen::detail
