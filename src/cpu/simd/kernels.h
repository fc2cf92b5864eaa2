// The vector kernels. They are compiled once for each instruction set and reached through this
// table, so that the loops around them are ordinary C++ that is compiled once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/conv/kernels.h"
#include "cpu/conv/toom_cook.h"
#include "cpu/runtime/strided.h"
#include "epilogue/program.h"

namespace sateen::detail::cpu {

/// Rows of a tile. A row of a needs a pointer register and a way of L1 (its stride is often a
/// multiple of 4 KB), and 6 leaves some of both, so a is read where it lies.
inline constexpr int kTileRows = 6;
/// Columns of a tile: a few panels, so that the 150 cycles of bookkeeping and dispatch for a tile
/// are 3% of its product at k = 192, while each of its values takes only 3 KB of L1.
inline constexpr int kTileColumns = 128;
inline constexpr int kTileSize = kTileRows * kTileColumns;
/// Where k is small, that bookkeeping would take longer than the product. Several strips then make
/// one tall tile, whose rows are as close as whole vectors allow; 12 KB leave L1 room for two.
inline constexpr int kTallTileSize = 4 * kTileSize;
inline constexpr int kCacheLine = 64;
/// Floats in the widest target's vector.
inline constexpr int kMaxLanes = 16;
/// Rows of a sparse matrix that are interleaved: the widest vector, and the least V.
inline constexpr int kBandRows = 16;
/// Groups whose positions fill 32 bits.
inline constexpr int kWordGroups = 8;

/// The floats between the rows of a tall tile, and the most rows that it can have.
constexpr std::int64_t tall_pitch(std::int64_t columns) {
  return (columns + kMaxLanes - 1) / kMaxLanes * kMaxLanes;
}
constexpr std::int64_t tall_rows(std::int64_t columns) {
  return kTallTileSize / tall_pitch(columns) / kTileRows * kTileRows;
}

/// Contiguous rows of floats, normally each a whole number of vectors long. A stride of 0 repeats
/// one row.
struct Rows {
  float* data = nullptr;
  std::int64_t stride = 0;
};

/// A block of b, with k along the rows, as matrices that are each Kernels::panel_columns wide.
struct Panels {
  Strided first;
  /// Bytes from one panel to the next.
  std::int64_t step = 0;
  /// If not null, a padded float32 copy of the last panel, to read in its place when it does not
  /// end with a whole vector.
  float* edge = nullptr;

  [[nodiscard]] Panels from(std::int64_t panel) const {
    return {{first.data + panel * step, first.dtype, first.row_stride, first.column_stride},
            step,
            edge};
  }
};

/// Memory to bring into L2 while multiplying, `step` bytes of it at each step along k.
struct Prefetch {
  struct Range {
    const std::byte* data;
    std::int64_t bytes;
  };
  const Range* range = nullptr;
  const Range* end = nullptr;
  std::int64_t step = 0;
  /// How much of `range` has been fetched.
  std::int64_t done = 0;
};

/// An epilogue that the multiply loop applies to its registers: additions, then perhaps a ReLU.
struct Finish {
  /// A bias and a residual.
  static constexpr int kMaxAddends = 2;

  std::array<Rows, kMaxAddends> addends;
  int count = 0;
  bool relu = false;
  Rows out;

