// The loop nest for a quantised weight: a block of tokens stays in the cache while tiles of the
// weight pass by.
#pragma once

#include "cpu/epilogue/epilogue.h"
#include "cpu/quant/tokens.h"

namespace sateen::detail::cpu {

/// One thread's share of a call.
class CodeWorker {
 public:
  CodeWorker(const Kernels& kernels, const CodeKernels& code_kernels, const Product& problem,
             const Partition& parts, CodeLoop loop, Epilogue& epilogue, Arena& arena);
  CodeWorker(const CodeWorker&) = delete;
  CodeWorker& operator=(const CodeWorker&) = delete;

  void run(std::int64_t task);

 private:
  /// A part of the product need not start on a panel, so a tile may touch one more than it fills.
  static constexpr int kMostPanels = kTileColumns / kCodePanelRows + 1;

  /// The panels that hold a tile's columns of one part.
  struct Span {
    std::array<CodePanel, kMostPanels> panels;
    int count = 0;
    /// The columns of the first that precede the tile.
    int skipped = 0;
  };

  /// Some rows of one batch entry.
  struct Strip {
    std::int64_t entry;
    /// In the entry, and in the block of tokens.
    std::int64_t row;
    std::int64_t token;
    int rows;
  };

  void for_each_strip(Range rows, auto visit) const;
  void open(std::int64_t column, int columns);
  void multiply_codes(Range rows, std::int64_t column, int columns);
  void multiply_decoded(Range rows, std::int64_t column, int columns);
  void finish(const Strip& strip, std::int64_t column, int columns, float* sums);

  const Kernels& kernels_;
  const CodeKernels& code_kernels_;
  const Product& problem_;
  const Partition& parts_;
  CodeLoop loop_;
  Epilogue& epilogue_;
  CodeLayout layout_;
  TokenBlock tokens_;
  /// For each part, the columns that a row of the sums has.
  std::int64_t width_;
  Rows sums_;
  Cut depths_;
  float* decoded_;
  std::uint32_t* spread_;
  std::array<Span, kMaxParts> spans_;
};

}  // namespace sateen::detail::cpu
