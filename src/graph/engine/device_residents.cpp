#include "graph/engine/device_residents.h"

#include "graph/schedule/evaluate.h"
#include "ops/borrow.h"
#include "sparse/pattern.h"

namespace sateen::detail::graph {

std::shared_ptr<const Resident> DeviceResidents::get(const Graph& graph, Id id, Form form) {
  if (const auto* state = graph[id].as<op::State>()) {
    const auto& first = state->first_value;
    if (!states_.contains(first))
      states_.emplace(first, std::make_shared<const Resident>(upload(first->read())));
    return states_.at(first);
  }
  const std::pair key(graph[id].fingerprint, form);
  std::shared_ptr<const Resident> resident = constants_[key].lock();
  if (!resident)
    constants_[key] = resident = std::make_shared<const Resident>(make(graph, id, form));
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
  if (form == Form::sparse) {
    const SparseTensor weight =
        sparse::from_dense(evaluate(graph, id).view(), pattern_name(*graph.pattern(id)))
            .to(device, {stream});
    return {{}, 0, weight};
  }
  if (form == Form::plain) {
    const Array array = evaluate(graph, id);
    return device == Device::cpu() ? Resident{array.storage, array.size_in_bytes()} : upload(array);
  }
  const std::shared_ptr<const Resident> plain = get(graph, id, Form::plain);
  const Dims matrix = {node.shape[0], node.elements() / node.shape[0]};
  const TensorView view(plain->storage.get(), node.dtype,
                        form == Form::matrix ? matrix : node.shape, device);
  if (const auto in_place = borrow(view)) return {{plain, plain->storage.get()}, 0, *in_place};
  const PackedWeight weight = pack(view, {stream});
  executor_.wait(stream);
  return {{}, 0, weight};
}

void DeviceResidents::keep_only(const Weights& weights) {
  std::erase_if(states_,
                [&](const auto& state) { return weights.at(state.first->name()) != state.first; });
  std::erase_if(constants_, [](const auto& constant) { return constant.second.expired(); });
}

std::vector<std::shared_ptr<const Resident>> DeviceResidents::states() const {
  std::vector<std::shared_ptr<const Resident>> all;
  for (const auto& [first, state] : states_) all.push_back(state);
  return all;
}

std::size_t DeviceResidents::bytes() const {
  std::size_t total = 0;
  for (const auto& [key, constant] : constants_) {
    const std::shared_ptr<const Resident> resident = constant.lock();
    if (!resident) continue;
    total += resident->bytes;
    if (!resident->weight) continue;
    const auto* packed = std::get_if<PackedWeight>(&*resident->weight);
    total +=
        packed != nullptr ? packed->nbytes() : std::get<SparseTensor>(*resident->weight).nbytes();
  }
  return total;
}

}  // namespace sateen::detail::graph
