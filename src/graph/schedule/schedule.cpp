#include "graph/schedule/schedule.h"

#include <algorithm>
#include <set>

#include "core/support.h"
#include "graph/rounding.h"
#include "graph/schedule/absorbed_norms.h"
#include "graph/schedule/feature_major.h"
#include "graph/schedule/layer_calls.h"
#include "graph/schedule/map_writer.h"
#include "graph/schedule/mlp_steps.h"
#include "graph/schedule/rounded_tokens.h"
#include "graph/schedule/shared_launches.h"
#include "graph/schedule/storage.h"
#include "graph/schedule/weight_form.h"
#include "graph/shapes.h"
#include "plan/devices.h"

namespace sateen::detail::graph {
namespace {

/// Views of a constant are read in place up to this depth, and beyond it are computed.
constexpr int kMostConstantViews = 8;

bool is_inner(const Place& place, int axis) {
  return axis == Storage::kAnyAxis || place.shape[axis] == 1 || place.strides[axis] == 1;
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, Device device, Residents& residents, Tf32 tf32)
      : graph_(graph),
        tf32_(tf32),
        users_(graph.users()),
        compared_(reaches_a_comparison(graph)),
        residents_(residents),
        storage_(choose_storage(graph, [this](Id id) { return is_given(id); })),
        places_(graph.size()),
        written_(graph.size()) {
    schedule_.device = device;
  }

