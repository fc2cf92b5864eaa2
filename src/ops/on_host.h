// An array's elements where the CPU can read them.
#pragma once

#include <vector>

#include "ops/overlap.h"
#include "plan/devices.h"

namespace sateen::detail {

/// The view itself, or the same view of a copy in `buffer` of the memory that it spans.
inline TensorView on_host(TensorView view, std::vector<std::byte>& buffer, const Context& context) {
  if (view.device.kind == Device::Kind::cpu || view.shape.product() == 0) return view;
  const Span span(view);
  const std::int64_t before = reinterpret_cast<std::intptr_t>(view.data) - span.first;
  buffer.resize(span.last + 1 - span.first);
  copy_from_gpu(view.device.index, static_cast<const std::byte*>(view.data) - before, buffer,
                context);
  view.data = buffer.data() + before;
  view.device = Device::cpu();
  return view;
}

}  // namespace sateen::detail
