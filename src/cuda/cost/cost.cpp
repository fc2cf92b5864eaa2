#include "cuda/cost/cost.h"

#include <algorithm>

namespace sateen::detail::cuda {
namespace {

/// Patches overlap, so each result adds only what its stride uncovers.
double bytes_of_patches(const Product& p) {
  const Convolution& conv = *p.conv;
  const auto fresh = [](const ConvAxis& axis) { return std::min(axis.taps, axis.stride); };
  return static_cast<double>(p.m * p.batch.product() * conv.groups_in_columns) *
         size_of(p.a.dtype) *
         static_cast<double>(conv.channels * fresh(conv.height) * fresh(conv.width));
}

}  // namespace

double distinct_bytes(const Matrix& matrix, std::int64_t rows, std::int64_t columns,
                      const Dims& batch) {
  if (matrix.sparse) return static_cast<double>(matrix.sparse->bytes);
  double bytes = size_of(matrix.dtype);
  const auto count = [&bytes](std::int64_t size, std::int64_t stride) {
    if (stride != 0) bytes *= static_cast<double>(size);
  };
  count(rows, matrix.row_stride);
  count(columns, matrix.column_stride);
  for (int axis = 0; axis < batch.size(); ++axis) count(batch[axis], matrix.batch_strides[axis]);
  return bytes;
}

double bytes_moved(const Product& p) {
  double bytes = p.conv ? bytes_of_patches(p) : distinct_bytes(p.a, p.m, p.k, p.batch);
  if (p.quantized) bytes = static_cast<double>(p.quantized->bytes);
  bytes += distinct_bytes(p.b, parts_of_b(p) * p.n, p.k, p.batch);
  for (const Matrix& operand : p.operands) bytes += distinct_bytes(operand, p.m, p.n, p.batch);
  for (const Matrix& output : p.outputs) bytes += distinct_bytes(output, p.m, p.n, p.batch);
  return bytes;
}

double memory_microseconds(const Costs& c, const Product& p) {
  return bytes_moved(p) / c.bytes_per_microsecond;
}

double epilogue_instructions(const Product& p) {
  double instructions = -1;
  for (const Instruction& instruction : p.program.code) {
    instructions += info(instruction.op).instructions;
  }
  for (const Matrix& operand : p.operands) {
    if (operand.row_stride != 0 && operand.column_stride != 0) instructions += 3;
  }
  for (const Matrix& output : p.outputs) instructions += output.sparse ? 14 : 0;
  return std::max(instructions, 0.0);
}

double copy_microseconds(const Costs& c, std::size_t bytes) {
  if (bytes == 0) return 0;
  return c.copy_launch + c.copy_passes * static_cast<double>(bytes) / c.bytes_per_microsecond;
}

double relayout_microseconds(const Costs& c, const Product& p, const Schedule& schedule) {
  double bytes = 0;
  if (schedule.feeds[0].relayout) bytes += distinct_bytes(p.a, p.m, p.k, p.batch);
  if (schedule.feeds[1].relayout) bytes += distinct_bytes(p.b, p.parts * p.n, p.k, p.batch);
  return copy_microseconds(c, static_cast<std::size_t>(bytes));
}

}  // namespace sateen::detail::cuda
