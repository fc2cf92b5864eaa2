// An epilogue as straight-line code. It holds no data, so equal programs share one kernel.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "epilogue/operations.h"

namespace sateen::detail {

// Models fuse some tens of operations. These bounds keep a kernel's arguments within the 4 KB that
// every driver takes in the common case, and its compilation within seconds.
inline constexpr int kMaxInstructions = 512;
inline constexpr int kMaxOperands = 64;

struct Instruction {
  Op op = Op::product;
  /// Positions of earlier instructions. For Op::operand and Op::scalar, args[0] is a position in
  /// the problem's operands or scalars.
  std::array<std::uint16_t, 3> args{};

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

struct Program {
  /// The bias is an ordinary operand here: product, operand 0, add.
  std::vector<Instruction> code;
  /// For each output, the instruction whose value it stores.
  std::vector<std::uint16_t> results;
};

}  // namespace sateen::detail
