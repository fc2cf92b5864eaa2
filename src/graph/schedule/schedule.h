// A graph as kernels on buffers, which have no addresses yet.
#pragma once

#include <functional>
#include <span>

#include "graph/graph.h"
#include "sateen/weight.h"

namespace sateen::detail::graph {

/// Memory on the device that outlives a run: a constant in some form, or a state.
struct Resident {
  std::shared_ptr<void> storage;
  std::size_t bytes = 0;
  /// Set for a packed, sparse or quantised weight.
  std::optional<Weight> weight = {};
};

struct Buffer {
  std::size_t bytes = 0;
  /// Null for one in the arena.
  std::shared_ptr<const Resident> resident = {};
};

/// Where a value lies. The offset and the strides count elements.
struct Place {
  int buffer = 0;
  std::int64_t offset = 0;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
};

/// Where a view of the value at `place` lies; empty if strides cannot describe it.
std::optional<Place> viewed_place(const Node& view, Place place);

struct Step {
  using MakeDraft = std::function<Draft(std::span<const TensorView>)>;

  int origin = 0;
  std::vector<int> absorbed;
  /// That of a pruned weight, even if the step runs dense.
  std::optional<Pattern> pattern;
  std::string_view operation;
  std::vector<std::string_view> fused;
  /// What it reads, in the order of a map's arrays or a layer's inputs, and last what it writes.
  std::vector<Place> places;
  std::variant<Map, MakeDraft> work;
  std::shared_ptr<const Resident> weight = {};

  struct SecondLayer {
    int origin = 0;
    std::optional<Pattern> pattern;
    std::shared_ptr<const Resident> weight;
  };
  /// Set for an MLP, whose first layer has the members of these names above.
  std::optional<SecondLayer> second = {};
  /// Set for a map that runs at the same time as the step before, in its launch, and for attention
  /// that may run the maps of that launch in its own.
  bool joins_previous = false;
};

struct Schedule {
  Device device;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// All are contiguous. An input that nothing reads has no place.
  std::map<int, Place> inputs;
  std::vector<Place> outputs;
};

/// Supplies the values that a schedule does not compute.
class Residents {
 public:
  /// A `matrix` is packed with all but its first axis as one, and so are the sparse forms. A
  /// V:2:M weight whose M is a multiple of 4 can also be `two_of_four`, which needs no gather.
  /// A quantised weight has only its own form.
  enum class Form : std::uint8_t { plain, packed, matrix, sparse, two_of_four };

  virtual ~Residents() = default;
  /// Whether it supplies every constant, in any form, or only weights and literals as they are.
  [[nodiscard]] virtual bool folds() const = 0;
  /// A plain one is contiguous. This also gives a state.
  virtual std::shared_ptr<const Resident> get(const Graph& graph, Id id, Form form) = 0;
};

/// Where float32 may be rounded to tf32, whatever the process's setting is.
struct Tf32 {
  bool products = false;
  bool convolutions = false;
};

Schedule make_schedule(const Graph& graph, Device device, Residents& residents, Tf32 tf32 = {});

}  // namespace sateen::detail::graph
