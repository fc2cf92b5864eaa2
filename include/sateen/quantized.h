// Weights of 4, 8 or 16 bits.
//
// An element is (code - zero point) * scale. Each row has one scale, and perhaps a zero point, for
// each group of neighbouring columns. A weight has shape [N, K], or that of a filter with one tap.
//
// On a GPU, storage comes from `context.allocator` if there is one, which must outlive the tensor.
// Whatever makes a tensor works on the host, and so waits for the stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>

#include "sateen/context.h"
#include "sateen/sparse.h"
#include "sateen/tensor.h"

namespace sateen {

namespace detail {
struct Quantized;
}

/// `fp8` is E4M3 without infinities, whose largest value is 448.
enum class QuantizedFormat : std::uint8_t { int8, fp8, int4, float16, bfloat16 };

struct Quantization {
  QuantizedFormat format = QuantizedFormat::int8;
  /// Columns that share a scale: by default 128 for int4, and otherwise all K. It is K, a multiple
  /// of 8 that divides K, or a power of two from 8, which may leave the last group short.
  std::optional<std::int64_t> group_size = {};
  /// Whether each token of x is rounded too: to fp8 for fp8, and to int8 for int8 and int4.
  bool activations = false;
  /// If set, every token is rounded on this scale, and not on that of its largest element.
  std::optional<float> activation_scale = {};
};

/// A constant weight, laid out for its device. Copies share the storage.
class SATEEN_API QuantizedTensor {
 public:
  /// A move copies too, so no handle is ever empty.
  QuantizedTensor(const QuantizedTensor&) = default;
  QuantizedTensor& operator=(const QuantizedTensor&) = default;

  [[nodiscard]] Dims shape() const;
  /// That of `to_dense`. A product takes x of any floating-point type.
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  /// Its group size is set, and at most K.
  [[nodiscard]] Quantization quantization() const;
  /// "2:4", or empty for a dense weight.
  [[nodiscard]] std::string pattern() const;
  /// The size of the storage: codes, scales, indices and padding.
  [[nodiscard]] std::size_t nbytes() const;

  /// Writes the elements to an array of this shape, type and device.
  void to_dense(const TensorView& out, const Context& context = {}) const;
  /// As SparseTensor::to.
  [[nodiscard]] QuantizedTensor to(Device device, const Context& context = {}) const;

 private:
  friend struct detail::Quantized;
  explicit QuantizedTensor(std::shared_ptr<const detail::Quantized> weight)
      : weight_(std::move(weight)) {}

  std::shared_ptr<const detail::Quantized> weight_;
};

/// Rounds each element to the nearest code. A group's scale fits its largest magnitude or, for
/// dense int4, its range. Throws ValueError naming an element that is NaN or infinite.
SATEEN_API QuantizedTensor quantize(const TensorView& weight, const Quantization& quantization,
                                    const Context& context = {});
/// The same for a "2:4" weight, whose dropped elements stay zero and take no room.
SATEEN_API QuantizedTensor quantize(const SparseTensor& weight, const Quantization& quantization,
                                    const Context& context = {});

/// A weight that is quantised already. The arrays have any strides, and are on any device.
struct QuantizedParts {
  Dims shape;
  DType dtype = DType::float32;
  /// uint8, [N, bytes of K codes]. An int8 code is in two's complement. A byte holds two int4
  /// codes, each plus 8, the first in the low half.
  TensorView codes;
  /// Floats that broadcast to [ceil(N / block_rows), groups], or a vector with one for each row.
  TensorView scales;
  /// The same, for int8 and int4. They need not be whole numbers.
  std::optional<TensorView> zero_points = {};
  /// Neighbouring rows that share their scales and zero points.
  std::int64_t block_rows = 1;
  /// int32, [K]: column j of the codes is column order[j] of the weight.
  std::optional<TensorView> order = {};
  /// Whether at most two of every four neighbouring codes are not zero, so that only those are
  /// kept.
  bool two_of_four = false;
};

/// Copies the parts exactly. Throws ValueError naming one that has the wrong shape or values.
SATEEN_API QuantizedTensor from_parts(const QuantizedParts& parts, const Quantization& quantization,
                                      Device device = {}, const Context& context = {});

using CompressedTensor = std::variant<SparseTensor, QuantizedTensor>;

/// `save` and `load` for both kinds of tensor.
SATEEN_API void save_tensors(const std::filesystem::path& path,
                             const std::map<std::string, CompressedTensor>& tensors,
                             const Context& context = {});
SATEEN_API std::map<std::string, CompressedTensor> load_tensors(const std::filesystem::path& path,
                                                                Device device = {},
                                                                const Context& context = {});

}  // namespace sateen
