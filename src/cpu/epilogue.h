// Interprets a Program on one tile at a time. Each instruction runs over the whole tile, so the
// cost of dispatch is shared by up to 768 elements and no value leaves L1.
#pragma once

#include <cstdint>
#include <vector>

#include "core/problem.h"
#include "cpu/kernels.h"
#include "cpu/memory.h"
#include "cpu/prefetch.h"

namespace sateen::detail::cpu {

/// Where a tile lies in the result.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  int rows = 0;
  int columns = 0;
};

/// What can be decided about a program before it runs. Shared between threads.
struct EpilogueLayout {
  explicit EpilogueLayout(const Program& program);

  struct Step {
    Instruction instruction;
    /// The tile of workspace that holds the value; it is reused once the value is dead.
    int slot = 0;
    bool is_result = false;
  };
  std::vector<Step> steps;
  int slots = 0;
};

/// One thread's interpreter.
class Epilogue {
 public:
  Epilogue(const Kernels& kernels, const EpilogueLayout& layout, const Problem& problem,
           Arena& arena);

  /// Points the operands and outputs at a batch entry. Must precede the other calls.
  void select(std::int64_t entry);
  /// Lists the memory that `apply` will touch.
  void prefetch(const Tile& tile, PrefetchList& list) const;
  /// Reads all of the tile's operands, then writes its outputs.
  void apply(const Tile& tile, Rows product);

 private:
  [[nodiscard]] Rows slot(int index) const;
  [[nodiscard]] Rows read(const EpilogueLayout::Step& step, const Tile& tile) const;
  /// Whether vector code can read or write the tile where it lies in the matrix.
  [[nodiscard]] bool in_place(const Strided& matrix, const Tile& tile) const;

  const Kernels& kernels_;
  const EpilogueLayout& layout_;
  const Problem& problem_;
  float* slots_;
  /// One row for each scalar.
  float* scalars_;
  Rows* values_;
  Strided* operands_;
  Strided* outputs_;
  std::int64_t entry_ = -1;
};

}  // namespace sateen::detail::cpu
