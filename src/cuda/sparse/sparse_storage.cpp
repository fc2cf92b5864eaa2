#include "cuda/sparse/sparse_storage.h"

#include <cstring>

#include "core/support.h"

namespace sateen::detail::cuda {
namespace {

using kernels::SparseLayout;

/// Positions 0 and 1, in both halves of a byte.
constexpr std::uint8_t kPaddingPositions = 0x44;

/// Calls copy(part of the portable form, offset in the storage, bytes) for all that the form holds.
/// Both keep the positions of two neighbouring groups in one byte.
template <class Form, class Copy>
void for_each_part(Form& portable, Copy copy) {
  const SparseForm& form = portable.form;
  const SparseLayout layout = sparse_layout(form, portable.dtype);
  const std::int64_t groups = form.groups();
  for (std::int64_t row = 0; row < form.rows; ++row) {
    for (std::int64_t group = 0; group < groups; group += 4) {
      const std::int64_t count = std::min<std::int64_t>(groups - group, 4);
      copy(&portable.values[(row * groups + group) * 2 * layout.size], layout.values(row, group),
           count * 2 * layout.size);
      copy(&portable.positions[row * ceil_div(groups, 2) + group / 2], layout.positions(row, group),
           ceil_div(count, 2));
    }
  }
  if (!form.pattern.gathers() || groups == 0) return;
  for (std::int64_t block = 0; block < form.row_blocks(); ++block) {
    copy(&portable.columns[block * groups * 4], layout.columns(block, 0), groups * 4);
  }
}

}  // namespace

std::int64_t padded_rows(const SparseForm& form) {
  return round_up(form.rows, SparseLayout::kCellRows);
}

SparseLayout sparse_layout(const SparseForm& form, DType dtype) {
  SparseLayout layout{size_of(dtype), ceil_div(form.groups(), SparseLayout::kStepGroups),
                      form.pattern.gathers() ? form.pattern.v : SparseLayout::kCellRows,
                      form.pattern.m, 0};
  layout.cell_bytes_in_all = layout.cell(padded_rows(form), 0);
  return layout;
}

std::size_t storage_bytes(const SparseForm& form, DType dtype) {
  const SparseLayout layout = sparse_layout(form, dtype);
  return layout.columns(form.pattern.gathers() ? ceil_div(padded_rows(form), form.pattern.v) : 0,
                        0);
}

std::vector<std::byte> to_storage(const Portable& portable) {
  std::vector<std::byte> storage(storage_bytes(portable.form, portable.dtype));
  const int size = size_of(portable.dtype);
  const std::size_t cells = sparse_layout(portable.form, portable.dtype).cell_bytes_in_all;
  for (std::size_t cell = 0; cell < cells; cell += SparseLayout::cell_bytes(size)) {
    std::memset(&storage[cell + SparseLayout::value_bytes(size)], kPaddingPositions,
                SparseLayout::kPositionBytes);
  }
  for_each_part(portable, [&](const void* part, std::int64_t at, std::size_t bytes) {
    std::memcpy(&storage[at], part, bytes);
  });
  return storage;
}

Portable from_storage(const std::vector<std::byte>& storage, const SparseForm& form, DType dtype) {
  Portable portable{dtype, form, {}, {}, {}};
  portable.values.resize(form.rows * form.groups() * 2 * size_of(dtype));
  portable.positions.resize(form.rows * ceil_div(form.groups(), 2));
  portable.columns.resize(form.pattern.gathers() ? form.row_blocks() * form.groups() * 4 : 0);
  for_each_part(portable, [&](void* part, std::int64_t at, std::size_t bytes) {
    std::memcpy(part, &storage[at], bytes);
  });
  return portable;
}

}  // namespace sateen::detail::cuda
