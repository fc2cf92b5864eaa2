// How a V:N:M matrix lies in GPU memory. The host and every kernel share this one layout.
//
// A step is 16 groups of a row: 64 gathered columns, 32 values. A cell is 64 rows of one step, in
// the form that the sparse tensor cores read, so that one bulk copy fills a stage: the values in
// matrices of 8 by 8, then the positions in the order of the lanes that hold them. All cells come
// first, then four bytes of kept columns for each group of each block of rows. Padding has zero
// values and valid indices.
#pragma once

namespace sateen::kernels {

struct SparseLayout {
  static constexpr int kCellRows = 64;
  static constexpr int kStepGroups = 16;
  static constexpr int kPositionBytes = kCellRows * kStepGroups / 2;

  /// Of a value, in bytes.
  long long size;
  long long steps;
  /// V and M. Without a gather, V is kCellRows.
  long long block_rows;
  long long block_columns;
  /// Where the kept columns start.
  long long cell_bytes_in_all;

  [[nodiscard]] static constexpr int value_bytes(int size) {
    return kCellRows * 2 * kStepGroups * size;
  }
  [[nodiscard]] static constexpr int cell_bytes(int size) {
    return value_bytes(size) + kPositionBytes;
  }

  [[nodiscard]] constexpr long long cell(long long row, long long step) const {
    return (row / kCellRows * steps + step) * cell_bytes(static_cast<int>(size));
  }
  /// The group's two values.
  [[nodiscard]] constexpr long long values(long long row, long long group) const {
    const long long matrix = row % kCellRows / 8 * 4 + group % kStepGroups / 4;
    return cell(row, group / kStepGroups) + (matrix * 64 + row % 8 * 8 + group % 4 * 2) * size;
  }
  /// The 16 bits that hold the positions of this group and its three neighbours, first group
  /// lowest.
  [[nodiscard]] constexpr long long positions(long long row, long long group) const {
    const long long lane = row % kCellRows / 16 * 32 + row % 8 * 4 + group % kStepGroups / 4;
    return cell(row, group / kStepGroups) + value_bytes(static_cast<int>(size)) + lane * 4 +
           row / 8 % 2 * 2;
  }
  [[nodiscard]] constexpr long long columns(long long row_block, long long group) const {
    return cell_bytes_in_all + (row_block * steps * kStepGroups + group) * 4;
  }
};

}  // namespace sateen::kernels
