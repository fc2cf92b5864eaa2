// The forms that a layer's weight can take.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>
#include <variant>

#include "sateen/context.h"
#include "sateen/quantized.h"
#include "sateen/sparse.h"
#include "sateen/tensor.h"

namespace sateen {

namespace detail {
struct Packed;
}

/// A private copy of a constant weight, laid out for its device. Copies share the storage.
class SATEEN_API PackedWeight {
 public:
  /// A move copies too, so no handle is ever empty.
  PackedWeight(const PackedWeight&) = default;
  PackedWeight& operator=(const PackedWeight&) = default;

  [[nodiscard]] Dims shape() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] std::size_t nbytes() const;

 private:
  friend struct detail::Packed;
  explicit PackedWeight(std::shared_ptr<const detail::Packed> packed)
      : packed_(std::move(packed)) {}

  std::shared_ptr<const detail::Packed> packed_;
};

/// Copies a weight of shape [N, K]; later changes to `weight` are not seen. On a GPU the copy is
/// queued on `context.stream`, and `context.allocator`, if given, must outlive the result.
///
/// A convolution's weight, of three or four axes, is copied too. Any transformed form that an
/// algorithm needs is then made by the first call that uses it, and kept with the copy.
SATEEN_API PackedWeight pack(const TensorView& weight, const Context& context = {});

using Weight = std::variant<TensorView, PackedWeight, SparseTensor, QuantizedTensor>;

}  // namespace sateen
