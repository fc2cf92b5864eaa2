// Element types, and the one table of what is known about each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace sateen {

/// `boolean` (one byte, zero is false) is for epilogue operands and masks, `int32` for key lengths.
/// Only engines take `int64`; they and quantised weights take `uint8`.
enum class DType : std::uint8_t { float32, float16, bfloat16, boolean, int32, int64, uint8 };

namespace detail {

struct ElementType {
  enum class Kind : std::uint8_t { ieee_float, brain_float, boolean, integer, natural, unknown };

  std::string_view name;
  int bytes;
  Kind kind;
  /// For floating-point types: the step above 1, the least value that every device keeps, and the
  /// largest.
  double epsilon = 0;
  double smallest = 0;
  double largest = 0;

  [[nodiscard]] constexpr bool is_floating() const { return epsilon > 0; }
};

/// In the order of DType.
inline constexpr std::array kElementTypes = {
    ElementType{"float32", 4, ElementType::Kind::ieee_float, 0x1p-23, 0x1p-126, 0x1.fffffep127},
    ElementType{"float16", 2, ElementType::Kind::ieee_float, 0x1p-10, 0x1p-24, 65504},
    ElementType{"bfloat16", 2, ElementType::Kind::brain_float, 0x1p-7, 0x1p-126, 0x1.fep127},
    ElementType{"bool", 1, ElementType::Kind::boolean},
    ElementType{"int32", 4, ElementType::Kind::integer},
    ElementType{"int64", 8, ElementType::Kind::integer},
    ElementType{"uint8", 1, ElementType::Kind::natural}};

/// For a value that is no DType; operations refuse it.
inline constexpr ElementType kUnknownType{"unknown", 1, ElementType::Kind::unknown};

constexpr const ElementType& element_type(DType dtype) {
  const auto row = static_cast<std::size_t>(dtype);
  return row < kElementTypes.size() ? kElementTypes[row] : kUnknownType;
}

}  // namespace detail

constexpr int size_of(DType dtype) { return detail::element_type(dtype).bytes; }

}  // namespace sateen
