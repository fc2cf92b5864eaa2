// V:N:M sparse matrices as back ends see them.
//
// A matrix is cut into blocks of V rows by M columns. A block keeps four columns, and each row
// keeps two of those four. One row of one block is a group. Edge blocks count as padded with zeros,
// so a kept column or position may lie past the matrix; its value is then zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "sateen/context.h"
#include "sateen/tensor.h"

namespace sateen::detail {

struct Pattern {
  /// 16, 32, 64, 128 or 256; 1 for plain "2:4".
  int v = 1;
  /// 4 to 256.
  int m = 4;

  /// With M = 4 every column is kept, and V does not matter.
  [[nodiscard]] bool gathers() const { return m > 4; }
  friend bool operator==(Pattern, Pattern) = default;
};

/// A GPU's time for a 2:4 product of a V:2:M weight, over that of a full one. Zeros draw less
/// power, and large products are bound by that.
inline constexpr double kTimeWithZeros = 0.88;

/// What a back end needs, beside the address and the type, to find its way in a sparse matrix.
struct SparseForm {
  Pattern pattern;
  /// The product of the leading axes, and the last axis. Either may be 0.
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  /// The storage is one block of this size that holds no address, so a copy of it works as well.
  std::size_t bytes = 0;
  /// False for a tensor that an epilogue may write.
  bool constant = true;

  [[nodiscard]] std::int64_t groups() const { return (columns + pattern.m - 1) / pattern.m; }
  [[nodiscard]] std::int64_t row_blocks() const { return (rows + pattern.v - 1) / pattern.v; }
};

/// The form in host memory that no hardware shapes. Every index in it is valid.
struct Portable {
  DType dtype = DType::float32;
  /// `bytes` means nothing here.
  SparseForm form;
  /// [rows][groups][2].
  std::vector<std::byte> values;
  /// [rows][(groups + 1) / 2]. Four bits a group, even groups in the low ones: the first position
  /// in the low two bits, and the second, which is larger, in the high two. A spare half is 4.
  std::vector<std::uint8_t> positions;
  /// [row_blocks][groups][4], ascending, each below M. Empty unless the pattern gathers.
  std::vector<std::uint8_t> columns;
};

/// A sparse matrix in its device's own layout. The storage is aligned to 64 bytes or more.
struct Sparse {
  Device device;
  DType dtype = DType::float32;
  SparseForm form;
  std::shared_ptr<void> storage;
};

/// Arguments have been checked. A view may have any rank of at least 1 and any strides; its leading
/// axes, in row-major order, are the rows.
class SparseBackend {
 public:
  virtual ~SparseBackend() = default;

  /// These two wait for the context's stream. Reading back gives exactly what was laid out.
  [[nodiscard]] virtual Sparse lay_out(const Portable& portable, Device device,
                                       const Context& context) const = 0;
  [[nodiscard]] virtual Portable read_back(const Sparse& sparse, const Context& context) const = 0;

  /// An element's score is its entry in `scores`, which has the same shape and any floating-point
  /// type, or else its magnitude. A block keeps the four columns whose scores have the largest
  /// sums, added in float32 from the top row down; a row keeps the two best of those. NaN counts as
  /// +infinity, padding as -infinity, and of equals the first wins. All devices thus agree.
  [[nodiscard]] virtual Sparse prune(const TensorView& dense, const TensorView* scores,
                                     Pattern pattern, const Context& context) const = 0;

  /// A "2:4" matrix that is not constant, for an epilogue to write. Until then its values are
  /// arbitrary, but reading it is safe.
  [[nodiscard]] virtual Sparse allocate(Device device, DType dtype, std::int64_t rows,
                                        std::int64_t columns, const Context& context) const = 0;

  /// Writes every element of `out`: the dense matrix if it has the matrix's type, or the mask of
  /// kept places if it is boolean.
  virtual void expand(const Sparse& sparse, const TensorView& out,
                      const Context& context) const = 0;
};

}  // namespace sateen::detail
