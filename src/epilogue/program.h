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
inline constexpr int kMaxOutputs = 8;
// Four parts of 64 columns fill the widest tensor-core instruction.
inline constexpr int kMaxParts = 4;

struct Instruction {
  Op op = Op::product;
  /// Positions of earlier instructions. For the leaves, args[0] is the part of the product, or a
  /// position in the problem's operands, scalars or indices.
  std::array<std::uint16_t, 3> args{};

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// A maximum or minimum over a NaN is NaN.
enum class Reduction : std::uint16_t { none, sum, max, min };

struct Result {
  std::uint16_t instruction = 0;
  Reduction reduction = Reduction::none;
};

struct Program {
  /// The bias is an ordinary operand here: product, operand 0, add.
  std::vector<Instruction> code;
  /// One for each output.
  std::vector<Result> results;
};

}  // namespace sateen::detail
