#include "cuda/ports.h"

#include "cuda/layout.h"
#include "cuda/tensor_map.h"

namespace sateen::detail::cuda {
namespace {

using kernels::Access;
using kernels::Port;
using kernels::Type;

static_assert(static_cast<int>(Type::bfloat16) == static_cast<int>(DType::bfloat16) &&
              static_cast<int>(Type::boolean) == static_cast<int>(DType::boolean));

bool whole_pieces(const Matrix& matrix, std::int64_t n) {
  return size_of(matrix.dtype) == 2 && n % 8 == 0 && has_aligned_rows(matrix, n, 16);
}

Access direct_access(const Matrix& matrix, std::int64_t n) {
  const int size = size_of(matrix.dtype);
  const bool pairs = size > 1 && n % 2 == 0 && has_aligned_rows(matrix, n, 2 * size);
  return pairs ? Access::pairs : Access::strided;
}

Access output_access(const Problem& problem, const Matrix& matrix, const PortBudget& budget) {
  if (budget.staged == 0 || size_of(matrix.dtype) != 2 || matrix.column_stride != 1) {
    return direct_access(matrix, problem.n);
  }
  if (!whole_pieces(matrix, problem.n)) return Access::staged_elements;
  return budget.tma && fits_tma(matrix, problem.n, problem.batch) ? Access::staged_tma
                                                                  : Access::staged_vectors;
}

Access operand_access(const Problem& problem, const Matrix& matrix, const PortBudget& budget) {
  if (matrix.column_stride == 0) return Access::per_row;
  if (matrix.row_stride == 0) return Access::per_column;
  if (budget.staged > 0 && whole_pieces(matrix, problem.n)) return Access::staged_vectors;
  return direct_access(matrix, problem.n);
}

}  // namespace

std::vector<Port> choose_ports(const Problem& problem, PortBudget budget) {
  std::vector<Port> ports;
  const auto add = [&](const Matrix& matrix, Access access) {
    const bool vector = access == Access::per_row || access == Access::per_column;
    ports.push_back({static_cast<Type>(matrix.dtype), access, vector && budget.early > 0});
    budget.early -= static_cast<int>(ports.back().early);
    budget.staged -= static_cast<int>(ports.back().staged());
  };
  for (const Matrix& output : problem.outputs) add(output, output_access(problem, output, budget));
  for (const Matrix& operand : problem.operands) {
    add(operand, operand_access(problem, operand, budget));
  }
  return ports;
}

int count_staged(const std::vector<Port>& ports) {
  return static_cast<int>(std::ranges::count_if(ports, &Port::staged));
}

}  // namespace sateen::detail::cuda
