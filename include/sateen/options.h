// What every operation takes beside its arrays, and what it can say about its plan.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "sateen/context.h"
#include "sateen/epilogue.h"

namespace sateen {

/// An argument that takes one array, or one for each of the epilogue's results: `{y, norms}`.
/// It refers to the caller's views, so pass it straight to a call and do not keep it.
struct Outputs {
  // NOLINTBEGIN(google-explicit-constructor)
  Outputs(const TensorView& view) : views(&view, 1) {}
  Outputs(std::initializer_list<TensorView> views) : views(views.begin(), views.size()) {}
  Outputs(const std::vector<TensorView>& views) : views(views) {}
  // NOLINTEND(google-explicit-constructor)

  std::span<const TensorView> views;
};

struct Options {
  Epilogue epilogue = {};
  Context context = {};
  /// One of Explanation::candidates; empty leaves the choice to the planner.
  std::string config = {};
};

/// How a call would run.
struct Explanation {
  /// The kernel family, such as "wgmma".
  std::string kernel;
  /// The family with its tile and schedule, as Options::config takes it.
  std::string config;
  /// Every valid configuration, the cost model's favourite first.
  std::vector<std::string> candidates;
  /// What runs, in order: a relayout of an operand shows here.
  std::vector<std::string> steps;
  /// Whether the choice comes from the tuning store.
  bool tuned = false;
  int launches = 0;
  std::size_t workspace_bytes = 0;
};

}  // namespace sateen
