#include "sparse/file.h"

#include "core/support.h"
#include "sparse/pattern.h"

namespace sateen::detail {
namespace {

using safetensors::Contents;

DType type_of_values(const Contents& contents, const std::string& name) {
  const auto found = contents.arrays.find(name);
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    if (found != contents.arrays.end() && found->second.dtype == safetensors::type_name(dtype))
      return dtype;
  }
  throw ValueError(concat("it needs an array \"", name, "\" of F32, F16 or BF16"));
}

}  // namespace

void add_tensor(Contents& contents, const std::string& name, const PortableTensor& tensor) {
  const auto& [dtype, form, values, positions, columns] = tensor.matrix;
  contents.metadata[concat(name, kPatternSuffix)] = pattern_name(form.pattern);
  contents.metadata[name + ".shape"] = to_string(tensor.shape);
  contents.add(name + ".values", dtype, values_shape(form), values);
  contents.add(name + ".positions", DType::uint8, positions_shape(form), positions);
  if (form.pattern.gathers())
    contents.add(name + ".columns", DType::uint8, columns_shape(form), columns);
}

PortableTensor take_tensor(Contents& contents, const std::string& name, std::string_view pattern) {
  const auto shape_text = contents.metadata.find(name + ".shape");
  if (shape_text == contents.metadata.end()) throw ValueError(concat('"', name, "\" has no shape"));
  const Dims shape = safetensors::parse_shape(shape_text->second, name);
  if (shape.empty()) throw ValueError(concat('"', name, "\" has no axes"));

  Portable matrix;
  matrix.dtype = type_of_values(contents, name + ".values");
  matrix.form = {parse_pattern(concat('"', name, '"'), pattern), rows_of(shape), shape.back()};
  const SparseForm& form = matrix.form;
  matrix.values = contents.take<std::byte>(name + ".values", matrix.dtype, values_shape(form));
  matrix.positions =
      contents.take<std::uint8_t>(name + ".positions", DType::uint8, positions_shape(form));
  if (form.pattern.gathers()) {
    matrix.columns =
        contents.take<std::uint8_t>(name + ".columns", DType::uint8, columns_shape(form));
  }
  if (const std::string fault = find_fault(matrix); !fault.empty()) {
    throw ValueError(concat("in \"", name, "\", ", fault));
  }
  return {shape, std::move(matrix)};
}

}  // namespace sateen::detail
