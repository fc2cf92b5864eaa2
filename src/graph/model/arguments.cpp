#include "graph/model/arguments.h"

#include <algorithm>
#include <cmath>

#include "graph/schedule/evaluate.h"

namespace sateen::detail::graph {
namespace {

/// Two for each axis, as in a padding.
constexpr std::int64_t kMostItems = 2 * kMaxRank;

std::int64_t integer_item(const Description::Item& item, std::string_view name) {
  if (const auto* integer = std::get_if<std::int64_t>(&item)) return *integer;
  const auto* number = std::get_if<double>(&item);
  if (number == nullptr || !(std::abs(*number) < 0x1p62) || *number != std::trunc(*number)) {
    reject('"', name, "\" must hold whole numbers");
  }
  return static_cast<std::int64_t>(*number);
}

double number_item(const Description::Item& item, std::string_view name) {
  if (const auto* integer = std::get_if<std::int64_t>(&item)) return static_cast<double>(*integer);
  if (const auto* number = std::get_if<double>(&item)) return *number;
  const auto& text = std::get<std::string>(item);
  if (text != "inf" && text != "-inf" && text != "nan") reject('"', name, "\" must hold numbers");
  return std::stod(text);
}

}  // namespace

Array known_array(Value value, std::string_view what) {
  if (!value->constant) {
    reject(what, " depends on the values of the inputs, and may depend only on their sizes");
  }
  return evaluate(value.builder->graph(), value.id);
}

Value Arguments::operator[](std::size_t input) const {
  const std::optional<Value> value = optional(input);
  if (!value) reject("input ", input, " is missing");
  return *value;
}

std::optional<Value> Arguments::optional(std::size_t input) const {
  if (input >= node_.inputs.size() || node_.inputs[input] == Description::kAbsent) return {};
  return earlier_[node_.inputs[input]];
}

Values Arguments::inputs_from(std::size_t first) const {
  Values values = {(*this)[first]};
  for (std::size_t i = first + 1; i < node_.inputs.size(); ++i) values.push_back((*this)[i]);
  return values;
}

std::vector<Description::Item> Arguments::items(std::string_view name) const {
  const auto found = node_.parameters.find(name);
  if (found == node_.parameters.end()) reject('"', name, "\" is missing");
  std::vector<Description::Item> items;
  for (const Description::Item& item : found->second) {
    const auto* reference = std::get_if<Description::Reference>(&item);
    const std::int64_t count = reference != nullptr ? earlier_[reference->node]->elements() : 1;
    if (std::ssize(items) + count > kMostItems) reject('"', name, "\" has too many entries");
    if (reference == nullptr) {
      items.push_back(item);
      continue;
    }
    const Array array = known_array(earlier_[reference->node], concat('"', name, '"'));
    for (std::int64_t i = 0; i < count; ++i) {
      if (is_floating(array.dtype)) {
        items.emplace_back(array.number(i));
      } else {
        items.emplace_back(array.integer(i));
      }
    }
  }
  return items;
}

Dims Arguments::integers(std::string_view name, const std::optional<Dims>& otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  Dims values;
  for (const Description::Item& item : items(name)) values.push_back(integer_item(item, name));
  return values;
}

Dims Arguments::extents(std::string_view name, int count, std::int64_t least,
                        std::optional<std::int64_t> otherwise) const {
  constexpr std::int64_t kMost = 1 << 30;
  const Dims values =
      integers(name, otherwise ? std::optional(filled(count, *otherwise)) : std::nullopt);
  const auto outside = [least](std::int64_t value) { return value < least || value > kMost; };
  if (values.size() != count || std::ranges::any_of(values, outside)) {
    reject('"', name, "\" is ", values, ", and must have ", count, " entries from ", least, " to ",
           kMost);
  }
  return values;
}

std::int64_t Arguments::integer(std::string_view name,
                                std::optional<std::int64_t> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const Dims values = integers(name);
  if (values.size() != 1) reject('"', name, "\" must be one number");
  return values[0];
}

std::vector<double> Arguments::numbers(std::string_view name) const {
  std::vector<double> values;
  for (const Description::Item& item : items(name)) values.push_back(number_item(item, name));
  return values;
}

double Arguments::number(std::string_view name, std::optional<double> otherwise) const {
  if (otherwise && !has(name)) return *otherwise;
  const std::vector<double> values = numbers(name);
  if (values.size() != 1) reject('"', name, "\" must be one number");
  return values[0];
}

std::string Arguments::text(std::string_view name) const {
  const std::vector<Description::Item> all = items(name);
  if (all.size() != 1 || !std::holds_alternative<std::string>(all[0])) {
    reject('"', name, "\" must be a string");
  }
  return std::get<std::string>(all[0]);
}

int Arguments::choice(std::string_view name,
                      std::initializer_list<std::string_view> choices) const {
  if (!has(name)) return 0;
  const auto* found = std::ranges::find(choices, text(name));
  if (found == choices.end()) reject('"', name, "\" cannot be \"", text(name), '"');
  return static_cast<int>(found - choices.begin());
}

std::optional<DType> Arguments::dtype() const {
  return has("dtype") ? std::optional(required_dtype()) : std::nullopt;
}

Dims Arguments::axes(Value x) const {
  Dims axes;
  for (const std::int64_t given : integers("axes", moving(x.rank(), 0, 0))) {
    if (std::ranges::count(axes, x.axis(given)) > 0) reject("axis ", given, " is named twice");
    axes.push_back(x.axis(given));
  }
  return axes;
}

}  // namespace sateen::detail::graph
