#include "graph/schedule/mlp_steps.h"

#include <algorithm>

#include "graph/schedule/layer_calls.h"
#include "ops/mlp.h"

namespace sateen::detail::graph {
namespace {

/// A layer's first places are its x and the stand-in for its weight, which has x's buffer.
constexpr std::ptrdiff_t kPlacesOfX = 2;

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
    for (int i = 0; i < kPlacesOfX; ++i)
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

/// For each buffer, the places in it among all steps and the outputs.
std::vector<int> count_places(const Schedule& schedule) {
  std::vector<int> counts(schedule.buffers.size());
  for (const Step& step : schedule.steps) {
    for (const Place& place : step.places) ++counts[place.buffer];
  }
  for (const Place& place : schedule.outputs) ++counts[place.buffer];
  return counts;
}

/// The sparse layer whose x `later[0]` writes, unless a step before it changes what that reads.
Step* find_reader(std::span<Step> later) {
  const std::vector<Place>& places = later[0].places;
  for (Step& step : later.subspan(1)) {
    if (step.places[0].buffer == places.back().buffer)
      return is_sparse_layer(step) ? &step : nullptr;
    if (std::ranges::count(places, step.places.back().buffer, &Place::buffer) > 0) break;
  }
  return nullptr;
}

/// Empty if the layers are to stay apart.
std::optional<Step> mlp_step(const Step& first, const Step& second, Device device,
                             const Backend& backend) {
  Step step = first;
  step.places.pop_back();
  step.places.insert(step.places.end(), second.places.begin() + kPlacesOfX, second.places.end());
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
  const std::vector<int> places_in = count_places(schedule);
  std::vector<Step> kept;
  for (std::size_t i = 0; i < schedule.steps.size(); ++i) {
    Step& first = schedule.steps[i];
    const int hidden = first.places.back().buffer;
    const bool has_one_reader = is_sparse_layer(first) && !schedule.buffers[hidden].resident &&
                                places_in[hidden] == 1 + kPlacesOfX;
    Step* const second =
        has_one_reader ? find_reader(std::span(schedule.steps).subspan(i)) : nullptr;
    // Both run in the second's turn, when all of its operands are there.
    if (auto both = second ? mlp_step(first, *second, schedule.device, backend) : std::nullopt) {
      *second = std::move(*both);
    } else {
      kept.push_back(std::move(first));
    }
  }
  schedule.steps = std::move(kept);
}

}  // namespace sateen::detail::graph
