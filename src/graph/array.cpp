#include "graph/array.h"

#include <bit>
#include <cmath>
#include <limits>

#include "plan/devices.h"

namespace sateen::detail::graph {
namespace {

double from_float16(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double special = fraction == 0 ? std::numeric_limits<double>::infinity() : std::nan("");
  const double magnitude = exponent == 31  ? special
                           : exponent == 0 ? std::ldexp(fraction, -24)
                                           : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace

Array Array::empty(DType dtype, const Dims& shape) {
  return {dtype, shape, open_executor(Device::cpu())->allocate(shape.product() * size_of(dtype))};
}

double Array::number(std::int64_t i) const {
  if (dtype == DType::float32) return static_cast<const float*>(storage.get())[i];
  if (!is_floating(dtype)) return static_cast<double>(integer(i));
  const std::uint16_t bits = static_cast<const std::uint16_t*>(storage.get())[i];
  return dtype == DType::float16 ? from_float16(bits)
                                 : std::bit_cast<float>(std::uint32_t{bits} << 16);
}

std::int64_t Array::integer(std::int64_t i) const {
  if (dtype == DType::int64) return static_cast<const std::int64_t*>(storage.get())[i];
  if (dtype == DType::int32) return static_cast<const std::int32_t*>(storage.get())[i];
  const auto byte = static_cast<std::int64_t>(data()[i]);
  return dtype == DType::boolean ? std::min<std::int64_t>(byte, 1) : byte;
}

}  // namespace sateen::detail::graph