  void skip(int rows) {
    for (Rows* each : {&out, addends.data(), &addends[1]}) each->data += rows * each->stride;
  }
};

/// sums = a @ b, or sums += a @ b, for one tile or several side by side.
struct TileProduct {
  int rows = 0;
  int columns = 0;
  std::int64_t depth = 0;
  /// Read for exactly `depth` columns.
  Rows a;
  Panels b;
  /// Aligned.
  Rows sums;
  bool accumulate = false;
  Prefetch prefetch;
  /// If not 0, each read of b also requests what lies this many bytes on, in place of `prefetch`.
  int lead = 0;
  /// If not null, the sums go through it and are not stored. Inner products take none.
  const Finish* finish = nullptr;
};

/// The rows of a tile's a, which lie anywhere but have one pattern: column k of row r is
/// `rows[r][offsets[k]]`.
struct GatheredRows {
  const float* const* rows = nullptr;
  const std::int64_t* offsets = nullptr;
};

/// sums = a @ b for each of many small entries.
struct StackedProduct {
  struct Factor {
    const float* data;
    std::int64_t entry_stride;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  int entries = 0;
  int rows = 0;
  int columns = 0;
  int depth = 0;
  /// With one column, k is contiguous in both. Otherwise b's rows are contiguous and can be read up
  /// to a multiple of `stacked_lanes`.
  Factor a;
  Factor b;
  /// Without gaps, and with room for a vector more.
  float* sums = nullptr;
  /// Spread evenly over the loop, whatever its `step`. Inner products read in order, and ignore it.
  Prefetch prefetch;
};

/// Some groups of up to kBandRows interleaved rows of a sparse matrix (sparse/layout.h). The
/// pointers lead to a group whose positions start a word, and groups count from there.
struct Band {
  std::byte* values = nullptr;
  const std::uint32_t* positions = nullptr;
  /// Null unless the pattern gathers.
  const std::uint8_t* columns = nullptr;
  DType dtype = DType::float32;
  int width = 0;
  /// The pattern's M.
  int group_columns = 0;
  /// Only `decode_band` takes one that is not 0.
  std::int64_t first_group = 0;
  std::int64_t groups = 0;
};

/// With a load for each multiply-add and one for the broadcast, and two loads a cycle, 10 vectors
/// allow 10/11 of the peak rate. More would leave room in L1 for too few columns.
inline constexpr int kIndexedVectors = 10;

/// Each row of sums gets, or gains, `count` rows of a dense matrix, each times a value.
struct IndexedProduct {
  int rows = 0;
  /// At most kIndexedVectors vectors.
  int columns = 0;
  std::int64_t count = 0;
  /// Row r's term i is at i * stride + r in both. An offset counts bytes from `dense`.
  const float* values = nullptr;
  const std::uint32_t* offsets = nullptr;
  std::int64_t stride = 0;
  /// Both are aligned, and have whole vectors.
  const float* dense = nullptr;
  Rows sums;
  bool accumulate = false;
};

inline constexpr int kShuffledBands = 4;

/// sums = dense @ bands.T, or sums += dense @ bands.T.
struct ShuffledProduct {
  int rows = 0;
  /// The first of up to kShuffledBands that have the same width and keep the same columns.
  Band band;
  int bands = 0;
  /// Values, and words of positions, from one band to the next.
  std::int64_t band_values = 0;
  std::int64_t band_words = 0;
  /// If not negative, the bands that follow are brought into L2, a share for each few rows. This
  /// many rows have had their turn.
  int prefetched_rows = -1;
  /// The four kept columns of each group, aligned.
  Rows dense;
  /// kBandRows columns for each band, and aligned.
  Rows sums;
  bool accumulate = false;
};

/// out = ((x - centre) * factor + shift) * weight + bias. No row is read or written past its end.
struct NormStrip {
  int rows = 0;
  std::int64_t columns = 0;
  Rows x;
  std::array<float, kTileRows> centres;
  std::array<float, kTileRows> factors;
  std::array<float, kTileRows> shifts;
  /// Either may be null.
  Rows weight;
  Rows bias;
  Rows out;
  /// If not null, what to fetch for writing while the squares are added up.
  Rows fetched_out;
  /// If not 0, each read of x for `out` also requests what lies this many floats on.
  std::int64_t lead = 0;
};

/// For each row of a strip, the softmax of the keys so far. A key's weight is exp(score - largest).
struct RunningSoftmax {
  std::array<float, kTileRows> largest;
  /// Of the weights. It is 0 for a row that has seen no key.
  std::array<float, kTileRows> total;
};

/// Replaces a block of a strip's products with their weights.
struct SoftmaxBlock {
  int rows = 0;
  int columns = 0;
  /// Aligned, with whole vectors.
  Rows products;
  float scale = 1;
  /// Null for none. Its columns are contiguous, and none beyond `columns` is read.
  Strided mask;
  /// Whether the mask hides a key where it is 0, rather than being added.
  bool boolean = false;
  /// Row r sees only the first `visible` + r columns, which may be none or all.
  int visible = 0;
  RunningSoftmax* running = nullptr;
  /// What earlier blocks' weighted values have added up to, which is rescaled to match. It is null
  /// for the first block, which does not read `running` either.
  Rows sums;
  int features = 0;
};

/// The narrowest vector that holds a row, or the widest there is.
constexpr int stacked_lanes(int columns, int lanes) {
  return std::min(lanes, columns <= 4 ? 4 : columns <= 8 ? 8 : kMaxLanes);
}

struct Kernels {
  using Multiply = void (*)(const TileProduct&);
  /// Applies an instruction to the `values` that its arguments name. The result may be one of them.
  using Operation = void (*)(const Instruction& instruction, const Rows* values, Rows result,
                             int rows, int columns);
  /// Combines each value with the partial result that the strides lead to. `column_stride` is 0
  /// or 1.
  using Reduce = void (*)(Rows from, int rows, int columns, double* to, std::int64_t row_stride,
                          std::int64_t column_stride);

