#include <vector>

#include "ops/checks.h"
#include "ops/overlap.h"
#include "ops/sparse_array.h"
#include "plan/devices.h"
#include "sparse/compress.h"
#include "sparse/pattern.h"

namespace sateen::sparse {
namespace {

/// The view itself, or the same view of a copy in `buffer` of the memory that it spans.
TensorView on_host(TensorView view, std::vector<std::byte>& buffer, const Context& context) {
  if (view.device.kind == Device::Kind::cpu || view.shape.product() == 0) return view;
  const detail::Span span(view);
  const std::int64_t before = reinterpret_cast<std::intptr_t>(view.data) - span.first;
  buffer.resize(span.last + 1 - span.first);
  detail::copy_from_gpu(view.device.index, static_cast<const std::byte*>(view.data) - before,
                        buffer, context);
  view.data = buffer.data() + before;
  view.device = Device::cpu();
  return view;
}

}  // namespace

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
      {dense.shape, detail::compress(kName, on_host(dense, buffer, context), parsed)}, dense.device,
      context);
}

}  // namespace sateen::sparse
