// Engines, and the runtimes of optimised models. Every call runs without the GIL.
#include "sateen/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "allocator.h"
#include "binding.h"
#include "graph/engine/runtime.h"
#include "sparse/pattern.h"

namespace sateen::python {
namespace {

using detail::graph::Pruning;
using detail::graph::Runtime;
using detail::graph::StoredWeight;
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

/// `Tunable` is an Engine or a Runtime.
template <class Tunable>
void tune(Tunable& self, const ViewList& inputs, std::uintptr_t stream,
          const nb::callable& progress) {
  const auto tell = [&progress](int done, int steps) {
    const nb::gil_scoped_acquire gil;
    progress(done, steps);
  };
  unlocked([&] { self.tune(tensors_of(inputs), as_stream(stream), tell); });
}

template <class Model>
nb::list describe_outputs(Model& self, const ViewList& inputs) {
  return listed(unlocked([&] { return self.outputs_for(tensors_of(inputs)); }),
                [](const EngineOutput& output) {
                  return nb::make_tuple(to_tuple(output.shape), to_string(output.dtype));
                });
}

/// A pattern, and whether the weight is transposed.
using PrunedAs = std::pair<std::string, bool>;

Pruning pruning_of(std::string_view name, const TensorView& weight, const PrunedAs& as) {
  using Shape = Pruning::Shape;
  return {detail::parse_pattern(name, as.first),
          as.second ? Shape::transposed : (weight.rank() == 4 ? Shape::filter : Shape::matrix)};
}

/// Python keeps its memory alive.
struct BorrowedWeight {
  BorrowedWeight(const View& view, const nb::tuple& axes, bool live,
                 const std::optional<PrunedAs>& as) {
    const auto pruning =
        as ? std::optional(pruning_of("optimize", view.tensor, *as)) : std::nullopt;
    const StoredWeight::Borrowed borrowed{pruning ? pruning->as_matrix(view.tensor) : view.tensor,
                                          to_dims(axes), live};
    stored = std::make_shared<const StoredWeight>(borrowed, pruning);
  }

  std::shared_ptr<const StoredWeight> stored;
};

nb::tuple describe_plan(const Runtime::StepPlan& plan) {
  const auto name = [](const auto& pattern) {
    return pattern ? detail::pattern_name(*pattern) : "";
  };
  return nb::make_tuple(plan.origins, std::string(plan.operation), plan.explanation, plan.gain,
                        name(plan.pattern), plan.sparse, name(plan.second_pattern));
}

nb::object describe_run(const std::optional<Runtime::Run>& run) {
  return run ? nb::object(nb::make_tuple(run->shapes, run->replayed)) : nb::none();
}

void bind_graph_runtime(nb::module_& module) {
  nb::class_<BorrowedWeight>(module, "BorrowedWeight")
      .def(nb::init<const View&, const nb::tuple&, bool, const std::optional<PrunedAs>&>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("note_copy",
           [](const BorrowedWeight& self) { unlocked([&] { self.stored->note_copy(); }); })
      .def("is_current", [](const BorrowedWeight& self) {
        return unlocked([&] { return self.stored->is_current(); });
      });

  const auto make = [](Runtime* self, std::string graph,
                       const std::map<std::string, const BorrowedWeight*>& borrowed,
                       std::optional<int> gpu, bool gemm, bool cuda_graphs, bool tf32_products,
                       bool tf32_convolutions) {
    detail::graph::Weights weights;
    for (const auto& [name, weight] : borrowed) weights[name] = weight->stored;
    unlocked([&] {
      new (self)
          Runtime(detail::graph::Description::parse(std::move(graph)), std::move(weights),
                  engine_options(gpu, gemm), {{tf32_products, tf32_convolutions}, cuda_graphs});
    });
  };
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", make, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg())
      .def("describe_outputs", &describe_outputs<Runtime>)
      .def("run",
           [](Runtime& self, const ViewList& inputs, const ViewList& outputs,
              std::uintptr_t stream) {
             return describe_run(unlocked([&] {
               return self.run(tensors_of(inputs), tensors_of(outputs), as_stream(stream));
             }));
           })
      .def("run_in_capture",
           [](Runtime& self, const ViewList& inputs, const ViewList& outputs, std::uintptr_t stream,
              nb::handle adapter) {
             FrameworkAllocator allocator(adapter, self.device());
             return describe_run(unlocked([&] {
               return self.run_in_capture(
                   tensors_of(inputs), tensors_of(outputs), as_stream(stream),
                   [&](std::size_t bytes) { return allocator.allocate(bytes); });
             }));
           })
      .def("plans",
           [](Runtime& self, std::uint64_t shapes) {
             return listed(unlocked([&] { return self.plans(shapes); }), describe_plan);
           })
      .def("times",
           [](Runtime& self, const ViewList& inputs, std::uintptr_t stream) {
             return listed(
                 unlocked([&] { return self.report(tensors_of(inputs), as_stream(stream)); }).steps,
                 [](const EngineStep& step) { return step.microseconds; });
           })
      .def("tune", &tune<Runtime>);
}

}  // namespace

void bind_engine(nb::module_& module) {
  bind_graph_runtime(module);
  const auto make = [](std::string graph, const ViewTable& weights, std::uintptr_t stream,
                       const std::map<std::string, PrunedAs>& patterns, std::optional<int> gpu,
                       bool gemm) {
    std::map<std::string, Pruning> pruned;
    for (const auto& [name, as] : patterns)
      pruned[name] = pruning_of(name, weights.at(name)->tensor, as);
    return unlocked([&] {
      return Runtime::make(std::move(graph), tensors_of(weights), pruned, engine_options(gpu, gemm),
                           as_stream(stream));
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
      .def("describe_outputs", &describe_outputs<Engine>)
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
      .def("tune", &tune<Engine>);
}

}  // namespace sateen::python
