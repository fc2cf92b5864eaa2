// The form in which a pruned layer's weight runs fastest, by the cost model.
#pragma once

#include "graph/schedule/schedule.h"

namespace sateen::detail::graph {

struct WeightForm {
  Residents::Form form;
  double microseconds;
};

/// The layer's call with a weight in some form, or without one, with its second place as a weight.
using CallWith = std::function<Step::MakeDraft(const std::optional<Weight>&)>;

/// It makes no weight. Form::packed stands for any dense form.
WeightForm fastest_form(const CallWith& call, Pattern pattern, std::span<const Place> places,
                        Device device);

}  // namespace sateen::detail::graph
