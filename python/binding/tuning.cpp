// The tuner's scope, its store and its warnings.
#include "sateen/tuning.h"

#include <nanobind/stl/string.h>

#include <optional>

#include "binding.h"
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

  module.def("tuning_store", &detail::store::summary, Unlocked());
  module.def("set_warning_handler", [](nb::callable handler) {
    python_handler = handler.release();
    set_warning_handler(warn_in_python);
  });
}

}  // namespace sateen::python
