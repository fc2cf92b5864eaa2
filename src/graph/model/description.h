// A model as its importer wrote it, with sizes still open. docs/engine-file.md specifies it.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sateen/engine.h"

namespace sateen::detail::graph {

/// Some fifty times what the largest models have.
inline constexpr std::size_t kMaxNodes = 1'000'000;
inline constexpr std::size_t kMaxDescriptionBytes = 256 << 20;

struct Description {
  /// The elements of an earlier node.
  struct Reference {
    int node;
  };
  using Item = std::variant<std::int64_t, double, std::string, Reference>;

  static constexpr int kAbsent = -1;

  struct Node {
    std::string op;
    std::string name;
    std::vector<int> inputs;
    /// A single value is a list of one.
    std::map<std::string, std::vector<Item>, std::less<>> parameters;
  };

  /// times * size + plus, where `size` is a place in `sizes`, or absent.
  struct Axis {
    int size = kAbsent;
    std::int64_t times = 0;
    std::int64_t plus = 0;
  };
  struct Input {
    std::string name;
    DType dtype;
    std::vector<Axis> shape;
  };
  struct Named {
    std::string name;
    int value;
  };

  /// Checks all that does not depend on sizes or weights. Throws ValueError with the cause alone.
  static Description parse(std::string json);

  /// Empty unless every size has an example.
  [[nodiscard]] std::optional<std::vector<Dims>> example_shapes() const;
  /// Throws ValueError, naming the input and the size, unless the model takes these shapes.
  void check_shapes(std::span<const Dims> shapes) const;
  [[nodiscard]] EngineInput describe(const Input& input) const;
  /// For messages: "blocks.0.fc (linear)".
  [[nodiscard]] std::string place_of(int node) const;

  std::string text;
  std::vector<EngineSize> sizes;
  std::vector<Input> inputs;
  std::vector<Node> nodes;
  std::vector<Named> outputs;
  std::vector<Named> updates;
  std::map<std::string, std::string> aliases;
  std::set<std::string> unused;
};

DType dtype_named(std::string_view name);

}  // namespace sateen::detail::graph
