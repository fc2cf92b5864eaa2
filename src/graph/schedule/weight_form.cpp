#include "graph/schedule/weight_form.h"

#include "graph/schedule/layer_calls.h"
#include "ops/prepared.h"
#include "ops/sparse_array.h"

namespace sateen::detail::graph {
namespace {

/// In microseconds. Where the estimates are as close as this, the smaller weight decides.
double estimate_noise(Device device) { return device == Device::cpu() ? 1 : 0.15; }
/// So much of a product's time is latency, which zeros do not shorten.
constexpr double kShortProduct = 5;

SparseTensor pretend_sparse(const TensorView& weight, Pattern pattern) {
  SparseForm form{pattern, weight.shape[0], weight.shape[1]};
  form.bytes = form.rows * form.groups() * (4 * size_of(weight.dtype) + 1) / 2;
  return SparseArray::wrap({weight.device, weight.dtype, form, unowned(weight.data)},
                           {form.rows, form.columns});
}

}  // namespace

WeightForm fastest_form(const CallWith& call, Pattern pattern, std::span<const Place> places,
                        Device device) {
  const std::vector<TensorView> views = pretend_views(places, device);
  const auto estimate = [&](const std::optional<Weight>& weight) {
    return explain(call(weight)(views), {}).microseconds;
  };
  WeightForm best{Residents::Form::sparse, estimate(pretend_sparse(views[1], pattern))};
  // The estimates do not know that the other kernels read a feature-major x slowly.
  const Place& x = places[0];
  if (places[1].shape.size() == 2 && x.shape.back() > 1 && x.strides.back() != 1) return best;
  // No margin favours V:2:M here: where it is this close, its kernels do the same 2:4 product after
  // more work, and two 2:4 layers may yet share a launch.
  if (device != Device::cpu() && pattern.gathers() && pattern.m % 4 == 0) {
    const double full = estimate(pretend_sparse(views[1], {}));
    const double time = full - (1 - kTimeWithZeros) * std::max(full - kShortProduct, 0.0);
    if (time < best.microseconds) best = {Residents::Form::two_of_four, time};
  }
  if (const double time = estimate({}); time + estimate_noise(device) < best.microseconds)
    best = {Residents::Form::packed, time};
  return best;
}

}  // namespace sateen::detail::graph
