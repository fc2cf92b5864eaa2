#include "graph/engine/device_residents.h"

#include <mutex>

#include "graph/schedule/evaluate.h"
#include "ops/borrow.h"
#include "sparse/pattern.h"

namespace sateen::detail::graph {
namespace {

/// Set for a borrowed weight that kernels can read where it lies.
const StoredWeight* weight_in_place(const Node& node) {
  const auto* leaf = node.as<op::Weight>();
  return leaf != nullptr && leaf->stored->address_in_place() != nullptr ? leaf->stored.get()
                                                                        : nullptr;
}

}  // namespace

std::shared_ptr<const Resident> DeviceResidents::get(const Graph& graph, Id id, Form form) {
  if (const auto* state = graph[id].as<op::State>()) {
    const auto& first = state->first_value;
    if (first->borrowed()) {
      return std::make_shared<const Resident>(Resident{unowned(first->address_in_place())});
    }
    if (!states_.contains(first))
      states_.emplace(first, std::make_shared<const Resident>(upload(first->read())));
    return states_.at(first);
  }
  const std::pair key(graph[id].fingerprint, form);
  std::shared_ptr<const Resident> resident = constants_[key].lock();
  if (!resident) constants_[key] = resident = shared(graph, id, form);
  return resident;
}

/// The graphs of one optimised model borrow the same weights, and so share what is made of them.
std::shared_ptr<const Resident> DeviceResidents::shared(const Graph& graph, Id id, Form form) {
  using Key = std::tuple<Fingerprint, Form, Device::Kind, int>;
  static std::mutex mutex;
  static std::map<Key, std::weak_ptr<const Resident>> all;
  static std::size_t alive = 0;
  const Key key(graph[id].fingerprint, form, executor_.device().kind, executor_.device().index);
  std::unique_lock lock(mutex);
  if (auto resident = all[key].lock()) return resident;
  lock.unlock();
  auto resident = std::make_shared<const Resident>(make(graph, id, form));
  lock.lock();
  all[key] = resident;
  if (all.size() > 2 * alive) {
    std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
    alive = all.size();
  }
  return resident;
}

Resident DeviceResidents::upload(const Array& array) {
  Resident resident{executor_.allocate(array.size_in_bytes()), array.size_in_bytes()};
  transfer({resident.storage.get(), array.dtype, array.shape, executor_.device()}, array.view(),
           executor_, stream);
  return resident;
}

Resident DeviceResidents::make(const Graph& graph, Id id, Form form) {
  const Node& node = graph[id];
  const Device device = executor_.device();
  if (node.is<op::Quantized>()) return {{}, 0, evaluate_quantized(graph, id, device, stream)};
  const auto matrix = [&] { return Dims{node.shape[0], node.elements() / node.shape[0]}; };
  if (form == Form::sparse || form == Form::two_of_four) {
    Array dense = evaluate(graph, id);
    dense.shape = matrix();
    const Pattern pattern = form == Form::sparse ? *graph.pattern(id) : Pattern{};
    return {{}, 0, sparse::from_dense(dense.view(), pattern_name(pattern)).to(device, {stream})};
  }
  const StoredWeight* const borrowed = weight_in_place(node);
  if (form == Form::plain) {
    if (borrowed != nullptr) return {unowned(borrowed->address_in_place())};
    const Array array = evaluate(graph, id);
    return device == Device::cpu() ? Resident{array.storage, array.size_in_bytes()} : upload(array);
  }
  const std::shared_ptr<const Resident> plain = get(graph, id, Form::plain);
  const TensorView view(plain->storage.get(), node.dtype,
                        form == Form::matrix ? matrix() : node.shape, device);
  if (const auto in_place = borrow(view)) return {{plain, plain->storage.get()}, 0, *in_place};
  if (borrowed != nullptr) borrowed->note_copy();
  const PackedWeight weight = pack(view, {stream});
  executor_.wait(stream);
  return {{}, 0, weight};
}

void DeviceResidents::keep_only(const Weights& weights) {
  std::erase_if(states_,
                [&](const auto& state) { return weights.at(state.first->name()) != state.first; });
  std::erase_if(constants_, [](const auto& constant) { return constant.second.expired(); });
}

std::size_t DeviceResidents::bytes() const {
  std::size_t total = 0;
  for (const auto& [key, constant] : constants_) {
    const std::shared_ptr<const Resident> resident = constant.lock();
    if (!resident) continue;
    total += resident->bytes;
    if (!resident->weight) continue;
    const auto add = [&total](const auto& weight) {
      if constexpr (requires { weight.nbytes(); }) total += weight.nbytes();
    };
    std::visit(add, *resident->weight);
  }
  return total;
}

}  // namespace sateen::detail::graph
