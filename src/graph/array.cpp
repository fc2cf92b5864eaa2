#include "graph/array.h"

#include "core/floats.h"
#include "plan/devices.h"

namespace sateen::detail::graph {

Array Array::empty(DType dtype, const Dims& shape) {
  return {dtype, shape, open_executor(Device::cpu())->allocate(shape.product() * size_of(dtype))};
}

double Array::number(std::int64_t i) const {
  return is_floating(dtype) ? float_at(storage.get(), dtype, i) : static_cast<double>(integer(i));
}

std::int64_t Array::integer(std::int64_t i) const {
  if (dtype == DType::int64) return static_cast<const std::int64_t*>(storage.get())[i];
  if (dtype == DType::int32) return static_cast<const std::int32_t*>(storage.get())[i];
  const auto byte = static_cast<std::int64_t>(data()[i]);
  return dtype == DType::boolean ? std::min<std::int64_t>(byte, 1) : byte;
}

}  // namespace sateen::detail::graph
