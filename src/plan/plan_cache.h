// The plans of recent problems.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "core/backend.h"
#include "plan/scope.h"

namespace sateen::detail {

struct CachedPlan {
  std::shared_ptr<const Plan> plan;
  /// Of the tuning store, before it was consulted.
  std::uint64_t revision = 0;
  /// Whether the caller or the store has named it, so that there is nothing to tune.
  bool settled = false;
  /// The scope that has tried to tune it. If that failed, only another scope tries again.
  std::uint64_t tried_in = 0;
  double gain = 0;
};

class PlanCache {
 public:
  /// Null if there is none, the store has changed since, or the thread is to tune the problem.
  /// Else it notes the plan's gain in `state`.
  std::shared_ptr<const Plan> find(const Problem& problem, const std::string& config,
                                   TuningState& state);
  void keep(const Problem& problem, const std::string& config, const CachedPlan& plan);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, CachedPlan> plans_;
};

}  // namespace sateen::detail
