// The one table of epilogue operations. Each back end defines a function of the same name.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// X(name, arity, instructions, smooth): see OpInfo.
#define SATEEN_OPERATIONS(X)  \
  X(add, 2, 1, true)          \
  X(subtract, 2, 1, true)     \
  X(multiply, 2, 1, true)     \
  X(divide, 2, 1, false)      \
  X(power, 2, 10, false)      \
  X(negative, 1, 1, true)     \
  X(less, 2, 1, false)        \
  X(less_equal, 2, 1, false)  \
  X(equal, 2, 1, false)       \
  X(not_equal, 2, 1, false)   \
  X(logical_and, 2, 1, false) \
  X(logical_or, 2, 1, false)  \
  X(logical_not, 1, 1, false) \
  X(where, 3, 1, false)       \
  X(minimum, 2, 1, false)     \
  X(maximum, 2, 1, false)     \
  X(abs, 1, 1, true)          \
  X(relu, 1, 1, true)         \
  X(leaky_relu, 2, 1, true)   \
  X(gelu, 1, 10, true)        \
  X(gelu_tanh, 1, 10, true)   \
  X(silu, 1, 10, true)        \
  X(sigmoid, 1, 10, false)    \
  X(tanh, 1, 10, false)       \
  X(hardswish, 1, 1, true)    \
  X(exp, 1, 10, false)        \
  X(log, 1, 10, false)        \
  X(sqrt, 1, 1, false)        \
  X(rsqrt, 1, 1, false)       \
  X(expm1, 1, 10, false)      \
  X(log1p, 1, 10, false)      \
  X(erf, 1, 10, false)        \
  X(sin, 1, 10, true)         \
  X(cos, 1, 10, true)         \
  X(floor, 1, 1, false)       \
  X(round, 1, 1, false)       \
  X(fmod, 2, 10, false)       \
  X(as_float16, 1, 1, false)  \
  X(as_bfloat16, 1, 1, false)

namespace sateen::detail {

enum class Op : std::uint16_t {
  product,
  operand,
  scalar,
  index,
#define SATEEN_ENUMERATE(name, ...) name,
  SATEEN_OPERATIONS(SATEEN_ENUMERATE)
#undef SATEEN_ENUMERATE
};

struct OpInfo {
  std::string_view name;
  /// Zero for the leaves.
  int arity;
  /// Roughly, on a GPU.
  int instructions = 0;
  /// It has no step, pole or saturation.
  bool smooth = true;
};

#define SATEEN_DESCRIBE(name, ...) OpInfo{#name, __VA_ARGS__},
inline constexpr std::array kOperations = {OpInfo{"product", 0}, OpInfo{"operand", 0},
                                           OpInfo{"scalar", 0}, OpInfo{"index", 0},
                                           SATEEN_OPERATIONS(SATEEN_DESCRIBE)};
#undef SATEEN_DESCRIBE

constexpr const OpInfo& info(Op op) { return kOperations[static_cast<int>(op)]; }

}  // namespace sateen::detail