  const char* name;
  /// Floats in a vector.
  int lanes;
  /// Columns whose sums fit in registers; a power of two.
  int panel_columns;
  /// The largest Prefetch::step that leaves no line out.
  int prefetch_bytes;
  /// Whether the loops that take a Finish touch only the tile's columns, or else whole vectors.
  bool masks_memory;

  /// For b whose rows are contiguous and can be read up to a whole vector.
  Multiply multiply_outer;
  /// The same for any number of rows.
  Multiply multiply_tall;
  /// For b whose columns are contiguous. It reads nothing beyond them.
  Multiply multiply_inner;
  /// As `multiply_outer`, for float32 panels without an edge.
  void (*multiply_gathered)(const TileProduct&, GatheredRows a);
  void (*multiply_stacked)(const StackedProduct&);
  void (*multiply_indexed)(const IndexedProduct&);
  void (*multiply_shuffled)(const ShuffledProduct&);
  /// The product has any number of rows, which are pixels. Its columns are the filters of all
  /// groups, and its b has a row for each of a group's channels under each tap.
  void (*multiply_depthwise)(const TileProduct&, const DepthwiseStrip& a);
  void (*multiply_row)(const RowProduct&);
  /// By stage, and then by size from the least.
  std::array<std::array<void (*)(const LineTransform&), kWinogradSizes>, 3> line_transforms;

  /// Writes the column of each of the band's values times `row_bytes`, in the order of the values,
  /// and up to kBandRows entries more.
  void (*decode_band)(const Band& band, int row_bytes, std::uint32_t* offsets);
  /// Copies the band's kept columns from rows that can be read a vector past its last group.
  void (*gather_columns)(const Band& band, Rows from, int rows, Rows to);

  /// Widens any block to float32, and fills each row's last vector with zeros.
  void (*load)(const Strided& from, std::int64_t rows, std::int64_t columns, Rows to);
  /// Rounds to nearest even, and writes nothing beyond the block.
  void (*store)(Rows from, std::int64_t rows, std::int64_t columns, const Strided& to);
  /// Fills whole vectors with first, first + step and so on, each rounded once. `step` is 0 or 1.
  void (*count)(std::int64_t first, std::int64_t step, int columns, float* to);

  /// Each channel's maximum over a window that has no padding and, with `accumulate`, over `to`. It
  /// touches no more than `channels`.
  void (*greatest)(const Window& window, std::int64_t channels, bool accumulate, float* to);
  /// Adds each row's sum of x - centre, or of its square, to `sums`.
  void (*add_deviations)(const NormStrip&, double* sums);
  void (*add_squared_deviations)(const NormStrip&, double* sums);
  void (*normalize)(const NormStrip&);
  /// For a block with a mask, a positive count of columns after which that hides every key.
  int (*mask_reach)(const SoftmaxBlock&);
  void (*softmax)(const SoftmaxBlock&);
  /// Multiplies each row by its factor. It reads whole vectors, and `to` may be `from`.
  void (*scale_rows)(Rows from, int rows, int columns, const float* factors, Rows to);

  /// Indexed by Op; null for the leaves.
  std::array<Operation, kOperations.size()> operations;
  /// Indexed by Reduction; null for none.
  std::array<Reduce, 4> reductions;

  void transform(WinogradStage stage, int results, const LineTransform& lines) const {
    line_transforms[static_cast<int>(stage)][results - kLeastWinograd](lines);
  }
};

/// The kernels of the best instruction set that this processor has.
const Kernels& kernels();

}  // namespace sateen::detail::cpu
