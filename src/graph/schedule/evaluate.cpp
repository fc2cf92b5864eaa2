#include "graph/schedule/evaluate.h"

#include "graph/builder.h"
#include "graph/schedule/executable.h"
#include "graph/schedule/map_writer.h"
#include "plan/devices.h"
#include "quant/codes.h"

namespace sateen::detail::graph {
namespace {

Array leaf_array(const Node& node) {
  return node.is<op::Literal>() ? node.as<op::Literal>()->array
                                : node.as<op::Weight>()->stored->read();
}

class Leaves final : public Residents {
 public:
  [[nodiscard]] bool folds() const override { return false; }
  std::shared_ptr<const Resident> get(const Graph& graph, Id id, Form /*form*/) override {
    if (graph[id].is<op::Quantized>()) {
      return std::make_shared<const Resident>(
          Resident{{}, 0, evaluate_quantized(graph, id, Device::cpu(), nullptr)});
    }
    return std::make_shared<const Resident>(Resident{leaf_array(graph[id]).storage});
  }
};

bool has_no_gaps(const TensorView& view) { return is_row_major(view.shape, view.strides); }

void copy_by_map(const TensorView& to, const TensorView& from, Executor& executor, void* stream) {
  const Graph none;
  MapWriter writer(none, {});
  writer.copy({0, 0, from.dtype, from.shape, from.strides});
  Map map = std::get<Map>(std::move(writer).finish({0, 0, to.dtype, to.shape, to.strides}).work);
  map.arrays[0].data = static_cast<std::byte*>(from.data);
  map.output.data = static_cast<std::byte*>(to.data);
  executor.plan({map})->run(stream);
}

}  // namespace

Array evaluate(const Graph& graph, Id id) {
  const Node& node = graph[id];
  if (node.is<op::Literal, op::Weight>()) return leaf_array(node);
  Leaves leaves;
  const Schedule schedule = make_schedule(graph.extract({id}), Device::cpu(), leaves);
  const std::unique_ptr<Executor> cpu = open_executor(Device::cpu());
  const Executable executable(schedule, *cpu,
                              [&](std::size_t bytes) { return cpu->allocate(bytes); });
  executable.run(nullptr);
  if (*cpu->fault() != 0) reject("a constant index is outside its axis");
  Array result = Array::empty(node.dtype, node.shape);
  transfer(result.view(), executable.view(schedule.outputs[0]), *cpu, nullptr);
  return result;
}

QuantizedTensor evaluate_quantized(const Graph& graph, Id id, Device device, void* stream) {
  const Node& node = graph[id];
  const QuantizedForm& form = node.as<op::Quantized>()->form;
  std::vector<Array> arrays;
  for (const Id input : node.inputs) arrays.push_back(evaluate(graph, input));
  QuantizedParts parts{node.shape, node.dtype, arrays[0].view(), arrays[1].view()};
  if (form.has_zero_points) parts.zero_points = arrays[2].view();
  if (form.has_order) parts.order = arrays.back().view();
  parts.two_of_four = form.two_of_four;
  return from_parts(parts, quantization_of(form), device, {stream});
}

void transfer(const TensorView& to, const TensorView& from, Executor& executor, void* stream) {
  const std::size_t bytes = to.shape.product() * size_of(to.dtype);
  if (bytes == 0) return;
  if (has_no_gaps(to) && has_no_gaps(from)) {
    return executor.copy(to.data, to.device, from.data, from.device, bytes, stream);
  }
  if (to.device == from.device) return copy_by_map(to, from, executor, stream);
  const Array between = Array::empty(to.dtype, to.shape);
  const std::unique_ptr<Executor> cpu = open_executor(Device::cpu());
  transfer(between.view(), from, from.device == Device::cpu() ? *cpu : executor, stream);
  transfer(to, between.view(), to.device == Device::cpu() ? *cpu : executor, stream);
}

Array copy_to_host(const TensorView& from, void* stream) {
  Array result = Array::empty(from.dtype, from.shape);
  const std::unique_ptr<Executor> executor = open_executor(from.device);
  executor->in_turn(stream, [&](void* /*stream*/) {
    if (from.device == Device::cpu() || has_no_gaps(from))
      return transfer(result.view(), from, *executor, stream);
    const std::shared_ptr<void> memory = executor->allocate(result.size_in_bytes());
    const TensorView between(memory.get(), from.dtype, from.shape, from.device);
    transfer(between, from, *executor, stream);
    transfer(result.view(), between, *executor, stream);
  });
  return result;
}

}  // namespace sateen::detail::graph
