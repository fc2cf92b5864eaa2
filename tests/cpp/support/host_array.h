// Arrays in random layouts, in host memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <random>
#include <span>
#include <utility>
#include <vector>

#include "core/matrix.h"
#include "core/support.h"

namespace sateen::test {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

using Random = std::mt19937;

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

/// The value of a 16-bit number, from the format's definition.
inline double decode(std::uint16_t bits, DType dtype) {
  const int fraction_bits = dtype == DType::float16 ? 10 : 7;
  const int bias = dtype == DType::float16 ? 15 : 127;
  const int exponent = (bits & 0x7FFF) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  double value = fraction == 0 ? kInfinity : kNaN;
  if (exponent <= 2 * bias) {
    value = std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                       std::max(exponent, 1) - bias - fraction_bits);
  }
  return bits >> 15 != 0 ? -value : value;
}

/// The bits of a value in any type. A 16-bit one is cut toward zero, and a finite one stays finite.
inline std::uint32_t encode(double value, DType dtype) {
  if (dtype == DType::boolean) return value != 0 ? 1 : 0;
  if (dtype == DType::int32) return static_cast<std::int32_t>(value);
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  if (dtype != DType::float16) return dtype == DType::float32 ? bits : bits >> 16;
  const std::uint32_t sign = bits >> 16 & 0x8000;
  if (!std::isfinite(value)) return sign | (std::isnan(value) ? 0x7E00 : 0x7C00);
  // The factor is the difference of the exponents' biases.
  const auto moved = static_cast<float>(std::min(std::abs(value), 65504.0) * 0x1p-112);
  return sign | std::bit_cast<std::uint32_t>(moved) >> 13;
}

/// Strides in any order, some with gaps or negative, and with `may_broadcast` some zero.
inline Dims random_strides(Random& random, const Dims& shape, bool may_broadcast) {
  std::vector<int> order;
  for (int axis = shape.size() - 1; axis >= 0; --axis) order.push_back(axis);
  if (random() % 3 == 0) std::shuffle(order.begin(), order.end(), random);
  Dims strides = shape;
  std::int64_t span = 1;
  for (const int axis : order) {
    const bool repeats = shape[axis] <= 1 || (may_broadcast && random() % 6 == 0);
    strides[axis] =
        repeats ? 0 : (span + pick(random, {0, 0, 0, 0, 0, 1})) * pick(random, {1, 1, 1, 1, 1, -1});
    span += std::abs(strides[axis]) * (shape[axis] - 1);
  }
  return strides;
}

/// An array that starts as integers from -2 to 2. It touches an inaccessible page at one end, so
/// that a stray access faults. Copies share its memory.
class Array {
 public:
  /// In a random layout.
  Array(Random& random, DType dtype, const Dims& shape, bool may_broadcast)
      : Array(random, dtype, shape, random_strides(random, shape, may_broadcast)) {}

  Array(Random& random, DType dtype, const Dims& shape, const Dims& strides)
      : shape_(shape), strides_(strides) {
    const int rank = shape.size();
    std::int64_t span = 1;
    std::int64_t origin = 0;
    for (int axis = 0; axis < rank && shape.product() > 0; ++axis) {
      origin += std::max<std::int64_t>(0, -strides[axis] * (shape[axis] - 1));
      span += std::abs(strides[axis]) * (shape[axis] - 1);
    }

    bytes_ = span * size_of(dtype);
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    const std::int64_t usable = detail::round_up(bytes_, page);
    void* pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages_.reset(pages, [size = usable + 2 * page](void* start) { munmap(start, size); });
    first_ = static_cast<std::byte*>(pages) + page;
    mprotect(first_, usable, PROT_READ | PROT_WRITE);
    if (random() % 2 == 0) first_ += usable - bytes_;
    matrix = {first_ + origin * size_of(dtype), dtype};
    if (rank >= 2) {
      matrix.row_stride = strides[rank - 2];
      matrix.column_stride = strides[rank - 1];
      matrix.batch_strides = Dims(strides.begin(), strides.end() - 2);
    }

    for (std::int64_t i = 0; i < span; ++i) {
      const auto single =
          std::bit_cast<std::uint32_t>(pick(random, {-2.0f, -1.0f, 0.0f, 1.0f, 2.0f}));
      const std::uint32_t bits = dtype == DType::float32    ? single
                                 : dtype == DType::bfloat16 ? single >> 16
                                 : dtype == DType::float16
                                     ? pick(random, {0xC000, 0xBC00, 0, 0x3C00, 0x4000})
                                     : random() % 2;
      std::memcpy(first_ + i * size_of(dtype), &bits, size_of(dtype));
    }
  }

  /// The elements in row-major order.
  [[nodiscard]] std::vector<double> values() const {
    std::vector<double> result;
    for (const std::int64_t offset : offsets()) {
      std::uint32_t bits = 0;
      std::memcpy(&bits, first_ + offset, size_of(matrix.dtype));
      result.push_back(matrix.dtype == DType::float32   ? std::bit_cast<float>(bits)
                       : matrix.dtype == DType::boolean ? bits
                       : matrix.dtype == DType::int32   ? static_cast<std::int32_t>(bits)
                                                        : decode(bits, matrix.dtype));
    }
    return result;
  }

  /// Sets element i, in row-major order, to `value(i)` as `encode` has it.
  void assign(auto value) const {
    std::int64_t i = 0;
    for (const std::int64_t offset : offsets()) {
      const std::uint32_t bits = encode(value(i++), matrix.dtype);
      std::memcpy(first_ + offset, &bits, size_of(matrix.dtype));
    }
  }

  [[nodiscard]] TensorView view() const { return view_in(first_, Device::cpu()); }
  /// The same array in a copy of `memory()`.
  [[nodiscard]] TensorView view_in(void* copy, Device device) const {
    return {static_cast<std::byte*>(copy) + (matrix.data - first_), matrix.dtype, shape_, strides_,
            device};
  }

  [[nodiscard]] std::vector<std::byte> memory() const { return {first_, first_ + bytes_}; }
  void restore(const std::vector<std::byte>& memory) const { std::ranges::copy(memory, first_); }

  /// The memory between the elements, with zeros in their place.
  [[nodiscard]] std::vector<std::byte> gaps() const {
    std::vector<std::byte> result = memory();
    for (const std::int64_t offset : offsets())
      std::memset(&result[offset], 0, size_of(matrix.dtype));
    return result;
  }

  /// If it has two axes or more: the batch axes, the rows and the columns.
  detail::Matrix matrix;

 private:
  [[nodiscard]] std::vector<std::int64_t> offsets() const {
    std::vector<std::int64_t> result = {matrix.data - first_};
    for (int axis = 0; axis < shape_.size(); ++axis) {
      for (const std::int64_t outer : std::exchange(result, {})) {
        for (std::int64_t i = 0; i < shape_[axis]; ++i) {
          result.push_back(outer + i * strides_[axis] * size_of(matrix.dtype));
        }
      }
    }
    return result;
  }

  Dims shape_;
  Dims strides_;
  std::shared_ptr<void> pages_;
  std::byte* first_;
  std::int64_t bytes_;
};

}  // namespace sateen::test
