// Interprets a Program on one tile at a time. Each instruction runs over the whole tile, so the
// cost of dispatch is shared by up to 768 elements and no value leaves L1.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/problem.h"
#include "cpu/epilogue/reductions.h"
#include "cpu/epilogue/stack.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/partition.h"
#include "cpu/runtime/prefetch.h"
#include "cpu/simd/kernels.h"

namespace sateen::detail::cpu {

/// Where a tile lies in the result. It may be a tall one.
struct Tile {
  std::int64_t row = 0;
  std::int64_t column = 0;
  int rows = 0;
  int columns = 0;
  /// If not 0, the tile is a stack: this many batch entries, whose values are one row without gaps.
  int entries = 0;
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

  /// A program that has the form of a `Finish`, perhaps with an activation after it.
  struct Simple {
    /// The operands that are added, in order.
    std::vector<int> addends;
    bool relu = false;
    /// Each takes the value so far as its first argument, and scalars as the others.
    std::vector<Instruction> activation;
  };
  std::optional<Simple> simple;
};

/// One thread's interpreter.
class Epilogue {
 public:
  /// A tile of each part of the product.
  using Products = std::array<Rows, kMaxParts>;

  /// `longest_row` bounds the rows of a tile's values.
  Epilogue(const Kernels& kernels, const EpilogueLayout& layout, const ProblemBase& problem,
           const Partition& parts, const Reductions& reductions, int longest_row, Arena& arena);

  /// Points the reductions at a task's partial results. Must precede `apply`.
  void start(std::int64_t task);
  /// Points the operands and outputs at a batch entry. Must precede the calls below.
  void select(std::int64_t entry);
  /// Lists the memory that `apply` will touch.
  void prefetch(const Tile& tile, PrefetchList& list) const;
  /// Fills in what a multiply loop can do in place of `apply`, and says whether there is that.
  bool delegate(Tile tile, Finish& finish) const;
  /// Must follow that loop. It applies any activation to the output, which is still in L1.
  void complete(const Tile& tile, const Finish& finish);
  /// Where the tile's values can be stored as they are in place of `apply`, or null. Its rows may
  /// end within a vector.
  [[nodiscard]] Rows plain_output(const Tile& tile) const;
  /// Reads all of the tile's operands, then writes its outputs and adds to its reductions.
  void apply(const Tile& tile, const Products& products);

 private:
  [[nodiscard]] Rows scalar(const Instruction& instruction) const;
  [[nodiscard]] Rows slot(int index, const Tile& tile) const;
  [[nodiscard]] Stack stack(const Matrix& matrix, const Strided& first, const Tile& tile) const;
  /// The tile where it lies in a matrix's present entry, if vector code can use it there; or null.
  [[nodiscard]] inline Rows in_place(const Matrix& matrix, const Strided& entry,
                                     const Tile& tile) const;
  [[nodiscard]] inline Rows read(const EpilogueLayout::Step& step, const Tile& tile) const;
  [[nodiscard]] Rows count(const EpilogueLayout::Step& step, const Tile& tile) const;
  void write(int output, Rows values, const Tile& tile) const;
  void reduce(int reduction, const Tile& tile) const;

  const Kernels& kernels_;
  const EpilogueLayout& layout_;
  const ProblemBase& problem_;
  const Partition& parts_;
  const std::vector<Reductions::Partials>& reductions_;
  int longest_row_;
  float* slots_;
  /// One row for each scalar.
  float* scalars_;
  Rows* values_;
  /// Where the present entry lies in each matrix.
  Strided* operands_;
  Strided* outputs_;
  std::int64_t* indices_;
  std::array<std::int64_t, kMaxOutputs> partial_offsets_ = {};
  std::array<double*, kMaxOutputs> partials_ = {};
  std::int64_t entry_ = -1;
};

}  // namespace sateen::detail::cpu
