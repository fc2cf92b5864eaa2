#include <vector>

#include "ops/checks.h"
#include "ops/on_host.h"
#include "ops/sparse_array.h"
#include "plan/devices.h"
#include "sparse/compress.h"
#include "sparse/pattern.h"

namespace sateen::sparse {

SparseTensor prune(const TensorView& dense, std::string_view pattern,
                   const std::optional<TensorView>& scores, const Context& context) {
  constexpr std::string_view kName = "prune";
  const detail::Pattern parsed = detail::parse_pattern(kName, pattern);
  detail::check_has_last_axis(kName, "dense", dense);
  if (scores) {
    detail::check_floating(kName, "scores", *scores);
    detail::check_same_device(kName, "scores", scores->device, "dense", dense.device);
    if (scores->shape != dense.shape) {
      detail::refuse(kName, "dense has shape ", dense.shape, " and scores ", scores->shape,
                     "; pass one score for each element, broadcast if need be");
    }
  }
  const detail::SparseBackend& backend = detail::sparse_backend_for(dense.device);
  return detail::SparseArray::wrap(
      backend.prune(dense, scores ? &*scores : nullptr, parsed, context), dense.shape);
}

SparseTensor from_dense(const TensorView& dense, std::string_view pattern, const Context& context) {
  constexpr std::string_view kName = "from_dense";
  const detail::Pattern parsed = detail::parse_pattern(kName, pattern);
  detail::check_has_last_axis(kName, "dense", dense);
  std::vector<std::byte> buffer;
  return detail::lay_out(
      {dense.shape, detail::compress(kName, detail::on_host(dense, buffer, context), parsed)},
      dense.device, context);
}

}  // namespace sateen::sparse