  Schedule run() && {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!is_given(id)) visit(id);
    }
    for (const Id id : graph_.outputs) {
      const Place& place = *find(id);
      const bool stays = is_row_major(place.shape, place.strides) && !is_state(place);
      schedule_.outputs.push_back(stays ? place : copied(id, graph_[id].rank() - 1));
    }
    update_states();
    absorb_norms(schedule_);
    round_tokens_where_written(schedule_);
    fuse_mlps(schedule_, backend_for(schedule_.device));
    share_launches(schedule_);
    return std::move(schedule_);
  }

 private:
  [[nodiscard]] bool is_given(Id id) const {
    const Node& node = graph_[id];
    return node.is<op::Input, op::State, op::Weight, op::Literal, op::Quantized>() ||
           (node.constant && residents_.folds());
  }
  [[nodiscard]] bool is_state(const Place& place) const {
    return state_buffers_.contains(place.buffer);
  }

  const Place* find(Id id, int views = 0) {
    const Node& node = graph_[id];
    if (written_[id] || !is_given(id)) return written_[id] ? &*places_[id] : nullptr;
    if (node.is_view() && views < kMostConstantViews)
      places_[id] = viewed_place(node, *find(node.inputs[0], views + 1));
    if (const auto* input = node.as<op::Input>()) {
      places_[id] = schedule_.inputs[input->index] = fresh(node, row_major(node.shape));
    } else if (!places_[id]) {
      places_[id] = fresh(node, row_major(node.shape));
      schedule_.buffers.back().resident = residents_.get(graph_, id, Residents::Form::plain);
      if (node.is<op::State>()) state_buffers_.insert(places_[id]->buffer);
    }
    written_[id] = true;
    return &*places_[id];
  }

  Place fresh(const Node& node, const Dims& strides) {
    std::int64_t span = node.elements() > 0 ? 1 : 0;
    for (int axis = 0; span > 0 && axis < node.rank(); ++axis)
      span += (node.shape[axis] - 1) * strides[axis];
    schedule_.buffers.push_back({static_cast<std::size_t>(span) * size_of(node.dtype)});
    return {static_cast<int>(schedule_.buffers.size()) - 1, 0, node.dtype, node.shape, strides};
  }

  static Dims with_inner(const Node& node, int inner) {
    return strides_in_order(node.shape, moving(node.rank(), std::max(inner, 0), node.rank() - 1));
  }

  /// Gives a value its memory: a part of the concatenation that it goes into, if that lies alike.
  Place allocate(Id id, int inner, const Dims& strides) {
    if (places_[id]) return *places_[id];
    // From the outermost concatenation that has no memory yet, inwards.
    std::vector<Id> nested = {id};
    while (storage_[nested.back()].destination && !places_[nested.back()]) {
      const Id outer = storage_[nested.back()].destination->first;
      if (places_[outer] && !is_inner(*places_[outer], inner)) break;
      nested.push_back(outer);
    }
    if (const Id outermost = nested.back(); !places_[outermost]) {
      places_[outermost] = fresh(graph_[outermost],
                                 outermost == id ? strides : with_inner(graph_[outermost], inner));
    }
    for (nested.pop_back(); !nested.empty(); nested.pop_back()) {
      const auto [outer, start] = *storage_[nested.back()].destination;
      places_[nested.back()] = piece_of(outer, start, graph_[nested.back()].shape);
    }
    return *places_[id];
  }

  [[nodiscard]] Place piece_of(Id concat, std::int64_t start, const Dims& shape) const {
    Place place = *places_[concat];
    place.offset += start * place.strides[graph_[concat].as<op::Concat>()->axis];
    place.shape = shape;
    return place;
  }

  MapWriter writer() {
    return {graph_, [this](Id id) { return find(id); }};
  }

  void add_step(Id id, std::string_view operation, Step step) {
    step.origin = graph_[id].origin;
    step.operation = operation;
    schedule_.steps.push_back(std::move(step));
  }

  void copy_into(Id id, const Place& to) {
    MapWriter map = writer();
    map.compute(id, compared_[id]);
    add_step(id, "copy", std::move(map).finish(to));
  }

  Place copied(Id id, int inner) {
    const auto [copy, is_new] = copies_.try_emplace({id, inner});
    if (is_new) copy_into(id, copy->second = fresh(graph_[id], with_inner(graph_[id], inner)));
    return copy->second;
  }

  void visit(Id id) {
    const Node& node = graph_[id];
    if (const Place* whole = node.is_view() ? find(node.inputs[0]) : nullptr) {
      places_[id] = viewed_place(node, *whole);
      written_[id] = places_[id].has_value();
    }
    if (written_[id] || !storage_[id].stored) return;
    if (node.is_layer()) {
      add_layer(id);
    } else if (storage_[id].by_pieces) {
      add_pieces(id);
    } else if (node.is<op::Scatter>()) {
      add_scatter(id);
    } else {
      MapWriter map = writer();
      map.compute(id, compared_[id]);
      const int inner =
          storage_[id].inner != Storage::kAnyAxis ? storage_[id].inner : map.inner_axis();
      add_step(id, node.is<op::Reduce>() ? node.name() : "map",
               std::move(map).finish(allocate(id, inner, with_inner(node, inner))));
    }
    written_[id] = true;
  }

  void add_pieces(Id id) {
    const Node& node = graph_[id];
    std::int64_t start = 0;
    for (const Id piece : node.inputs) {
      MapWriter map = writer();
      map.compute(piece, compared_[id]);
      const int inner =
          storage_[id].inner != Storage::kAnyAxis ? storage_[id].inner : map.inner_axis();
      allocate(id, inner, with_inner(node, inner));
      const Place to = piece_of(id, start, graph_[piece].shape);
      const Place* from = written_[piece] ? &*places_[piece] : nullptr;
      if (from == nullptr || from->buffer != to.buffer || from->offset != to.offset ||
          from->strides != to.strides) {
        add_step(id, "concat", std::move(map).finish(to));
      }
      start += graph_[piece].shape[node.as<op::Concat>()->axis];
    }
  }

  void add_scatter(Id id) {
    const std::vector<Id>& inputs = graph_[id].inputs;
    const auto replaces_state = [&](const Graph::Update& update) {
      return update.state == inputs[0] && update.value == id;
    };
    if (users_[inputs[0]].size() == 1 && std::ranges::count(inputs, inputs[0]) == 1 &&
        std::ranges::any_of(graph_.updates, replaces_state)) {
      places_[id] = *find(inputs[0]);
    } else {
      places_[id] = fresh(graph_[id], row_major(graph_[id].shape));
      copy_into(inputs[0], *places_[id]);
    }
    MapWriter map = writer();
    map.scatter(id, *places_[id]);
    add_step(id, "scatter", std::move(map).finish(*places_[id]));
  }

  /// That of a layer which can run as a sparse product.
  [[nodiscard]] std::optional<Pattern> pattern_of(Id layer) const {
    if (!graph_[layer].is<op::Linear>() && !is_pointwise(graph_, layer)) return std::nullopt;
    return graph_.pattern(graph_[layer].inputs[1]);
  }

  Place allocate_result(Id id) {
    const Node& node = graph_[id];
    if (const auto strides = feature_major_strides(graph_, users_, id, schedule_.device))
      return *(places_[id] = fresh(node, *strides));
    const Dims order = node.natural_order();
    return allocate(id, static_cast<int>(order.back()), strides_in_order(node.shape, order));
  }

  void add_layer(Id id) {
    const Node& node = graph_[id];
    const bool packs = node.is<op::Linear, op::Conv, op::ConvTranspose>() &&
                       graph_.input(id, 1).constant && graph_.input(id, 1).elements() > 0 &&
                       (residents_.folds() || graph_.input(id, 1).is<op::Quantized>());
    Step step;
    for (int i = 0; i < std::ssize(node.inputs); ++i) {
      const Id input = node.inputs[i];
      const int inner = gathers_features(graph_, id, schedule_.device)
                            ? Storage::kAnyAxis
                            : wanted_inner_axis(graph_, id, i);
      if (packs && i == 1) {
        step.places.push_back({step.places[0].buffer, 0, graph_[input].dtype, graph_[input].shape,
                               row_major(graph_[input].shape)});
      } else {
        step.places.push_back(is_inner(*find(input), inner) || graph_[input].elements() == 0
                                  ? *find(input)
                                  : copied(input, inner));
      }
    }
    step.places.push_back(allocate_result(id));
    if (packs) step.weight = faster_weight(id, step.places);
    step.work = call_of(node, packs ? step.weight->weight : std::nullopt);
    step.absorbed = node.absorbed;
    step.pattern = pattern_of(id);
    for (std::size_t i = 0; node.fused && i < node.fused->code.size(); ++i) {
      if (const OpInfo& op = info(node.fused->code[i].op); op.arity > 0)
        step.fused.push_back(op.name);
    }
    add_step(id, node.name(), std::move(step));
  }

  [[nodiscard]] Step::MakeDraft call_of(const Node& node,
                                        const std::optional<Weight>& weight) const {
    const bool allowed = node.works_on_images() ? tf32_.convolutions : tf32_.products;
    const Step::MakeDraft make = layer_call(node, weight);
    return allowed && schedule_.device != Device::cpu() ? with_tf32(make) : make;
  }

  std::shared_ptr<const Resident> faster_weight(Id id, std::span<const Place> places) {
    const Node& node = graph_[id];
    auto form = Residents::Form::packed;
    if (const std::optional<Pattern> pattern = pattern_of(id)) {
      const auto call = [&](const std::optional<Weight>& weight) { return call_of(node, weight); };
      form = fastest_form(call, *pattern, places, schedule_.device).form;
    }
    if (form == Residents::Form::packed && is_pointwise(graph_, id)) form = Residents::Form::matrix;
    return residents_.get(graph_, node.inputs[1], form);
  }

  /// All new values are in the arena before any old one is overwritten.
  void update_states() {
    std::vector<std::pair<Graph::Update, Place>> copies;
    for (const Graph::Update& update : graph_.updates) {
      const Place from = *find(update.value);
      if (graph_[update.value].is<op::Scatter>() && from.buffer == find(update.state)->buffer)
        continue;
      copies.emplace_back(
          update, is_state(from) ? copied(update.value, graph_[update.value].rank() - 1) : from);
    }
    for (const auto& [update, from] : copies) {
      MapWriter map = writer();
      map.copy(from);
      add_step(update.state, "update", std::move(map).finish(*find(update.state)));
    }
  }

  const Graph& graph_;
  const Tf32 tf32_;
  const std::vector<std::vector<Id>> users_;
  const std::vector<bool> compared_;
  Residents& residents_;
  const std::vector<Storage> storage_;
  /// A concatenation has its place before it is written.
  std::vector<std::optional<Place>> places_;
  std::vector<bool> written_;
  std::map<std::pair<Id, int>, Place> copies_;
  std::set<int> state_buffers_;
  Schedule schedule_;
};

}  // namespace

std::optional<Place> viewed_place(const Node& view, Place place) {
  if (view.is<op::Reshape>()) {
    const std::optional<Dims> strides = reshaped_strides(place.shape, place.strides, view.shape);
    if (!strides) return std::nullopt;
    place.strides = *strides;
  } else if (const auto* order = view.as<op::Permute>()) {
    place.strides = permuted(place.strides, order->axes);
  } else if (const auto* cut = view.as<op::Slice>()) {
    place.offset += cut->start * place.strides[cut->axis];
    place.strides[cut->axis] *= cut->step;
  } else {
    for (int axis = 0; axis < view.rank(); ++axis)
      place.strides[axis] *= place.shape[axis] > 1 ? 1 : 0;
  }
  place.shape = view.shape;
  return place;
}

Schedule make_schedule(const Graph& graph, Device device, Residents& residents, Tf32 tf32) {
  return Scheduler(graph, device, residents, tf32).run();
}

}  // namespace sateen::detail::graph
