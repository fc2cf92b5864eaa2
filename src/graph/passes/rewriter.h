// Copies a graph node by node, and lets a pass put something else in the place of any.
#pragma once

#include <functional>

#include "graph/builder.h"
#include "graph/rounding.h"

namespace sateen::detail::graph {

class Rewriter {
 public:
  using Rule = std::function<std::optional<Value>(Id)>;

  explicit Rewriter(const Graph& graph)
      : old(graph), users(graph.users()), compared_(reaches_a_comparison(graph)) {}

  /// The rule sees each old node in order. What its replacements leave unused is dropped.
  Graph run(const Rule& rule);

  /// The new value of an earlier node. Constants come before all others.
  Value operator()(Id id) { return {&builder, mapped_[id]}; }
  /// An old node, with new inputs.
  Node copy(Id id) const;

  [[nodiscard]] bool used_once(Id id) const { return users[id].size() == 1; }
  /// Whether its rounding to 16 bits could decide a comparison.
  [[nodiscard]] bool must_round(Id id) const {
    return compared_[id] && size_of(old[id].dtype) == 2;
  }
  /// Looks through casts that change no value.
  [[nodiscard]] Id unwidened(Id id) const;
  /// If the node applies `op` to a scalar and another node, in either order if that is allowed.
  [[nodiscard]] std::optional<std::pair<Id, double>> with_scalar(Id id, Op op) const;
  /// If the node multiplies or divides another by a finite scalar: that node and the factor.
  [[nodiscard]] std::optional<std::pair<Id, double>> scaling(Id id) const;

  const Graph& old;
  const std::vector<std::vector<Id>> users;
  Builder builder;

 private:
  std::vector<bool> compared_;
  std::vector<Id> mapped_;
};

}  // namespace sateen::detail::graph
