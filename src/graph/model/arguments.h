// One node of a description, with the values that its inputs and parameters have for these shapes.
#pragma once

#include "graph/builder.h"
#include "graph/model/description.h"

namespace sateen::detail::graph {

/// Whatever is missing or of the wrong kind throws ValueError.
class Arguments {
 public:
  Arguments(Builder& builder, const Description::Node& node, const Values& earlier)
      : builder_(builder), node_(node), earlier_(earlier) {}

  [[nodiscard]] Builder& builder() const { return builder_; }

  Value operator[](std::size_t input) const;
  [[nodiscard]] std::optional<Value> optional(std::size_t input) const;
  [[nodiscard]] Values inputs_from(std::size_t first) const;

  [[nodiscard]] bool has(std::string_view name) const { return node_.parameters.contains(name); }
  [[nodiscard]] Dims integers(std::string_view name,
                              const std::optional<Dims>& otherwise = {}) const;
  /// Exactly `count`, each between `least` and 2^30; by default all are `otherwise`.
  [[nodiscard]] Dims extents(std::string_view name, int count, std::int64_t least,
                             std::optional<std::int64_t> otherwise = {}) const;
  [[nodiscard]] std::int64_t integer(std::string_view name,
                                     std::optional<std::int64_t> otherwise = {}) const;
  [[nodiscard]] bool flag(std::string_view name) const { return integer(name, 0) != 0; }
  [[nodiscard]] std::vector<double> numbers(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name, std::optional<double> otherwise = {}) const;
  /// Its place among the choices. The first is the default.
  [[nodiscard]] int choice(std::string_view name,
                           std::initializer_list<std::string_view> choices) const;
  [[nodiscard]] std::string text(std::string_view name) const;
  [[nodiscard]] std::optional<DType> dtype() const;
  [[nodiscard]] DType required_dtype() const { return dtype_named(text("dtype")); }
  /// Of x, each once; by default all.
  [[nodiscard]] Dims axes(Value x) const;

  /// Without references.
  [[nodiscard]] std::vector<Description::Item> items(std::string_view name) const;

 private:
  Builder& builder_;
  const Description::Node& node_;
  const Values& earlier_;
};

/// The elements of a value that depends only on sizes and weights.
Array known_array(Value value, std::string_view what);

}  // namespace sateen::detail::graph
