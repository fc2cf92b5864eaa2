#include "plan/planner.h"

#include <algorithm>
#include <mutex>

#include "core/support.h"
#include "plan/plan_cache.h"
#include "plan/scope.h"
#include "plan/shortlist.h"
#include "plan/store.h"
#include "plan/tuner.h"

namespace sateen::detail {
namespace {

PlanCache& plan_cache() {
  static PlanCache cache;
  return cache;
}

const Candidate& named(std::string_view operation, const std::vector<Candidate>& ranked,
                       const std::string& config) {
  const auto found = std::ranges::find(ranked, config, &Candidate::config);
  if (found != ranked.end()) return *found;
  std::string valid;
  for (const Candidate& candidate : ranked) valid += (valid.empty() ? "" : ", ") + candidate.config;
  throw ValueError(concat(operation, ": config \"", config,
                          "\" is not valid for this problem; the valid ones are ", valid));
}

/// The caller's config, else the store's, else the cost model's.
const Candidate& choose(std::string_view operation, const std::vector<Candidate>& ranked,
                        const std::string& config, const std::optional<TuningEntry>& stored) {
  if (!config.empty()) return named(operation, ranked, config);
  return stored ? named(operation, ranked, stored->config) : ranked.front();
}

std::optional<TuningEntry> tune_and_store(const Problem& problem, std::span<const Candidate> ranked,
                                          Meter& meter, Warnings& warnings) {
  // One at a time, or threads would disturb each other's times and tune one problem twice.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (auto stored = store::find(problem, ranked, warnings)) return stored;
  auto entry = tune(backend_for(base_of(problem).device), problem, meter, warnings);
  if (entry) store::add(*entry, warnings);
  return entry;
}

/// Plans anew and caches the result. It tunes if it has a context and the store has no entry.
std::shared_ptr<const Plan> replan(std::string_view operation, const Problem& problem,
                                   const std::string& config, const Context* context) {
  const auto ranked = ranked_candidates(backend_for(base_of(problem).device), problem);
  Warnings warnings;
  store::refresh();
  CachedPlan made{.plan = nullptr, .revision = store::revision()};
  auto stored = config.empty() ? store::find(problem, ranked, warnings) : std::nullopt;
  // The tuner cannot compare codes, which differ wherever two sums round differently.
  const bool rounds = base_of(problem).outputs.back().rounding.has_value();
  if (context != nullptr && !stored && !rounds) {
    if (const auto meter = open_meter(base_of(problem).device, *context)) {
      stored = tune_and_store(problem, ranked, *meter, warnings);
      made.tried_in = tuning_state().serial;
    }
  }
  made.plan = choose(operation, ranked, config, stored).plan;
  made.settled = stored || rounds || !config.empty();
  made.gain = stored ? stored->gain() : 0;
  plan_cache().keep(problem, config, made);
  issue(warnings);
  tuning_state().latest_gain = made.gain;
  return made.plan;
}

/// Leaves the choice to the run, which brings the stream and the allocator that tuning needs.
class TuningPlan final : public Plan {
 public:
  explicit TuningPlan(std::string_view operation) : operation_(operation) {}

  void run(const Problem& problem, const Context& context) const override {
    replan(operation_, problem, {}, &context)->run(problem, context);
  }
  [[nodiscard]] std::vector<std::string> steps() const override { return {"tune, then run"}; }
  [[nodiscard]] std::size_t workspace_bytes() const override { return 0; }

 private:
  std::string operation_;
};

}  // namespace

std::shared_ptr<const Plan> plan_for(std::string_view operation, const Problem& problem,
                                     const std::string& config) {
  TuningState& state = tuning_state();
  if (auto plan = plan_cache().find(problem, config, state)) return plan;
  if (state.serial != 0 && config.empty()) return std::make_shared<TuningPlan>(operation);
  return replan(operation, problem, config, nullptr);
}

Explanation explain_plan(std::string_view operation, const Problem& problem,
                         const std::string& config) {
  const auto ranked = ranked_candidates(backend_for(base_of(problem).device), problem);
  if (cost_trial != nullptr) {
    auto& ranking = cost_trial->rankings.emplace_back();
    for (const Candidate& each : ranked) ranking.emplace_back(each.config, each.microseconds);
  }
  Warnings warnings;
  const auto stored = config.empty() ? store::find(problem, ranked, warnings) : std::nullopt;
  issue(warnings);
  const Candidate& chosen = choose(operation, ranked, config, stored);
  Explanation explanation;
  explanation.kernel = family_of(chosen);
  explanation.tuned = stored.has_value();
  explanation.config = chosen.config;
  for (const Candidate& candidate : ranked) explanation.candidates.push_back(candidate.config);
  explanation.steps = chosen.plan->steps();
  explanation.launches = static_cast<int>(explanation.steps.size());
  explanation.workspace_bytes = chosen.plan->workspace_bytes();
  explanation.microseconds = chosen.microseconds;
  return explanation;
}

}  // namespace sateen::detail
