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
  if (const auto& rounding = matrix.rounding)
    return concat(code_type(rounding->format).name, rounding->blocks ? "-blocks" : "-tokens");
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

std::string describe_batch(const ProblemBase& p) {
  return p.batch.empty() ? "" : concat(" batch<=", bucket(p.batch.product()));
}

std::string describe_parts(const ProblemBase& p) {
  return p.parts > 1 ? concat(" parts=", p.parts) : "";
}

std::string describe_axis(const ConvAxis& axis, std::int64_t results) {
  return concat(axis.input, ">", results, ",taps", axis.taps, ",stride", axis.stride, ",dilation",
                axis.dilation, ",before", axis.before, ",spread", axis.input_dilation);
}

std::string describe_convolution(const Product& p) {
  constexpr std::array kAlgorithms = {"", " gemm", " winograd"};
  const Convolution& conv = *p.conv;
  return concat(p.a.dtype, " conv images<=", bucket(p.batch[Convolution::kImages]),
                " groups=", p.batch[Convolution::kGroups], " channels=", conv.channels, " n=", p.n,
                " height=", describe_axis(conv.height, p.batch[Convolution::kHeight]),
                " width=", describe_axis(conv.width, p.m), " a=", order(p.a),
                " b=", p.packed ? "packed" : layout(p.b), p.tf32 ? " tf32" : "",
                kAlgorithms[static_cast<int>(conv.algorithm)]);
}

std::string describe_weight(const Product& p) {
  if (!p.quantized) return p.packed ? "packed" : layout(p.b);
  const QuantizedForm& q = *p.quantized;
  return concat(q.type().name, "-group", q.group_size, q.activations ? "-activations" : "",
                q.two_of_four ? "-2:4" : "", q.has_zero_points ? "-zeros" : "",
                q.has_order ? "-ordered" : "");
}

/// A new kind of problem adds a word here that others lack, so that stored keys keep their meaning.
std::string describe(const Product& p) {
  if (p.conv) return describe_convolution(p);
  std::string text =
      concat(p.a.dtype, " m<=", bucket(p.m), " n=", p.n, " k=", p.k, describe_batch(p));
  text += concat(" a=", layout(p.a), " b=", describe_weight(p));
  text += describe_parts(p);
  if (p.tf32) text += " tf32";
  if (p.norm) text += p.norm->centred ? " layer-norm" : " rms-norm";
  return text;
}

std::string describe(const Attention& p) {
  // Which tiles hold a whole row depends on the keys in steps of 16.
  const auto keys =
      p.keys <= 256 ? static_cast<std::uint64_t>(round_up(p.keys, 16)) : bucket(p.keys);
  return concat(p.q.dtype, " attention m<=", bucket(p.m), " keys<=", keys, " depth=", p.depth,
                " n=", p.n, describe_batch(p), " q=", layout(p.q), " k=", layout(p.k),
                " v=", layout(p.v),
                p.mask ? concat(" mask=", p.mask->dtype, ":", order(*p.mask)) : "",
                p.lengths ? " lengths" : "", p.causal ? " causal" : "", describe_parts(p));
}

std::string describe(const Normalization& p) {
  return concat(p.x.dtype, p.centred ? " layer-norm" : " rms-norm", " m<=", bucket(p.m), " n=", p.n,
                describe_batch(p), " x=", layout(p.x), describe_parts(p));
}

std::string describe(const Pooling& p) {
  const auto axis = [](const PoolAxis& of) {
    return concat(of.input, ",size", of.size, ",stride", of.stride, ",before", of.before);
  };
  return concat(p.x.dtype, " max-pool images<=", bucket(p.batch[Pooling::kImages]), " n=", p.n,
                " height=", axis(p.height), " width=", axis(p.width), " x=", layout(p.x));
}

std::string leaf_name(const ProblemBase& problem, const Instruction& leaf) {
  const int position = leaf.args[0];
  if (leaf.op == Op::product) return concat("y", position);
  if (leaf.op == Op::operand) return concat("x", position);
  if (leaf.op == Op::scalar) return "scalar";
  const Matrix& index = problem.indices[position];
  if (index.row_stride != 0) return "row";
  return index.column_stride != 0 ? "column" : "batch";
}

std::string describe_program(const ProblemBase& problem) {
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

std::string describe(const Mlp& p) {
  return concat(describe(p.first), " mlp ", describe_program(p.first),
                describe_arrays("x", p.first.operands), " then n=", p.n, " b=", layout(p.down));
}

}  // namespace

TuningKey tuning_key(const Problem& problem) {
  const ProblemBase& p = base_of(problem);
  return {
      device_name(p.device), std::visit([](const auto& kind) { return describe(kind); }, problem),
      describe_program(p) + describe_arrays("x", p.operands) + describe_arrays("out", p.outputs)};
}

}  // namespace sateen::detail
