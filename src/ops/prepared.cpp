#include "ops/prepared.h"

#include <algorithm>

#include "ops/checks.h"
#include "plan/planner.h"

namespace sateen::detail {
namespace {

/// The caller's config must suit the first part, and serves any other that it suits.
template <class Planner>
auto plan_part(Planner plan, const Draft& draft, const Problem& part, const std::string& config) {
  if (draft.empty) return plan(draft.operation, part, {});
  try {
    return plan(draft.operation, part, config);
  } catch (const ValueError&) {
    if (config.empty() || &part == draft.parts.data()) throw;
    return plan(draft.operation, part, {});
  }
}

}  // namespace

Prepared::Prepared(Draft draft, const std::string& config) : draft_(std::move(draft)) {
  for (const Problem& part : draft_.parts) {
    plans_.push_back(plan_part(plan_for, draft_, part, config));
  }
}

void Prepared::compile() const {
  for (std::size_t i = 0; i < plans_.size(); ++i) plans_[i]->compile(draft_.parts[i]);
}

std::size_t Prepared::workspace_bytes() const {
  std::size_t most = 0;
  for (const auto& plan : plans_) most = std::max(most, plan->workspace_bytes());
  return most;
}

std::optional<Prepared> Prepared::with_prologue(std::span<const Map> maps) const {
  if (draft_.empty || plans_.size() != 1) return std::nullopt;
  Prepared joined = *this;
  joined.plans_[0] = plans_[0]->with_prologue(draft_.parts[0], maps);
  return joined.plans_[0] ? std::optional(std::move(joined)) : std::nullopt;
}

void Prepared::run(const Context& context) const {
  for (std::size_t i = 0; i < plans_.size(); ++i) plans_[i]->run(draft_.parts[i], context);
}

void Prepared::run(std::span<void* const> pointers, const Context& context) const {
  if (pointers.size() != draft_.addresses.size()) {
    refuse(draft_.operation, "the call was prepared for ", draft_.addresses.size(),
           " arrays and got ", pointers.size());
  }
  std::vector<Problem> parts = draft_.parts;
  for (Problem& part : parts) {
    for_each_array(part, [&](Matrix& matrix) {
      if (matrix.value == Matrix::kConstant) return;
      const auto before = reinterpret_cast<std::uintptr_t>(draft_.addresses[matrix.value]);
      const auto now = reinterpret_cast<std::uintptr_t>(pointers[matrix.value]);
      if ((now - before) % kPlanAlignment != 0) {
        refuse(draft_.operation, "array ", matrix.value, " lies ", now % kPlanAlignment,
               " bytes past a multiple of ", kPlanAlignment, ", and the call was prepared for ",
               before % kPlanAlignment, "; prepare it again");
      }
      matrix.data =
          static_cast<std::byte*>(pointers[matrix.value]) +
          static_cast<std::ptrdiff_t>(reinterpret_cast<std::uintptr_t>(matrix.data) - before);
    });
  }
  for (std::size_t i = 0; i < plans_.size(); ++i) plans_[i]->run(parts[i], context);
}

Explanation explain(const Draft& draft, const Options& options) {
  Explanation whole;
  if (draft.empty) {
    whole.kernel = whole.config = "none";
    whole.candidates = {whole.config};
    return whole;
  }
  for (const Problem& part : draft.parts) {
    Explanation own = plan_part(explain_plan, draft, part, options.config);
    if (&part == draft.parts.data()) {
      whole = std::move(own);
      continue;
    }
    whole.steps.insert(whole.steps.end(), own.steps.begin(), own.steps.end());
    whole.launches += own.launches;
    whole.microseconds += own.microseconds;
    whole.workspace_bytes = std::max(whole.workspace_bytes, own.workspace_bytes);
  }
  return whole;
}

}  // namespace sateen::detail
