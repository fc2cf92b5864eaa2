// Makes sparse matrices in the CPU's layout, and reads them back.
#include <algorithm>
#include <cstring>
#include <new>

#include "cpu/backend.h"
#include "cpu/runtime/memory.h"
#include "cpu/sparse/layout.h"
#include "cpu/sparse/prune.h"
#include "cpu/sparse/view_rows.h"

namespace sateen::detail::cpu {
namespace {

/// A matrix of zeros, whose columns are yet to be chosen if its pattern gathers.
Sparse zeros(Device device, DType dtype, SparseForm form) {
  // A broadcast array can have more elements than any memory. A group takes at most 16 bytes.
  if (form.rows > 0 && form.groups() > PTRDIFF_MAX / 32 / form.rows) throw std::bad_alloc();
  form.bytes = SparseLayout(nullptr, dtype, form).bytes();
  Sparse sparse{device, dtype, form, allocate(form.bytes)};
  std::memset(sparse.storage.get(), 0, form.bytes);
  SparseLayout(sparse).reset_positions();
  return sparse;
}

/// Calls the functions with each value and each byte of positions, and its place in a Portable.
template <class OnValue, class OnPositions>
void visit(const Sparse& sparse, OnValue on_value, OnPositions on_positions) {
  const SparseLayout layout(sparse);
  const std::int64_t values = 2 * sparse.form.groups();
  const std::int64_t pairs = ceil_div(sparse.form.groups(), 2);
  for_row_runs(sparse.form, kBandRows, [&](Range rows) {
    for (std::int64_t index = rows.begin; index < rows.end; ++index) {
      const SparseRow row = layout.row(index);
      for (std::int64_t i = 0; i < values; ++i) {
        on_value(row.value(i), (index * values + i) * row.size);
      }
      for (std::int64_t i = 0; i < pairs; ++i) on_positions(row.byte(i), index * pairs + i);
    }
  });
}

void expand_row(const SparseRow& row, const SparseForm& form, const Strided& to) {
  const int size = size_of(to.dtype);
  if (to.column_stride == 1) {
    std::memset(to.data, 0, form.columns * size);
  } else {
    for (std::int64_t i = 0; i < form.columns; ++i) std::memset(to.at(0, i).data, 0, size);
  }
  for (std::int64_t group = 0, groups = form.groups(); group < groups; ++group) {
    const Pair kept = row.kept_columns(group);
    for (const int i : {0, 1}) {
      const std::int64_t column = group * form.pattern.m + kept[i];
      if (column >= form.columns) break;
      if (to.dtype == DType::boolean) {
        *to.at(0, column).data = std::byte{1};
      } else {
        copy_value(to.at(0, column).data, row.value(2 * group + i), size);
      }
    }
  }
}

class CpuSparseBackend final : public SparseBackend {
 public:
  [[nodiscard]] Sparse lay_out(const Portable& portable, Device device,
                               const Context& /*context*/) const override {
    Sparse sparse = zeros(device, portable.dtype, portable.form);
    const int size = size_of(sparse.dtype);
    visit(
        sparse, [&](std::byte* to, std::int64_t i) { copy_value(to, &portable.values[i], size); },
        [&](std::uint8_t& to, std::int64_t i) { to = portable.positions[i]; });
    std::copy(portable.columns.begin(), portable.columns.end(), SparseLayout(sparse).columns());
    return sparse;
  }

  [[nodiscard]] Portable read_back(const Sparse& sparse,
                                   const Context& /*context*/) const override {
    const SparseForm& form = sparse.form;
    const SparseLayout layout(sparse);
    const int size = size_of(sparse.dtype);
    Portable portable{sparse.dtype,
                      form,
                      std::vector<std::byte>(form.rows * form.groups() * 2 * size),
                      std::vector<std::uint8_t>(form.rows * ceil_div(form.groups(), 2)),
                      {layout.columns(), layout.columns() + layout.column_bytes()}};
    visit(
        sparse,
        [&](const std::byte* from, std::int64_t i) { copy_value(&portable.values[i], from, size); },
        [&](std::uint8_t from, std::int64_t i) { portable.positions[i] = from; });
    return portable;
  }

  [[nodiscard]] Sparse prune(const TensorView& dense, const TensorView* scores, Pattern pattern,
                             const Context& /*context*/) const override {
    const std::int64_t rows = Dims(dense.shape.begin(), dense.shape.end() - 1).product();
    Sparse sparse = zeros(dense.device, dense.dtype, {pattern, rows, dense.shape.back()});
    prune_into(kernels(), dense, scores, sparse);
    return sparse;
  }

  [[nodiscard]] Sparse allocate(Device device, DType dtype, std::int64_t rows, std::int64_t columns,
                                const Context& /*context*/) const override {
    return zeros(device, dtype,
                 {.pattern = {}, .rows = rows, .columns = columns, .constant = false});
  }

  void expand(const Sparse& sparse, const TensorView& out,
              const Context& /*context*/) const override {
    const SparseLayout layout(sparse);
    for_row_runs(sparse.form, kBandRows, [&](Range rows) {
      for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        expand_row(layout.row(row), sparse.form, view_row(out, row));
      }
    });
  }
};

}  // namespace

const SparseBackend& sparse_backend() {
  static const CpuSparseBackend instance;
  return instance;
}

}  // namespace sateen::detail::cpu
