// Non-owning descriptions of arrays.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "sateen/dtype.h"
#include "sateen/error.h"

namespace sateen {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Kind::cuda, index}; }
  friend constexpr bool operator==(Device, Device) = default;
};

inline constexpr int kMaxRank = 16;

/// A shape or a list of strides, held inline so that a call allocates nothing for it.
class SATEEN_API Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values) : Dims(values.begin(), values.end()) {}
  Dims(const std::int64_t* first, const std::int64_t* last) {
    std::for_each(first, last, [this](std::int64_t value) { push_back(value); });
  }

  /// Throws ValueError past kMaxRank entries.
  void push_back(std::int64_t value) {
    if (size_ == kMaxRank) refuse_rank();
    values_[size_++] = value;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  [[nodiscard]] std::int64_t back() const { return values_[size_ - 1]; }
  std::int64_t& back() { return values_[size_ - 1]; }
  std::int64_t operator[](int axis) const { return values_[axis]; }
  std::int64_t& operator[](int axis) { return values_[axis]; }

  /// The product of the entries: 1 for an empty list.
  [[nodiscard]] std::int64_t product() const {
    std::uint64_t result = 1;
    for (const std::int64_t value : *this) result *= static_cast<std::uint64_t>(value);
    return static_cast<std::int64_t>(result);
  }

  friend bool operator==(const Dims& a, const Dims& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[noreturn]] static void refuse_rank();

  std::array<std::int64_t, kMaxRank> values_{};
  int size_ = 0;
};

/// An array that the caller owns. Strides count elements and may be zero or negative.
struct SATEEN_API TensorView {
  TensorView() = default;
  /// A contiguous row-major array. A view of const data cannot be an output.
  TensorView(void* data, DType dtype, const Dims& shape, Device device = {});
  TensorView(const void* data, DType dtype, const Dims& shape, Device device = {});
  /// An array with the given strides; `data` points to the element whose indices are all zero.
  TensorView(void* data, DType dtype, const Dims& shape, const Dims& strides, Device device = {});
  TensorView(const void* data, DType dtype, const Dims& shape, const Dims& strides,
             Device device = {});

  [[nodiscard]] int rank() const { return shape.size(); }

  void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  Device device;
  bool read_only = false;
};

SATEEN_API std::string to_string(DType dtype);
SATEEN_API std::string to_string(Device device);
SATEEN_API std::string to_string(const Dims& dims);

}  // namespace sateen
