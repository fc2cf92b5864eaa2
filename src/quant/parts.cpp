#include "quant/parts.h"

#include "core/floats.h"
#include "quant/codes.h"

namespace sateen::detail {
namespace {

void expect(std::string_view name, const TensorView& view, DType dtype, const Dims& shape) {
  if (view.dtype != dtype)
    throw TypeError(concat(name, " is ", view.dtype, ", and must be ", dtype));
  if (view.shape != shape)
    throw ValueError(concat(name, " has shape ", view.shape, ", and must have ", shape));
}

/// The strides from one block of rows to the next, and from one group to the next.
std::array<std::int64_t, 2> table_strides(std::string_view name, const TensorView& view,
                                          const Dims& table, const QuantizedForm& form) {
  if (!element_type(view.dtype).is_floating())
    throw TypeError(concat(name, " is ", view.dtype, "; convert it to float32"));
  std::array<std::int64_t, 2> strides = {};
  bool fits = view.rank() <= 2 && (view.rank() != 1 || view.shape[0] == 1 || table[1] == 1);
  for (int axis = 0; fits && axis < view.rank(); ++axis) {
    fits = view.shape[axis] == 1 || view.shape[axis] == table[axis];
    if (view.shape[axis] > 1) strides[axis] = view.strides[axis];
  }
  if (!fits) {
    throw ValueError(concat(name, " has shape ", view.shape, "; a weight of shape ",
                            Dims{form.rows, form.columns}, " in groups of ", form.group_size,
                            " needs ", table, ", or a shape that broadcasts to that"));
  }
  return strides;
}

void fill_table(std::string_view name, const TensorView& view, std::int64_t block_rows,
                const QuantizedForm& form, std::vector<float>& table) {
  const std::int64_t groups = form.groups();
  const auto [down, across] =
      table_strides(name, view, {ceil_div(form.rows, block_rows), groups}, form);
  for (std::int64_t i = 0; i < std::ssize(table); ++i)
    table[i] =
        float_at(view.data, view.dtype, i / groups / block_rows * down + i % groups * across);
}

void copy_codes(const TensorView& view, Codes& to) {
  const QuantizedForm& form = to.form;
  const std::int64_t bytes = form.row_bytes();
  const std::int64_t stride = view.strides[1];
  for (std::int64_t row = 0; row < form.rows && bytes > 0; ++row) {
    const std::uint8_t* from = static_cast<const std::uint8_t*>(view.data) + row * view.strides[0];
    std::uint8_t* const own = &to.codes[row * bytes];
    for (std::int64_t i = 0; i < bytes; ++i) own[i] = from[i * stride];
    if (form.type().bits == 4 && form.columns % 2 == 1)
      set_code(own, 4, form.columns, form.type().zero);
  }
}

}  // namespace

Codes gather_parts(const QuantizedParts& parts, const Quantization& quantization) {
  if (!element_type(parts.dtype).is_floating())
    throw TypeError(concat("dtype is ", parts.dtype, "; it must be float32, float16 or bfloat16"));
  QuantizedForm form = form_for(parts.shape, quantization);
  form.has_zero_points = parts.zero_points.has_value();
  form.has_order = parts.order.has_value();
  if (parts.block_rows < 1)
    throw ValueError(concat("block_rows is ", parts.block_rows, "; it must be at least 1"));
  const std::int64_t block_rows = std::min(parts.block_rows, std::max<std::int64_t>(form.rows, 1));
  expect("codes", parts.codes, DType::uint8, {form.rows, form.row_bytes()});
  if (parts.order) expect("order", *parts.order, DType::int32, {form.columns});

  Codes codes = blank_codes(parts.shape, parts.dtype, form);
  copy_codes(parts.codes, codes);
  fill_table("scales", parts.scales, block_rows, form, codes.scales);
  if (parts.zero_points)
    fill_table("zero_points", *parts.zero_points, block_rows, form, codes.zero_points);
  for (std::int64_t i = 0; i < std::ssize(codes.order); ++i)
    codes.order[i] =
        static_cast<const std::int32_t*>(parts.order->data)[i * parts.order->strides[0]];
  check_codes(codes);
  return parts.two_of_four ? without_zeros(codes) : std::move(codes);
}

}  // namespace sateen::detail
