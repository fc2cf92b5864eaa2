#include "plan/tuning_key.h"

#include <algorithm>
#include <bit>

#include "core/support.h"
#include "plan/devices.h"
#include "sparse/pattern.h"

namespace sateen::detail {
namespace {

std::uint64_t bucket(std::int64_t count) {
  return std::bit_ceil(static_cast<std::uint64_t>(count));
}

const char* order(const Matrix& matrix) {
  if (matrix.row_stride == 0 && matrix.column_stride == 0) return "single";
  if (matrix.row_stride == 0) return matrix.column_stride == 1 ? "row" : "strided-row";
  if (matrix.column_stride == 0) return matrix.row_stride == 1 ? "column" : "strided-column";
  if (matrix.column_stride == 1) return "rows";
  return matrix.row_stride == 1 ? "columns" : "strided";
}

/// The order of the elements, and the bytes (at most 16) to which each contiguous run is aligned.
std::string layout(const Matrix& matrix) {
  if (matrix.sparse) {
    return concat("sparse-", pattern_name(matrix.sparse->pattern),
                  matrix.row_stride > 1 ? "-strided" : "");
  }
  std::uint64_t offsets = reinterpret_cast<std::uintptr_t>(matrix.data) | 16U;
  bool reversed = false;
  const auto step = [&](std::int64_t stride) {
    if (stride != 1) offsets |= static_cast<std::uint64_t>(stride * size_of(matrix.dtype));
    reversed = reversed || stride < 0;
  };
  step(matrix.row_stride);
  step(matrix.column_stride);
  std::ranges::for_each(matrix.batch_strides, step);
  const bool shared = std::ranges::count(matrix.batch_strides, 0) > 0;
  return concat(order(matrix), reversed ? "-reversed" : "", shared ? "-shared" : "", "/",
                1 << std::countr_zero(offsets));
}

std::string describe_axis(const ConvAxis& axis, std::int64_t results) {
  return concat(axis.input, ">", results, ",taps", axis.taps, ",stride", axis.stride, ",dilation",
                axis.dilation, ",before", axis.before, ",spread", axis.input_dilation);
}

std::string describe_convolution(const Problem& p) {
  constexpr std::array kAlgorithms = {"", " gemm", " winograd"};
  const Convolution& conv = *p.conv;
  return concat(p.a.dtype, " conv images<=", bucket(p.batch[Convolution::kImages]),
                " groups=", p.batch[Convolution::kGroups], " channels=", conv.channels, " n=", p.n,
                " height=", describe_axis(conv.height, p.batch[Convolution::kHeight]),
                " width=", describe_axis(conv.width, p.m), " a=", order(p.a),
                " b=", p.packed ? "packed" : layout(p.b), p.tf32 ? " tf32" : "",
                kAlgorithms[static_cast<int>(conv.algorithm)]);
}

/// A new kind of problem adds a word here that others lack, so that stored keys keep their meaning.
std::string describe_product(const Problem& p) {
  if (p.conv) return describe_convolution(p);
  std::string text = concat(p.a.dtype, " m<=", bucket(p.m), " n=", p.n, " k=", p.k);
  if (!p.batch.empty()) text += concat(" batch<=", bucket(p.batch.product()));
  text += concat(" a=", layout(p.a), " b=", p.packed ? "packed" : layout(p.b));
  if (p.parts > 1) text += concat(" parts=", p.parts);
  if (p.tf32) text += " tf32";
  return text;
}

std::string leaf_name(const Problem& problem, const Instruction& leaf) {
  const int position = leaf.args[0];
  if (leaf.op == Op::product) return concat("y", position);
  if (leaf.op == Op::operand) return concat("x", position);
  if (leaf.op == Op::scalar) return "scalar";
  const Matrix& index = problem.indices[position];
  if (index.row_stride != 0) return "row";
  return index.column_stride != 0 ? "column" : "batch";
}

std::string describe_program(const Problem& problem) {
  std::string text;
  std::vector<std::string> names;
  int values = 0;
  for (const Instruction& instruction : problem.program.code) {
    const OpInfo& op = info(instruction.op);
    names.push_back(op.arity == 0 ? leaf_name(problem, instruction) : concat("v", values++));
    if (op.arity == 0) continue;
    text += concat(names.back(), "=", op.name);
    for (int i = 0; i < op.arity; ++i) text += (i == 0 ? '(' : ',') + names[instruction.args[i]];
    text += ") ";
  }
  constexpr std::array kReductions = {"", "sum:", "max:", "min:"};
  int outputs = 0;
  for (const auto& [instruction, reduction] : problem.program.results) {
    text += concat("out", outputs++, "=", kReductions[static_cast<int>(reduction)],
                   names[instruction], " ");
  }
  text.back() = ';';
  return text;
}

std::string describe_arrays(const char* prefix, const std::vector<Matrix>& arrays) {
  std::string text;
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    text += concat(" ", prefix, i, "=", arrays[i].dtype, ":", layout(arrays[i]));
  }
  return text;
}

}  // namespace

TuningKey tuning_key(const Problem& problem) {
  return {device_name(problem.device), describe_product(problem),
          describe_program(problem) + describe_arrays("x", problem.operands) +
              describe_arrays("out", problem.outputs)};
}

}  // namespace sateen::detail
