#include "graph/schedule/storage.h"

#include <algorithm>

namespace sateen::detail::graph {
namespace {

/// This bounds a kernel's arguments, its compilation and the depth of recursion over it.
constexpr int kMostNodesInAMap = 40;
/// Twice serves a rotary embedding. More would let a chain's work grow without bound.
constexpr std::size_t kMostRecomputations = 2;
constexpr std::size_t kMostReadsOfAView = 8;
constexpr std::size_t kMostInlinedPieces = 4;

/// One evaluation of a value inside a map.
struct Read {
  /// The node that the map stores.
  Id map;
  /// Differs between reads at different places.
  std::uint64_t path;
  /// Each element is read several times over.
  bool repeated;

  friend bool operator==(const Read&, const Read&) = default;
};

class StorageChoice {
 public:
  explicit StorageChoice(const Graph& graph)
      : graph_(graph), storage_(graph.size()), reads_(graph.size()), sizes_(graph.size()) {}

  std::vector<Storage> choose(const std::function<bool(Id)>& is_given) && {
    for (const Id output : graph_.outputs) require(output, graph_[output].rank() - 1);
    for (const Graph::Update& update : graph_.updates) require(update.value, Storage::kAnyAxis);
    for (Id id = graph_.size() - 1; id >= 0; --id) {
      if (!is_given(id)) visit(id);
      reads_[id] = {};
    }
    return std::move(storage_);
  }

 private:
  void require(Id id, int inner) {
    storage_[id].stored = true;
    if (inner != Storage::kAnyAxis) storage_[id].inner = inner;
  }

  /// A map may choose among a few pieces if the choice is the same along its rows, and no piece
  /// could have been written in place.
  [[nodiscard]] bool can_inline(const Node& concat) const {
    const int axis = concat.as<op::Concat>()->axis;
    const auto in_memory = [this](Id id) {
      return graph_[id].is_layer() || graph_[id].is<op::Concat>();
    };
    const auto as_first = [&](Id id) { return graph_[id].shape == graph_[concat.inputs[0]].shape; };
    const bool maybe_inner = axis == concat.rank() - 1 || (axis == 1 && concat.rank() == 4);
    return concat.inputs.size() <= kMostInlinedPieces &&
           std::ranges::none_of(concat.inputs, in_memory) &&
           (!maybe_inner || std::ranges::all_of(concat.inputs, as_first));
  }

  bool must_store(Id id) {
    const Node& node = graph_[id];
    const std::vector<Read>& reads = reads_[id];
    if (node.is_layer() || node.is<op::Reduce, op::Scatter>() || storage_[id].by_pieces)
      return true;
    if (node.is<op::Iota>()) return false;
    bool full = false;
    for (const Read& read : reads) full = ++sizes_[read.map] > kMostNodesInAMap || full;
    const bool widens =
        node.is<op::Cast>() && size_of(node.dtype) >= size_of(graph_.input(id).dtype);
    // Such as a position in a cache: a step of its own would cost more than any repetition.
    const bool is_lone_integer =
        node.is_elementwise() && node.elements() == 1 && !is_floating(node.dtype);
    if (node.is_view() || widens || is_lone_integer)
      return full || reads.size() > kMostReadsOfAView;
    const auto is_wasteful = [&](const Read& read) {
      return read.repeated || read.map != reads[0].map;
    };
    return full || reads.size() > kMostRecomputations || std::ranges::any_of(reads, is_wasteful);
  }

  void visit(Id id) {
    const Node& node = graph_[id];
    Storage& own = storage_[id];
    own.by_pieces = node.is<op::Concat>() && !can_inline(node);
    own.stored = own.stored || must_store(id);
    if (own.stored) reads_[id] = {{id, 0, false}};

    std::int64_t start = 0;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Id input = node.inputs[i];
      if (node.is_layer()) {
        require(input, wanted_inner_axis(graph_, id, i));
      } else if (node.is<op::Expand>() && own.stored) {
        require(input, own.inner);
      } else {
        pass_reads_on(id, i);
      }
      if (!own.by_pieces) continue;
      storage_[input].destination = {id, start};
      start += graph_[input].shape[node.as<op::Concat>()->axis];
    }
  }

  void pass_reads_on(Id id, int which) {
    const Node& node = graph_[id];
    const Node& input = graph_.input(id, which);
    std::vector<Read>& reads = reads_[node.inputs[which]];
    for (Read read : reads_[id]) {
      if (!node.is_elementwise())
        read.path = read.path * 0x9e3779b97f4a7c15 + 8 * std::uint64_t(id) + which + 1;
      read.repeated = read.repeated || (!node.is<op::Concat, op::Scatter>() &&
                                        node.elements() >= 2 * input.elements());
      if (reads.size() <= kMostReadsOfAView && std::ranges::find(reads, read) == reads.end())
        reads.push_back(read);
    }
  }

  const Graph& graph_;
  std::vector<Storage> storage_;
  std::vector<std::vector<Read>> reads_;
  /// The nodes of each map so far.
  std::vector<int> sizes_;
};

}  // namespace

int wanted_inner_axis(const Graph& graph, Id layer, int input) {
  // A first layer's few channels have kernels that read any layout.
  constexpr std::int64_t kFewChannels = 4;
  const Node& node = graph[layer];
  const Dims& shape = graph.input(layer, input).shape;
  if (node.works_on_images()) return input == 0 && shape[1] > kFewChannels ? 1 : Storage::kAnyAxis;
  const int rows = node.is<op::Attention>() ? 3 : node.is<op::Matmul>() ? 0 : 1;
  return input < rows ? shape.size() - 1 : Storage::kAnyAxis;
}

std::vector<Storage> choose_storage(const Graph& graph, const std::function<bool(Id)>& is_given) {
  return StorageChoice(graph).choose(is_given);
}

}  // namespace sateen::detail::graph
