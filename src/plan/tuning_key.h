// Names the problems that share one tuned choice. The wording is part of the store's format.
#pragma once

#include <string>

#include "core/problem.h"

namespace sateen::detail {

struct TuningKey {
  std::string device;
  /// "bfloat16 m<=256 n=768 k=3072 a=rows/16 b=packed"
  std::string problem;
  /// "v0=add(y0,x0) out0=v0; x0=bfloat16:row/16 out0=bfloat16:rows/16"
  std::string epilogue;

  friend bool operator==(const TuningKey&, const TuningKey&) = default;
};

TuningKey tuning_key(const Problem& problem);

}  // namespace sateen::detail
