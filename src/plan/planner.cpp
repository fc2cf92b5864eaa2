#include "plan/planner.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "core/support.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "sateen/runtime.h"

namespace sateen::detail {
namespace {

// A key and its plan take about 1 KB. Forgetting a plan costs microseconds, as kernels are kept.
constexpr std::size_t kMaxPlans = 8192;

/// Everything that a plan may depend on, as bytes.
class Key {
 public:
  const std::string& of(const Problem& problem, const std::string& config) {
    bytes_.clear();
    const bool on_cpu = problem.device.kind == Device::Kind::cpu;
    add(problem.device.kind, problem.device.index, on_cpu ? num_threads() : 0);
    add(problem.m, problem.n, problem.k, problem.packed, problem.parts, problem.tf32,
        problem.batch.size());
    for (const std::int64_t size : problem.batch) add(size);
    add(problem.operands.size(), problem.indices.size(), problem.outputs.size(),
        problem.program.code.size());
    add_matrix(problem.a);
    add_matrix(problem.b);
    for (const Matrix& operand : problem.operands) add_matrix(operand);
    for (const Matrix& index : problem.indices) add_matrix(index);
    for (const Matrix& output : problem.outputs) add_matrix(output);
    for (const Instruction& instruction : problem.program.code) add(instruction);
    for (const Result& result : problem.program.results) add(result);
    return bytes_ += config;
  }

 private:
  template <class... Values>
  void add(const Values&... values) {
    static_assert((std::has_unique_object_representations_v<Values> && ...));
    (bytes_.append(reinterpret_cast<const char*>(&values), sizeof values), ...);
  }

  void add_matrix(const Matrix& matrix) {
    const auto misalignment =
        static_cast<std::uint8_t>(reinterpret_cast<std::uintptr_t>(matrix.data) % 16);
    add(misalignment, matrix.dtype, matrix.row_stride, matrix.column_stride);
    for (const std::int64_t stride : matrix.batch_strides) add(stride);
  }

  std::string bytes_;
};

std::vector<Candidate> ranked_candidates(const Problem& problem) {
  auto candidates = backend_for(problem.device).candidates(problem);
  std::ranges::stable_sort(candidates, {}, [](const Candidate& candidate) {
    return std::pair(candidate.reserve, candidate.microseconds);
  });
  return candidates;
}

const Candidate& choose(std::string_view operation, const std::vector<Candidate>& ranked,
                        const std::string& config) {
  if (config.empty()) return ranked.front();
  const auto found = std::ranges::find(ranked, config, &Candidate::config);
  if (found != ranked.end()) return *found;
  std::string valid;
  for (const Candidate& candidate : ranked) valid += (valid.empty() ? "" : ", ") + candidate.config;
  throw ValueError(concat(operation, ": config \"", config,
                          "\" is not valid for this problem; the valid ones are ", valid));
}

}  // namespace

const Backend& backend_for(Device device) {
  return device.kind == Device::Kind::cpu ? cpu::backend() : cuda::backend();
}

std::shared_ptr<const Plan> plan_for(std::string_view operation, const Problem& problem,
                                     const std::string& config) {
  static std::mutex mutex;
  static std::unordered_map<std::string, std::shared_ptr<const Plan>> plans;
  thread_local Key scratch;

  const std::string& key = scratch.of(problem, config);
  {
    const std::lock_guard lock(mutex);
    if (const auto found = plans.find(key); found != plans.end()) return found->second;
  }
  auto plan = choose(operation, ranked_candidates(problem), config).plan;
  const std::lock_guard lock(mutex);
  if (plans.size() >= kMaxPlans) plans.clear();
  return plans.try_emplace(key, std::move(plan)).first->second;
}

Explanation explain_plan(std::string_view operation, const Problem& problem,
                         const std::string& config) {
  const auto ranked = ranked_candidates(problem);
  const Candidate& chosen = choose(operation, ranked, config);
  Explanation explanation;
  explanation.kernel = chosen.config.substr(0, chosen.config.find(':'));
  explanation.config = chosen.config;
  for (const Candidate& candidate : ranked) explanation.candidates.push_back(candidate.config);
  explanation.steps = chosen.plan->steps();
  explanation.launches = static_cast<int>(explanation.steps.size());
  explanation.workspace_bytes = chosen.plan->workspace_bytes();
  return explanation;
}

}  // namespace sateen::detail
