// A chain of element-wise and data-moving work with no product, as one kernel.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "epilogue/operations.h"
#include "sateen/tensor.h"

// X(name, compares, expression of the 64-bit a and b). The CPU compiles the expression and the GPU
// prints it into its kernel. Sums and products wrap.
#define SATEEN_INTEGER_OPERATIONS(X)                               \
  X(add, false, i64(u64(a) + u64(b)))                              \
  X(subtract, false, i64(u64(a) - u64(b)))                         \
  X(multiply, false, i64(u64(a) * u64(b)))                         \
  X(divide, false, b == 0 ? 0 : b == -1 ? i64(0 - u64(a)) : a / b) \
  X(fmod, false, b == 0 || b == -1 ? 0 : a % b)                    \
  X(minimum, false, a < b ? a : b)                                 \
  X(maximum, false, a < b ? b : a)                                 \
  X(bitwise_and, false, (a & b))                                   \
  X(bitwise_or, false, a | b)                                      \
  X(bitwise_xor, false, a ^ b)                                     \
  X(wrap_int32, false, i64(int(a)))                                \
  X(from_end, false, a < 0 ? a + b : a)                            \
  X(clamp_index, false, a < 0 ? 0 : a < b ? a : b - 1)             \
  X(is_index, true, u64(a) < u64(b))                               \
  X(less, true, a < b)                                             \
  X(less_equal, true, a <= b)                                      \
  X(equal, true, a == b)                                           \
  X(not_equal, true, a != b)

namespace sateen::detail {

enum class IntegerOp : std::uint8_t {
#define SATEEN_ENUMERATE(name, ...) name,
  SATEEN_INTEGER_OPERATIONS(SATEEN_ENUMERATE)
#undef SATEEN_ENUMERATE
};

struct IntegerOpInfo {
  std::string_view name;
  /// Its result is then a truth value.
  bool compares;
  std::string_view expression;
};

#define SATEEN_DESCRIBE(name, compares, expression) IntegerOpInfo{#name, compares, #expression},
inline constexpr std::array kIntegerOperations = {SATEEN_INTEGER_OPERATIONS(SATEEN_DESCRIBE)};
#undef SATEEN_DESCRIBE

constexpr const IntegerOpInfo& info(IntegerOp op) {
  return kIntegerOperations[static_cast<int>(op)];
}

constexpr bool is_integer(DType dtype) {
  const ElementType::Kind kind = element_type(dtype).kind;
  return kind == ElementType::Kind::integer || kind == ElementType::Kind::natural;
}
constexpr bool is_floating(DType dtype) { return element_type(dtype).is_floating(); }

/// A maximum or minimum over a NaN is NaN.
enum class Combine : std::uint8_t { none, sum, max, min, product };

/// Straight-line code that runs at every point of a nest of loops. A register is a float32, which
/// also holds truth values as 1 and 0, or an int64.
struct Map {
  static constexpr int kNone = -1;

  /// Its element for a point lies at the sum of the coordinates times the strides, plus an offset
  /// that the code may compute. Every such element exists.
  struct Array {
    std::byte* data = nullptr;
    DType dtype = DType::float32;
    Dims strides;
    /// It divides the computed offset.
    std::int64_t granule = 0;
    /// The computed offset is at most this.
    std::int64_t reach = 0;
  };

  /// base + the sum of the coordinates times the strides.
  struct Affine {
    std::int64_t base = 0;
    Dims strides;
  };

  enum class Code : std::uint8_t {
    /// `which` is a place in `numbers`, `affines` or `arrays`. A load may have an offset.
    number,
    affine,
    load,
    /// `which` is an Op or an IntegerOp.
    floating,
    integral,
    /// A truth value chooses between two integers.
    select,
    to_float,
    /// It truncates and saturates, and gives 0 for NaN.
    to_integer,
    /// Passes a truth value on. If it is false, `which` is written to `fault`.
    check,
  };

  struct Instruction {
    Code code = Code::number;
    bool integer = false;
    int which = 0;
    std::array<int, 3> args = {kNone, kNone, kNone};

    // NOLINTNEXTLINE(modernize-use-nullptr): the 0 is the compiler's own
    friend auto operator<=>(const Instruction&, const Instruction&) = default;
  };

  /// Outermost first, and none is 0. The first `kept` axes, at least one, are the output's; the
  /// result is combined over the others.
  Dims extents;
  int kept = 1;
  Combine combine = Combine::none;
  /// Multiplies a floating-point sum.
  float scale = 1;
  /// The last kept axis or the last of all, whichever the arrays are contiguous along.
  int inner = 0;

  std::vector<Instruction> code;
  std::vector<float> numbers;
  std::vector<Affine> affines;
  std::vector<Array> arrays;

  /// No load reads it.
  Array output;
  int result = 0;
  /// If set, the output's computed offset. Nothing is written where it is negative.
  int output_offset = kNone;
  std::int32_t* fault = nullptr;

  /// For each instruction, whether its value changes along an axis.
  [[nodiscard]] std::vector<bool> varies_along(int axis) const {
    std::vector<bool> varies;
    for (const Instruction& each : code) {
      bool own = (each.code == Code::affine && affines[each.which].strides[axis] != 0) ||
                 (each.code == Code::load && arrays[each.which].strides[axis] != 0);
      for (const int arg : each.args) own = own || (arg != kNone && varies[arg]);
      varies.push_back(own);
    }
    return varies;
  }
};

}  // namespace sateen::detail
