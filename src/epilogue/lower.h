// Turns an expression graph into a program and its run-time arguments.
#pragma once

#include <string_view>
#include <vector>

#include "epilogue/program.h"
#include "sateen/epilogue.h"

namespace sateen::detail {

struct Lowered {
  Program program;
  /// They point into the expression and to the bias.
  std::vector<const TensorView*> operands;
  std::vector<float> scalars;
};

/// `bias`, if given, is added to the product. `operation` is the name that errors give.
Lowered lower(std::string_view operation, const Expr& epilogue, const TensorView* bias);

}  // namespace sateen::detail
