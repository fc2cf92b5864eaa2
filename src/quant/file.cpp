#include "quant/file.h"

#include <nlohmann/json.hpp>

#include "quant/codes.h"

namespace sateen::detail {
namespace {

using Json = nlohmann::json;

/// Visits each array that the form has, with its name's suffix, its type and its shape.
void for_each_file_array(auto& codes, auto visit) {
  const QuantizedForm& form = codes.form;
  const Dims table = {form.rows, form.groups()};
  visit(".codes", DType::uint8, Dims{form.rows, form.row_bytes()}, codes.codes);
  visit(".scales", DType::float32, table, codes.scales);
  if (form.has_zero_points) visit(".zero_points", DType::float32, table, codes.zero_points);
  if (form.has_order) visit(".order", DType::int32, Dims{form.columns}, codes.order);
  if (form.two_of_four)
    visit(".positions", DType::uint8, Dims{form.rows, form.position_bytes()}, codes.positions);
}

DType floating_type_named(const std::string& name) {
  for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
    if (to_string(dtype) == name) return dtype;
  }
  throw ValueError(concat("the type is \"", name, '"'));
}

Codes read_settings(const std::string& name, const std::string& text) {
  const Json settings = Json::parse(text);
  const auto scale = settings.at("activation_scale").get<double>();
  if (!settings.at("group_size").is_number_integer() ||
      std::abs(scale) > element_type(DType::float32).largest) {
    throw ValueError("the settings are not valid");
  }
  Codes codes{safetensors::parse_shape(settings.at("shape").dump(), name),
              floating_type_named(settings.at("dtype")),
              {}};
  codes.form = form_for(codes.shape, {parse_format(settings.at("format").get<std::string>()),
                                      settings.at("group_size").get<std::int64_t>(),
                                      settings.at("activations").get<bool>(),
                                      scale != 0 ? std::optional<float>(scale) : std::nullopt});
  codes.form.two_of_four = settings.at("two_of_four");
  codes.form.has_zero_points = settings.at("zero_points");
  codes.form.has_order = settings.at("order");
  return codes;
}

}  // namespace

void add_tensor(safetensors::Contents& contents, const std::string& name, const Codes& codes) {
  const QuantizedForm& form = codes.form;
  const Json settings = {{"shape", std::vector(codes.shape.begin(), codes.shape.end())},
                         {"dtype", to_string(codes.dtype)},
                         {"format", form.type().name},
                         {"group_size", form.group_size},
                         {"activations", form.activations},
                         {"activation_scale", form.activation_scale},
                         {"two_of_four", form.two_of_four},
                         {"zero_points", form.has_zero_points},
                         {"order", form.has_order}};
  contents.metadata[concat(name, kQuantizedSuffix)] = settings.dump();
  for_each_file_array(codes,
                      [&](const char* suffix, DType dtype, const Dims& shape, const auto& values) {
                        contents.add(name + suffix, dtype, shape, values);
                      });
}

Codes take_codes(safetensors::Contents& contents, const std::string& name,
                 const std::string& settings) {
  try {
    Codes codes = read_settings(name, settings);
    for_each_file_array(codes, [&]<class T>(const char* suffix, DType dtype, const Dims& shape,
                                            std::vector<T>& values) {
      values = contents.take<T>(name + suffix, dtype, shape);
    });
    check_codes(codes);
    return codes;
  } catch (const Json::exception&) {
    throw ValueError(concat("in \"", name, "\", the settings are not valid"));
  } catch (const ValueError& cause) {
    throw ValueError(concat("in \"", name, "\", ", cause.what()));
  }
}

}  // namespace sateen::detail
