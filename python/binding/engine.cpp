// Engines. Every call runs without the GIL.
#include "sateen/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding.h"
#include "graph/engine/runtime.h"

namespace sateen::python {
namespace {

using ViewList = std::vector<const View*>;
using ViewTable = std::map<std::string, const View*>;

std::vector<TensorView> tensors_of(const ViewList& views) {
  std::vector<TensorView> tensors;
  tensors.reserve(views.size());
  for (const View* view : views) tensors.push_back(view->tensor);
  return tensors;
}

std::map<std::string, TensorView> tensors_of(const ViewTable& views) {
  std::map<std::string, TensorView> tensors;
  for (const auto& [name, view] : views) tensors[name] = view->tensor;
  return tensors;
}

auto unlocked(auto work) {
  const nb::gil_scoped_release released;
  return work();
}

void* as_stream(std::uintptr_t stream) { return reinterpret_cast<void*>(stream); }
std::string as_path(const nb::bytes& path) { return {path.c_str(), path.size()}; }

EngineOptions engine_options(std::optional<int> gpu, bool gemm) {
  return {to_device(gpu), gemm ? ConvAlgorithm::gemm : ConvAlgorithm::automatic};
}

nb::list listed(const auto& items, auto describe) {
  nb::list list;
  for (const auto& item : items) list.append(describe(item));
  return list;
}

nb::tuple describe_input(const EngineInput& input) {
  nb::list shape;
  for (int axis = 0; axis < input.shape.size(); ++axis) {
    const bool varies = input.shape[axis] == EngineInput::kVaries;
    shape.append(varies ? nb::cast(input.size_names[axis]) : nb::cast(input.shape[axis]));
  }
  return nb::make_tuple(input.name, to_string(input.dtype), nb::tuple(shape),
                        input.example ? nb::object(to_tuple(*input.example)) : nb::none());
}

nb::tuple describe_step(const EngineStep& step) {
  return nb::make_tuple(step.name, step.operation, step.kernel, nb::tuple(nb::cast(step.fused)),
                        to_tuple(step.shape), step.tuned, step.microseconds);
}

}  // namespace

void bind_engine(nb::module_& module) {
  const auto make = [](std::string graph, const ViewTable& weights, std::uintptr_t stream,
                       const std::map<std::string, std::string>& patterns, std::optional<int> gpu,
                       bool gemm) {
    return unlocked([&] {
      return detail::graph::Runtime::make(std::move(graph), tensors_of(weights), patterns,
                                          engine_options(gpu, gemm), as_stream(stream));
    });
  };
  const auto load = [](const nb::bytes& path, std::optional<int> gpu, bool gemm) {
    return unlocked(
        [&, file = as_path(path)] { return Engine::load(file, engine_options(gpu, gemm)); });
  };
  nb::class_<Engine>(module, "Engine")
      .def_static("make", make, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
                  nb::arg())
      .def_static("load", load, nb::arg(), nb::arg().none(), nb::arg())
      .def("save",
           [](const Engine& self, const nb::bytes& path) {
             unlocked([&, file = as_path(path)] { self.save(file); });
           })
      .def_prop_ro("gpu", [](const Engine& self) { return gpu_of(self.device()); })
      .def_prop_ro("inputs",
                   [](const Engine& self) { return listed(self.inputs(), describe_input); })
      .def_prop_ro("outputs", &Engine::output_names)
      .def_prop_ro("sizes",
                   [](const Engine& self) {
                     return listed(self.sizes(), [](const EngineSize& size) {
                       return nb::make_tuple(size.name, size.min, size.max);
                     });
                   })
      .def("describe_outputs",
           [](const Engine& self, const ViewList& inputs) {
             return listed(unlocked([&] { return self.outputs_for(tensors_of(inputs)); }),
                           [](const EngineOutput& output) {
                             return nb::make_tuple(to_tuple(output.shape), to_string(output.dtype));
                           });
           })
      .def(
          "run",
          [](const Engine& self, const ViewList& inputs, const ViewList& outputs,
             std::uintptr_t stream) {
            unlocked([&] { self.run(tensors_of(inputs), tensors_of(outputs), as_stream(stream)); });
          })
      .def("update_weights",
           [](Engine& self, const ViewTable& weights, std::uintptr_t stream) {
             unlocked([&] { self.update_weights(tensors_of(weights), as_stream(stream)); });
           })
      .def("report",
           [](const Engine& self, const ViewList& inputs, std::uintptr_t stream) {
             const EngineReport report =
                 unlocked([&] { return self.report(tensors_of(inputs), as_stream(stream)); });
             return nb::make_tuple(listed(report.steps, describe_step), report.weight_bytes,
                                   report.arena_bytes, report.live_bytes);
           })
      .def("tune", [](const Engine& self, const ViewList& inputs, std::uintptr_t stream,
                      const nb::callable& progress) {
        const auto tell = [&progress](int done, int steps) {
          const nb::gil_scoped_acquire gil;
          progress(done, steps);
        };
        unlocked([&] { self.tune(tensors_of(inputs), as_stream(stream), tell); });
      });
}

}  // namespace sateen::python
