#include "ops/borrow.h"
#include "ops/checks.h"
#include "plan/planner.h"
#include "sateen/weight.h"

namespace sateen {

Dims PackedWeight::shape() const { return packed_->shape(); }
DType PackedWeight::dtype() const { return packed_->matrix.dtype; }
Device PackedWeight::device() const { return packed_->device; }
std::size_t PackedWeight::nbytes() const {
  return packed_->bytes + (packed_->layouts ? packed_->layouts->bytes() : 0);
}

PackedWeight pack(const TensorView& weight, const Context& context) {
  detail::check_floating("pack", "weight", weight);
  const int rank = weight.rank();
  if (rank < 2 || rank > 4) {
    detail::refuse("pack", "weight has shape ", weight.shape,
                   "; it must have two axes, [N, K], or three or four for a convolution");
  }
  const detail::Backend& backend = detail::backend_for(weight.device);
  if (rank == 2) return detail::Packed::wrap(backend.pack(weight, context));

  TensorView four = weight;
  if (rank == 3) {
    four.shape = {weight.shape[0], weight.shape[1], 1, weight.shape[2]};
    four.strides = {weight.strides[0], weight.strides[1], 0, weight.strides[2]};
  }
  detail::Packed packed{weight.device, 0, 0, {.dtype = weight.dtype}, 0, {}};
  if (four.shape[2] == 1 && four.shape[3] == 1) {
    packed = backend.pack({weight.data,
                           weight.dtype,
                           {weight.shape[0], weight.shape[1]},
                           {weight.strides[0], weight.strides[1]},
                           weight.device},
                          context);
  }
  backend.pack_filter(packed, four, context);
  TensorView& filter = *packed.filter;
  filter.shape = weight.shape;
  if (rank == 3) filter.strides = {filter.strides[0], filter.strides[1], filter.strides[3]};
  return detail::Packed::wrap(std::move(packed));
}

std::optional<PackedWeight> detail::borrow(const TensorView& weight) {
  check_floating("pack", "weight", weight);
  if (weight.rank() != 2 || weight.shape[0] < 2 || weight.shape[1] < 2) return std::nullopt;
  const Matrix matrix{static_cast<std::byte*>(weight.data), weight.dtype, weight.strides[0],
                      weight.strides[1]};
  if (!backend_for(weight.device).has_packed_layout(matrix, weight.shape[1])) return std::nullopt;
  return Packed::wrap({weight.device, weight.shape[0], weight.shape[1], matrix, 0, {}});
}

}  // namespace sateen
