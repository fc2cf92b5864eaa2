// What every operation takes beside its arrays, and what it can say about its plan.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "sateen/context.h"
#include "sateen/epilogue.h"

namespace sateen {

struct Options {
  Expr epilogue = {};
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
  int launches = 0;
  std::size_t workspace_bytes = 0;
};

}  // namespace sateen
