// The tuner's scope, its store and its warnings, and trials of the cost model's constants.
#include "sateen/tuning.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <memory>
#include <optional>

#include "binding.h"
#include "plan/devices.h"
#include "plan/interruption.h"
#include "plan/scope.h"
#include "plan/store.h"

namespace sateen::python {
namespace {

/// Never released: another thread may warn while the interpreter shuts down.
nb::handle python_handler;

/// Messages may quote a path or a damaged file, which need not be UTF-8.
nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void warn_in_python(const std::string& message) {
  const nb::gil_scoped_acquire gil;
  python_handler(to_bytes(message));
}

void run_signal_handlers() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

struct OpenScope {
  std::optional<TuningScope> scope{std::in_place};
};

/// `explain` must run nothing, or a plan that the trial chose would be cached.
auto try_costs(std::vector<double> constants, const nb::callable& explain) {
  detail::CostTrial trial{std::move(constants)};
  const auto end = [](detail::CostTrial* /*ended*/) { detail::cost_trial = nullptr; };
  const std::unique_ptr<detail::CostTrial, decltype(end)> scope(detail::cost_trial = &trial, end);
  explain();
  return std::move(trial.rankings);
}

}  // namespace

void bind_tuning(nb::module_& module) {
  using detail::store::Summary;
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;

  detail::interruption_check = run_signal_handlers;
  nb::class_<OpenScope>(module, "TuningScope")
      .def(nb::init<>(), Unlocked())
      .def("close", [](OpenScope& self) { self.scope.reset(); });
  nb::class_<Summary>(module, "TuningStore")
      .def_prop_ro("path", [](const Summary& self) { return to_bytes(self.path); })
      .def_ro("entries", &Summary::entries)
      .def_ro("damaged", &Summary::damaged)
      .def_ro("unsaved", &Summary::unsaved)
      .def_prop_ro("fault", [](const Summary& self) { return to_bytes(self.fault); });

  nb::class_<detail::CostsInUse>(module, "Costs")
      .def_ro("device", &detail::CostsInUse::device)
      .def_ro("kin", &detail::CostsInUse::kin)
      .def_ro("constants", &detail::CostsInUse::constants);

  module.def("costs_in_use",
             [](bool gpu) { return detail::costs_in_use(gpu ? Device::cuda() : Device::cpu()); });
  module.def("try_costs", &try_costs);
  module.def("tuning_store", &detail::store::summary, Unlocked());
  module.def("set_warning_handler", [](nb::callable handler) {
    python_handler = handler.release();
    set_warning_handler(warn_in_python);
  });
}

}  // namespace sateen::python
