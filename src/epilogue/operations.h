// The one table of epilogue operations. Each back end defines a function of the same name.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// X(name, number of arguments)
#define SATEEN_OPERATIONS(X) \
  X(add, 2)                  \
  X(subtract, 2)             \
  X(multiply, 2)             \
  X(divide, 2)               \
  X(power, 2)                \
  X(negative, 1)             \
  X(less, 2)                 \
  X(less_equal, 2)           \
  X(equal, 2)                \
  X(not_equal, 2)            \
  X(logical_and, 2)          \
  X(logical_or, 2)           \
  X(logical_not, 1)          \
  X(where, 3)                \
  X(minimum, 2)              \
  X(maximum, 2)              \
  X(abs, 1)                  \
  X(relu, 1)                 \
  X(leaky_relu, 2)           \
  X(gelu, 1)                 \
  X(gelu_tanh, 1)            \
  X(silu, 1)                 \
  X(sigmoid, 1)              \
  X(tanh, 1)                 \
  X(hardswish, 1)            \
  X(exp, 1)                  \
  X(log, 1)                  \
  X(sqrt, 1)                 \
  X(rsqrt, 1)

namespace sateen::detail {

enum class Op : std::uint16_t {
  product,
  operand,
  scalar,
  index,
#define SATEEN_ENUMERATE(name, arity) name,
  SATEEN_OPERATIONS(SATEEN_ENUMERATE)
#undef SATEEN_ENUMERATE
};

struct OpInfo {
  std::string_view name;
  /// Zero for the leaves.
  int arity;
};

#define SATEEN_DESCRIBE(name, arity) OpInfo{#name, arity},
inline constexpr std::array kOperations = {OpInfo{"product", 0}, OpInfo{"operand", 0},
                                           OpInfo{"scalar", 0}, OpInfo{"index", 0},
                                           SATEEN_OPERATIONS(SATEEN_DESCRIBE)};
#undef SATEEN_DESCRIBE

constexpr const OpInfo& info(Op op) { return kOperations[static_cast<int>(op)]; }

}  // namespace sateen::detail
