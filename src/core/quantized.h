// Quantised weights as back ends see them. include/sateen/quantized.h defines the elements.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "sateen/quantized.h"

namespace sateen::detail {

struct CodeType {
  std::string_view name;
  int bits;
  /// The largest code, or 0 if the elements are not scaled to fit it.
  float largest;
  bool integer;
  /// The bits of the code that is 0.
  unsigned zero;
};

/// In the order of QuantizedFormat.
inline constexpr std::array kCodeTypes = {
    CodeType{"int8", 8, 127, true, 0}, CodeType{"fp8", 8, 448, false, 0},
    CodeType{"int4", 4, 7, true, 8}, CodeType{"float16", 16, 0, false, 0},
    CodeType{"bfloat16", 16, 0, false, 0}};

constexpr const CodeType& code_type(QuantizedFormat format) {
  return kCodeTypes[static_cast<std::size_t>(format)];
}

/// What a back end needs, beside the address, to find its way in a quantised matrix.
struct QuantizedForm {
  QuantizedFormat format = QuantizedFormat::int8;
  /// Either may be 0.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// A multiple of 8 below `columns`, or else all of them, and at least 1.
  std::int64_t group_size = 1;
  bool activations = false;
  /// 0 if each token has its own.
  float activation_scale = 0;
  /// A "2:4" matrix has no zero points and no order, and at most 8 bits.
  bool two_of_four = false;
  bool has_zero_points = false;
  bool has_order = false;
  /// The storage is one block of this size that holds no address, so a copy of it works as well.
  std::size_t bytes = 0;

  [[nodiscard]] const CodeType& type() const { return code_type(format); }
  [[nodiscard]] std::int64_t groups() const { return (columns + group_size - 1) / group_size; }
  /// The codes that a row stores.
  [[nodiscard]] std::int64_t kept() const { return two_of_four ? (columns + 3) / 4 * 2 : columns; }
  [[nodiscard]] std::int64_t row_bytes() const { return (kept() * type().bits + 7) / 8; }
  [[nodiscard]] std::int64_t position_bytes() const { return two_of_four ? (columns + 7) / 8 : 0; }
  /// What tokens are rounded to, if `activations`.
  [[nodiscard]] QuantizedFormat token_format() const {
    return type().integer ? QuantizedFormat::int8 : QuantizedFormat::fp8;
  }

  friend bool operator==(const QuantizedForm&, const QuantizedForm&) = default;
};

/// Tokens that the kernel which produced them has rounded for a quantised product.
struct TokenRounding {
  QuantizedFormat format = QuantizedFormat::int8;
  /// Whether each block of a token's features has a scale of its own.
  bool blocks = false;
  /// As `activation_scale`. A plan does not depend on it.
  float scale = 0;

  friend bool operator==(const TokenRounding&, const TokenRounding&) = default;
};

/// The form in host memory that no hardware shapes. Every number in it is finite, and every index
/// is valid.
struct Codes {
  Dims shape;
  DType dtype = DType::float32;
  /// `bytes` means nothing here.
  QuantizedForm form;
  /// [rows][row_bytes], as in QuantizedParts. Codes past the last column are 0.
  std::vector<std::uint8_t> codes = {};
  /// [rows][groups].
  std::vector<float> scales = {};
  std::vector<float> zero_points = {};
  /// [rows][position_bytes], as in Portable.
  std::vector<std::uint8_t> positions = {};
  std::vector<std::int32_t> order = {};
};

/// The storage of a QuantizedTensor, in its device's own layout and aligned to 64 bytes or more.
struct Quantized {
  Device device;
  Dims shape;
  DType dtype = DType::float32;
  QuantizedForm form;
  std::shared_ptr<void> storage;

  static const Quantized& of(const QuantizedTensor& tensor) { return *tensor.weight_; }
  static QuantizedTensor wrap(Quantized weight) {
    return QuantizedTensor(std::make_shared<const Quantized>(std::move(weight)));
  }
};

/// Arguments have been checked.
class QuantizedBackend {
 public:
  virtual ~QuantizedBackend() = default;

  /// These two wait for the context's stream. Reading back gives exactly what was laid out, into
  /// arrays that have their sizes.
  [[nodiscard]] virtual Quantized lay_out(const Codes& codes, Device device,
                                          const Context& context) const = 0;
  virtual void read_back(const Quantized& weight, Codes& codes, const Context& context) const = 0;

  /// Writes every element of `out`, which is not empty. Its first two axes are the matrix's.
  virtual void expand(const Quantized& weight, const TensorView& out,
                      const Context& context) const = 0;
};

}  // namespace sateen::detail
