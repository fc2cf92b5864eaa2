#include <algorithm>

#include "ops/checks.h"
#include "ops/drafts.h"

namespace sateen::detail {
namespace {

constexpr std::string_view kMaxPool = "max_pool2d";
constexpr std::int64_t kMaxPoolExtent = (1 << 30) - 1;

}  // namespace

Dims max_pool2d_shape(const Dims& x, const PoolWindow& window) {
  if (x.size() != 4) {
    refuse(kMaxPool, "x has shape ", x, "; it must have four axes, [N, C, H, W]");
  }
  Dims shape = x;
  for (int i = 0; i < 2; ++i) {
    const std::int64_t input = x[2 + i];
    const std::int64_t size = window.size[i];
    const std::int64_t stride = window.stride[i];
    const std::int64_t padding = window.padding[i];
    if (std::min({input, size, stride}) < 1 || std::max({input, size, stride}) > kMaxPoolExtent ||
        padding < 0 || padding > size / 2 || input + 2 * padding < size) {
      refuse(kMaxPool, "x has shape ", x, ", and along axis ", 2 + i, " the window has size ", size,
             ", stride ", stride, " and padding ", padding, "; sizes and strides must be 1 to ",
             kMaxPoolExtent, ", and the window must fit and be at least twice the padding");
    }
    shape[2 + i] = (input + 2 * padding - size) / stride + 1;
  }
  return shape;
}

Draft draft_max_pool2d(const TensorView& x, const Outputs& out, const PoolWindow& window,
                       const Epilogue& epilogue) {
  check_floating(kMaxPool, "x", x);
  const Dims shape = max_pool2d_shape(x.shape, window);
  Call call(kMaxPool, x.device, shape, {{"x", &x}}, out, epilogue);
  call.check_channels_can_be_columns();
  if (call.empty()) return call.empty_draft();

  std::vector<Dims> strides = {broadcast_strides(x, x.shape)};
  call.append_strides(strides);
  const auto place = [&strides](std::size_t array) {
    const Dims& s = strides[array];
    return Matrix{.row_stride = s[3], .column_stride = s[1], .batch_strides = {s[0], s[2]}};
  };
  Pooling p;
  p.m = shape[3];
  p.n = shape[1];
  p.batch = {shape[0], shape[2]};
  call.finish(p, [&place](std::size_t array) { return place(1 + array); });
  p.x = place(0);
  p.x.data = static_cast<std::byte*>(x.data);
  p.x.dtype = x.dtype;
  p.x.value = 0;
  p.height = {x.shape[2], window.size[0], window.stride[0], window.padding[0]};
  p.width = {x.shape[3], window.size[1], window.stride[1], window.padding[1]};
  return call.draft(std::move(p));
}

}  // namespace sateen::detail
