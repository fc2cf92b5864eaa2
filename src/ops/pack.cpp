#include "ops/checks.h"
#include "plan/planner.h"
#include "sateen/weight.h"

namespace sateen {

Dims PackedWeight::shape() const { return {packed_->n, packed_->k}; }
DType PackedWeight::dtype() const { return packed_->matrix.dtype; }
Device PackedWeight::device() const { return packed_->device; }
std::size_t PackedWeight::nbytes() const { return packed_->bytes; }

PackedWeight pack(const TensorView& weight, const Context& context) {
  detail::check_floating("pack", "weight", weight);
  if (weight.rank() != 2) {
    detail::refuse("pack", "weight has shape ", weight.shape, "; it must have two axes, [N, K]");
  }
  return detail::Packed::wrap(detail::backend_for(weight.device).pack(weight, context));
}

}  // namespace sateen
