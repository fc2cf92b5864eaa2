// Turns an expression graph into a program and its run-time arguments.
#pragma once

#include <bitset>
#include <string_view>
#include <vector>

#include "epilogue/program.h"
#include "sateen/epilogue.h"

namespace sateen::detail {

/// A call's arrays by number; null for one that is absent or has no plain view.
using Values = std::vector<const TensorView*>;

/// The values that multiply the product, and are then added to it, before the epilogue sees it.
struct Affine {
  static constexpr int kNone = -1;

  int scale = kNone;
  int bias = kNone;
};

struct Lowered {
  static constexpr int kWhole = -1;

  struct Operand {
    /// Its place in the call's values.
    int value;
    /// kWhole if it broadcasts to `shape`. Else it broadcasts to the product, and is read in the
    /// columns of this part.
    int part;
  };

  struct Output {
    Dims shape;
    /// The axes of Lowered::shape that it reduces.
    std::bitset<kMaxRank> reduced;
    bool sparse = false;
  };

  Program program;
  int parts = 1;
  /// Of the values that the program computes: the product's, with the last axis one part wide.
  Dims shape;
  std::vector<Operand> operands;
  std::vector<float> scalars;
  /// The axis of each index.
  std::vector<int> indices;
  std::vector<Output> outputs;
};

/// Appends the distinct arrays that the epilogue loads to `values`, in the order of their first
/// use. `operation` is the name that errors give.
Lowered lower(std::string_view operation, const Epilogue& epilogue, const Dims& product,
              Affine affine, Values& values);

}  // namespace sateen::detail
