#include "graph/schedule/steps.h"

#include "graph/schedule/layer_calls.h"

namespace sateen::detail::graph {

std::vector<std::vector<Step*>> users_of_buffers(Schedule& schedule) {
  std::vector<std::vector<Step*>> users(schedule.buffers.size());
  for (Step& step : schedule.steps) {
    for (const Place& place : step.places) {
      std::vector<Step*>& of_buffer = users[place.buffer];
      if (of_buffer.empty() || of_buffer.back() != &step) of_buffer.push_back(&step);
    }
  }
  return users;
}

std::optional<Problem> problem_of(const Step& step, Device device) {
  const auto* make = std::get_if<Step::MakeDraft>(&step.work);
  if (make == nullptr) return std::nullopt;
  Draft draft = (*make)(pretend_views(step.places, device));
  if (draft.empty || draft.parts.size() != 1) return std::nullopt;
  return std::move(draft.parts[0]);
}

void amend(Step& step, std::span<const Place> more, Amendment change) {
  const std::size_t first = step.places.size() - 1;
  step.places.insert(step.places.end() - 1, more.begin(), more.end());
  step.work = [make = std::get<Step::MakeDraft>(step.work), change = std::move(change),
               first](std::span<const TensorView> all) {
    std::vector<TensorView> own(all.begin(), all.end());
    own.erase(own.begin() + static_cast<std::ptrdiff_t>(first), own.end() - 1);
    Draft draft = make(own);
    change(draft.parts[0], all.subspan(first, all.size() - own.size()));
    return draft;
  };
}

}  // namespace sateen::detail::graph
