// The portable form of a quantised weight: its settings, its elements and the rules that it keeps.
//
// All of it throws ValueError with the cause alone.
#pragma once

#include <string_view>

#include "core/quantized.h"
#include "core/support.h"

namespace sateen::detail {

QuantizedFormat parse_format(std::string_view name);

/// Checks the shape and the settings. The form is dense, without zero points or an order.
QuantizedForm form_for(const Dims& shape, const Quantization& quantization);
Quantization quantization_of(const QuantizedForm& form);
/// Checks what `form_for` leaves open.
void check_features(const QuantizedForm& form);

/// Gives the arrays the sizes that the form asks for. Every code is 0.
Codes blank_codes(const Dims& shape, DType dtype, const QuantizedForm& form);

/// The bits of code `i` of a row.
inline unsigned code_at(const std::uint8_t* row, int bits, std::int64_t i) {
  if (bits == 4) return row[i / 2] >> (i % 2 * 4) & 15U;
  return bits == 8 ? row[i] : row[2 * i] | row[2 * i + 1] << 8;
}

inline void set_code(std::uint8_t* row, int bits, std::int64_t i, unsigned code) {
  if (bits == 4) {
    const int shift = static_cast<int>(i % 2 * 4);
    row[i / 2] = static_cast<std::uint8_t>((row[i / 2] & ~(15U << shift)) | code << shift);
    return;
  }
  row[i * bits / 8] = static_cast<std::uint8_t>(code);
  if (bits == 16) row[2 * i + 1] = static_cast<std::uint8_t>(code >> 8);
}

/// The same weight with only the kept codes of "2:4", and with all of them again.
Codes without_zeros(const Codes& dense);
Codes with_zeros(const Codes& sparse);

/// Throws for the first rule that is broken. The arrays must have the right sizes.
void check_codes(const Codes& codes);

}  // namespace sateen::detail
