// A contiguous array in host memory that owns its elements.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "sateen/tensor.h"

namespace sateen::detail::graph {

/// For memory that its owner keeps alive.
inline std::shared_ptr<void> unowned(void* address) { return {std::shared_ptr<void>(), address}; }

struct Array {
  /// Its elements are not yet set.
  static Array empty(DType dtype, const Dims& shape);

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(storage.get()); }
  [[nodiscard]] std::size_t size_in_bytes() const { return shape.product() * size_of(dtype); }
  [[nodiscard]] std::string_view bytes() const {
    return {static_cast<const char*>(storage.get()), size_in_bytes()};
  }
  [[nodiscard]] TensorView view() const { return {storage.get(), dtype, shape}; }

  [[nodiscard]] double number(std::int64_t i) const;
  /// For integers and truth values.
  [[nodiscard]] std::int64_t integer(std::int64_t i) const;

  DType dtype = DType::float32;
  Dims shape;
  std::shared_ptr<void> storage;
};

}  // namespace sateen::detail::graph
