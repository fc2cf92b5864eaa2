// Arrays in random layouts, for tests of the CPU back end.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <memory>
#include <random>
#include <utility>

#include "core/support.h"
#include "support/cpu_support.h"

namespace sateen::detail::cpu::testing {

using Random = std::mt19937;

template <class T>
T pick(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random() % choices.size()];
}

/// A batch of matrices of integers from -2 to 2 in a random layout. It touches an inaccessible page
/// at one end, so that a stray access faults.
class Array {
 public:
  /// `shape` is the batch axes, the rows and the columns.
  Array(Random& random, DType dtype, const Dims& shape, bool may_broadcast) : shape_(shape) {
    const int rank = shape.size();
    std::vector<int> order;
    for (int axis = rank - 1; axis >= 0; --axis) order.push_back(axis);
    if (random() % 3 == 0) std::shuffle(order.begin(), order.end(), random);
    strides_ = shape;
    std::int64_t span = 1;
    std::int64_t origin = 0;
    for (const int axis : order) {
      const bool repeats = shape[axis] <= 1 || (may_broadcast && random() % 6 == 0);
      strides_[axis] =
          repeats ? 0
                  : (span + pick(random, {0, 0, 0, 0, 0, 1})) * pick(random, {1, 1, 1, 1, 1, -1});
      origin += std::max<std::int64_t>(0, -strides_[axis] * (shape[axis] - 1));
      span += std::abs(strides_[axis]) * (shape[axis] - 1);
    }

    bytes_ = span * size_of(dtype);
    const std::int64_t page = sysconf(_SC_PAGESIZE);
    const std::int64_t usable = round_up(bytes_, page);
    void* pages = mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages_.reset(pages, [size = usable + 2 * page](void* start) { munmap(start, size); });
    first_ = static_cast<std::byte*>(pages) + page;
    mprotect(first_, usable, PROT_READ | PROT_WRITE);
    if (random() % 2 == 0) first_ += usable - bytes_;
    matrix = {first_ + origin * size_of(dtype), dtype, strides_[rank - 2], strides_[rank - 1],
              Dims(strides_.begin(), strides_.end() - 2)};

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
                                                        : decode(bits, matrix.dtype));
    }
    return result;
  }

  [[nodiscard]] TensorView view() const { return {matrix.data, matrix.dtype, shape_, strides_}; }

  [[nodiscard]] std::vector<std::byte> memory() const { return {first_, first_ + bytes_}; }
  void restore(const std::vector<std::byte>& memory) const { std::ranges::copy(memory, first_); }

  /// The memory between the elements, with zeros in their place.
  [[nodiscard]] std::vector<std::byte> gaps() const {
    std::vector<std::byte> result = memory();
    for (const std::int64_t offset : offsets())
      std::memset(&result[offset], 0, size_of(matrix.dtype));
    return result;
  }

  Matrix matrix;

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

}  // namespace sateen::detail::cpu::testing
