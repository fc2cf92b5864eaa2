#include "graph/schedule/mlp_steps.h"

#include <algorithm>

#include "graph/schedule/layer_calls.h"
#include "graph/schedule/steps.h"
#include "ops/mlp.h"

namespace sateen::detail::graph {
namespace {

/// The hidden layer's views need an address that no array has, real or pretended.
constexpr std::uintptr_t kNowhere = std::uintptr_t{1} << 62;

bool is_sparse_layer(const Step& step) {
  return step.weight && step.weight->weight && !step.second &&
         std::holds_alternative<SparseTensor>(*step.weight->weight);
}

/// The call of both layers. Its views are the first's inputs, and then the second's places after x.
class MlpCall {
 public:
  MlpCall(const Step& first, const Step& second, Device device)
      : first_(std::get<Step::MakeDraft>(first.work)),
        second_(std::get<Step::MakeDraft>(second.work)),
        first_inputs_(first.places.size() - 1) {
    auto* const nowhere =
        reinterpret_cast<std::byte*>(kNowhere);  // NOLINT(performance-no-int-to-ptr)
    written_ = view_of(first.places.back(), nowhere, device);
    for (std::size_t i = 0; i < places_of_x(second); ++i)
      read_.push_back(view_of(second.places[i], nowhere, device));
  }

  [[nodiscard]] std::optional<Draft> draft(std::span<const TensorView> views) const {
    const auto boundary = views.begin() + static_cast<std::ptrdiff_t>(first_inputs_);
    std::vector<TensorView> of_first(views.begin(), boundary);
    of_first.push_back(written_);
    std::vector<TensorView> of_second = read_;
    of_second.insert(of_second.end(), boundary, views.end());
    return draft_mlp(first_(of_first), second_(of_second));
  }

  Draft operator()(std::span<const TensorView> views) const { return draft(views).value(); }

 private:
  Step::MakeDraft first_;
  Step::MakeDraft second_;
  std::size_t first_inputs_;
  TensorView written_;
  std::vector<TensorView> read_;
};

/// Whether `first` can wait for `second`, a later step of the schedule, and nothing but that one's
/// x needs its result. No third step has a place in the result's buffer.
bool can_join(const Schedule& schedule, const Step& first, const Step& second) {
  const int hidden = first.places.back().buffer;
  const auto count_in = [](const std::vector<Place>& places, int buffer) {
    return static_cast<std::size_t>(std::ranges::count(places, buffer, &Place::buffer));
  };
  const auto changes_an_input = [&](const Step& between) {
    return count_in(first.places, between.places.back().buffer) > 0;
  };
  return is_sparse_layer(first) && is_sparse_layer(second) && !schedule.buffers[hidden].resident &&
         count_in(schedule.outputs, hidden) == 0 && count_in(first.places, hidden) == 1 &&
         second.places[0].buffer == hidden &&
         count_in(second.places, hidden) == places_of_x(second) &&
         std::none_of(&first + 1, &second, changes_an_input);
}

/// Empty if the layers are to stay apart.
std::optional<Step> mlp_step(const Step& first, const Step& second, Device device,
                             const Backend& backend) {
  Step step = first;
  step.places.pop_back();
  const auto after_x = std::span(second.places).subspan(places_of_x(second));
  step.places.insert(step.places.end(), after_x.begin(), after_x.end());
  MlpCall call(first, second, device);
  const std::optional<Draft> draft = call.draft(pretend_views(step.places, device));
  if (!draft || !backend.fuses(std::get<Mlp>(draft->parts[0]))) return std::nullopt;

  step.work = std::move(call);
  step.operation = draft->operation;
  step.second = {second.origin, second.pattern, second.weight};
  step.absorbed.push_back(second.origin);
  step.absorbed.insert(step.absorbed.end(), second.absorbed.begin(), second.absorbed.end());
  step.fused.push_back(second.operation);
  step.fused.insert(step.fused.end(), second.fused.begin(), second.fused.end());
  return step;
}

}  // namespace

void fuse_mlps(Schedule& schedule, const Backend& backend) {
  const auto users = users_of_buffers(schedule);
  for (Step& first : schedule.steps) {
    const std::vector<Step*>& of_result = users[first.places.back().buffer];
    if (of_result.size() != 2 || of_result[0] != &first ||
        !can_join(schedule, first, *of_result[1]))
      continue;
    // Both run in the second's turn, when all of its operands are there.
    if (auto both = mlp_step(first, *of_result[1], schedule.device, backend)) {
      *of_result[1] = std::move(*both);
      first.places.clear();
    }
  }
  std::erase_if(schedule.steps, [](const Step& step) { return step.places.empty(); });
}

}  // namespace sateen::detail::graph
