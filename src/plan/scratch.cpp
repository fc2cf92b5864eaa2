#include "plan/scratch.h"

#include <algorithm>
#include <cstdlib>
#include <exception>

#include "core/extent.h"
#include "core/support.h"

namespace sateen::detail {
namespace {

// Speed depends on where cache lines begin.
constexpr std::int64_t kLineBytes = 128;

struct Axis {
  std::int64_t size;
  std::int64_t* stride;
};

/// The axes along which the matrix moves, innermost first.
std::vector<Axis> axes_of(Matrix& matrix, std::int64_t rows, std::int64_t columns,
                          const Dims& batch) {
  std::vector<Axis> axes = {{rows, &matrix.row_stride}, {columns, &matrix.column_stride}};
  for (int i = 0; i < batch.size(); ++i) axes.push_back({batch[i], &matrix.batch_strides[i]});
  std::erase_if(axes, [](const Axis& axis) { return axis.size <= 1 || *axis.stride == 0; });
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(*axis.stride); });
  return axes;
}

/// Shrinks each stride that leaves more gap than data. Signs, order and alignment stay.
void close_gaps(Matrix& matrix, const ProblemBase& problem) {
  const std::int64_t unit = kPlanAlignment / size_of(matrix.dtype);
  std::int64_t inner = 1;
  bool shrunk = false;
  for (const auto& [size, stride] : axes_of(matrix, problem.m, problem.n, problem.batch)) {
    std::int64_t step = std::abs(*stride);
    // Elements that are not neighbours are written one by one, however far apart they are.
    const std::int64_t tight = inner == 1 ? 2 : inner + ((step - inner) % unit + unit) % unit;
    if (step > 2 * tight || (shrunk && step < inner)) {
      step = tight;
      shrunk = true;
    }
    *stride = *stride < 0 ? -step : step;
    inner += (size - 1) * step;
  }
}

/// New memory for the extent, and the address in it that stands for `matrix.data`.
std::byte* allocate_like(const Matrix& matrix, Extent extent, Meter& meter) {
  const int size = size_of(matrix.dtype);
  const std::uintptr_t lowest = reinterpret_cast<std::uintptr_t>(matrix.data) + extent.first * size;
  std::byte* block = meter.allocate(extent.count * size + kLineBytes);
  return block + lowest % kLineBytes - extent.first * size;
}

}  // namespace

Problem with_scratch_outputs(Problem problem, Meter& meter) {
  ProblemBase& p = base_of(problem);
  for (Matrix& output : p.outputs) {
    if (!output.sparse) close_gaps(output, p);
    const Extent extent = extent_of(output, p.m, p.n, p.batch);
    output.data = allocate_like(output, extent, meter);
  }
  return problem;
}

std::vector<Problem> rotating_calls(const Problem& problem, int count, Meter& meter) {
  std::vector<Problem> calls(count, problem);
  const auto cache = static_cast<std::int64_t>(meter.cache_bytes());
  // A filter's layouts belong to one address, so it is timed warm.
  const auto* product = std::get_if<Product>(&problem);
  if (cache == 0 || product == nullptr || product->k == 0 || product->conv) return calls;

  const Matrix& b = product->b;
  const Extent extent =
      product->quantized
          ? Extent{0, static_cast<std::int64_t>(product->quantized->bytes / size_of(b.dtype))}
          : extent_of(b, product->parts * product->n, product->k, product->batch);
  const std::int64_t offset = extent.first * size_of(b.dtype);
  const std::int64_t bytes = extent.count * size_of(b.dtype);
  // Twice the cache, since it does not always evict the oldest line.
  const std::int64_t wanted = std::min<std::int64_t>(count, ceil_div(2 * cache, bytes));
  std::vector<std::byte*> copies = {b.data};
  while (std::ssize(copies) < wanted) {
    try {
      copies.push_back(allocate_like(b, extent, meter));
    } catch (const std::exception&) {
      break;  // Fewer copies only make the times a little kinder.
    }
    meter.copy(copies.back() + offset, b.data + offset, bytes);
  }
  for (int call = 0; call < count; ++call) {
    std::get<Product>(calls[call]).b.data = copies[call % copies.size()];
  }
  return calls;
}

}  // namespace sateen::detail
