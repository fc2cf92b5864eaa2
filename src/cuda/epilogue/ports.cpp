#include "cuda/epilogue/ports.h"

#include "cuda/runtime/layout.h"
#include "cuda/runtime/tensor_map.h"

namespace sateen::detail::cuda {
namespace {

using kernels::Access;
using kernels::Combine;
using kernels::Port;
using kernels::Type;

/// The kernels cannot include the table of element types, so their copy is checked against it.
constexpr bool matches_table(Type type, DType dtype) {
  return static_cast<int>(type) == static_cast<int>(dtype) &&
         kernels::size_of(type) == size_of(dtype);
}
static_assert(matches_table(Type::float32, DType::float32) &&
              matches_table(Type::float16, DType::float16) &&
              matches_table(Type::bfloat16, DType::bfloat16) &&
              matches_table(Type::boolean, DType::boolean));
static_assert(static_cast<int>(Combine::min) == static_cast<int>(Reduction::min));

bool whole_pieces(const Matrix& matrix, std::int64_t n) {
  return size_of(matrix.dtype) == 2 && has_whole_pieces(matrix, n);
}

Access direct_access(const Matrix& matrix, std::int64_t n) {
  const int size = size_of(matrix.dtype);
  const bool pairs = size > 1 && n % 2 == 0 && has_aligned_rows(matrix, n, 2 * size);
  return pairs ? Access::pairs : Access::strided;
}

Access output_access(const ProblemBase& problem, const Matrix& matrix, std::int64_t n,
                     const PortBudget& budget) {
  if (matrix.sparse) return Access::sparse;
  if (budget.staged == 0 || size_of(matrix.dtype) != 2 || matrix.column_stride != 1) {
    return direct_access(matrix, n);
  }
  if (!whole_pieces(matrix, n)) return Access::staged_elements;
  return budget.tma && fits_tma(matrix, n, problem.batch) ? Access::staged_tma
                                                          : Access::staged_vectors;
}

Access reduction_access(const Matrix& matrix) {
  if (matrix.row_stride != 0)
    return matrix.column_stride != 0 ? Access::strided : Access::reduce_columns;
  return matrix.column_stride != 0 ? Access::reduce_rows : Access::reduce_both;
}

Access operand_access(const Matrix& matrix, std::int64_t n, const PortBudget& budget) {
  if (matrix.column_stride == 0) return Access::per_row;
  if (matrix.row_stride == 0) return Access::per_column;
  if (budget.staged > 0 && whole_pieces(matrix, n)) return Access::staged_vectors;
  return direct_access(matrix, n);
}

}  // namespace

std::vector<Port> choose_ports(const ProblemBase& problem, PortBudget budget) {
  std::vector<Port> ports;
  const auto add = [&](DType dtype, Access access, Reduction reduction = Reduction::none) {
    if (budget.elementwise && access != Access::index && access != Access::vectors &&
        access < Access::staged_int8)
      access = Access::strided;
    const bool vector = access == Access::per_row || access == Access::per_column;
    ports.push_back({static_cast<Type>(dtype), access, vector && budget.early > 0,
                     static_cast<Combine>(reduction), false});
    budget.early -= static_cast<int>(ports.back().early);
    budget.staged -= static_cast<int>(ports.back().staged());
  };
  const auto add_matrix = [&](const Matrix& matrix, auto choose) {
    const int run_bytes = std::min(budget.run * size_of(matrix.dtype), 16);
    if (budget.run > 1 && matrix.dtype != DType::boolean &&
        has_aligned_rows(matrix, problem.n, run_bytes))
      return add(matrix.dtype, Access::vectors);
    Access turned = Access::strided;
    if (budget.transposes && matrix.row_stride == 1 && matrix.column_stride > 1)
      turned = choose(transposed(matrix), problem.m);
    if (!budget.group_stores && turned == Access::staged_elements) turned = Access::strided;
    if (!budget.group_stores && turned == Access::staged_tma) turned = Access::staged_vectors;
    const bool turns = turned >= Access::staged_vectors;
    add(matrix.dtype, turns ? turned : choose(matrix, problem.n));
    ports.back().transposed = turns;
  };
  for (std::size_t i = 0; i < problem.outputs.size(); ++i) {
    const Matrix& output = problem.outputs[i];
    const Reduction reduction = problem.program.results[i].reduction;
    if (output.rounding) {
      add(output.dtype, output.rounding->format == QuantizedFormat::int8 ? Access::staged_int8
                                                                         : Access::staged_fp8);
      ports.back().transposed = budget.transposes && output.row_stride == 1;
    } else if (reduction == Reduction::none) {
      add_matrix(output, [&](const Matrix& matrix, std::int64_t n) {
        return output_access(problem, matrix, n, budget);
      });
    } else {
      add(DType::float32, reduction_access(output), reduction);
    }
  }
  for (const Matrix& operand : problem.operands) {
    add_matrix(operand, [&](const Matrix& matrix, std::int64_t n) {
      return operand_access(matrix, n, budget);
    });
  }
  for (const Matrix& index : problem.indices) add(index.dtype, Access::index);
  return ports;
}

int count_staged(const std::vector<Port>& ports) {
  return static_cast<int>(std::ranges::count_if(ports, &Port::staged));
}

}  // namespace sateen::detail::cuda
