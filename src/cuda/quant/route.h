// How a quantised product becomes one that a kernel family takes.
//
// The scales of the weight's rows and of the tokens become operands of the epilogue. The tensor
// cores read the cells where they can; otherwise each call first writes the weight as floats.
#pragma once

#include "cuda/product/schedule.h"
#include "cuda/quant/cells.h"
#include "cuda/quant/token_pass.h"

namespace sateen::detail::cuda {

class QuantizedRoute {
 public:
  QuantizedRoute(const Gpu& gpu, const Product& problem, bool reads_cells);

  [[nodiscard]] const TokenPass& token_pass() const { return token_pass_; }
  [[nodiscard]] const CellOffsets& offsets() const { return offsets_; }
  /// The workspace holds the tokens and then the weight as floats. Either may have no bytes.
  [[nodiscard]] std::int64_t float_bytes() const { return float_bytes_; }
  [[nodiscard]] std::int64_t bytes() const { return token_pass_.bytes() + float_bytes_; }

  /// The product that follows the passes.
  [[nodiscard]] Product apply(const Product& problem, std::byte* workspace = nullptr) const;

 private:
  TokenPass token_pass_;
  CellOffsets offsets_;
  std::int64_t float_bytes_ = 0;
};

/// For the product of the route that reads the cells; empty if no kernel can.
std::vector<Schedule> cell_schedules(const Gpu& gpu, const Product& problem);

}  // namespace sateen::detail::cuda
