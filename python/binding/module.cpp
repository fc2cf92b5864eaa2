// The extension module, with its exceptions and process-wide functions.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <new>
#include <system_error>

#include "binding.h"
#include "sateen/runtime.h"

namespace sateen::python {
namespace {

void bind_errors(nb::module_& module) {
  const nb::exception<DeviceError> device_error(module, "DeviceError", PyExc_RuntimeError);
  device_error.attr("__module__") = "sateen";
  device_error.attr("__doc__") = "The GPU, its driver or NVRTC is missing or has failed.";

  // nanobind would raise ValueError, as it does for every std::invalid_argument.
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const TypeError& error) {
      PyErr_SetString(PyExc_TypeError, error.what());
    } catch (const std::bad_alloc&) {
      PyErr_SetString(PyExc_MemoryError, "sateen: the host is out of memory; pass smaller arrays");
    } catch (const std::system_error& error) {
      // From the number, OSError picks a subclass such as FileNotFoundError.
      const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));
      PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code().value(), message).ptr());
    }
  });
}

void bind_runtime(nb::module_& module) {
  nb::class_<GpuInfo>(module, "GpuInfo")
      .def_ro("name", &GpuInfo::name)
      .def_ro("architecture", &GpuInfo::architecture)
      .def_ro("multiprocessors", &GpuInfo::multiprocessors)
      .def_ro("memory_bytes", &GpuInfo::memory_bytes);
  nb::class_<SystemInfo>(module, "SystemInfo")
      .def_ro("version", &SystemInfo::version)
      .def_ro("instruction_set", &SystemInfo::instruction_set)
      .def_ro("threads", &SystemInfo::threads)
      .def_ro("gpus", &SystemInfo::gpus)
      .def_ro("driver", &SystemInfo::driver)
      .def_ro("compiler", &SystemInfo::compiler)
      .def_ro("gpu_usable", &SystemInfo::gpu_usable)
      .def_ro("cache_directory", &SystemInfo::cache_directory)
      .def_ro("cached_kernels", &SystemInfo::cached_kernels)
      .def_ro("cache_bytes", &SystemInfo::cache_bytes);
  nb::class_<KernelCounts>(module, "KernelCounts")
      .def_ro("compiled", &KernelCounts::compiled)
      .def_ro("read_from_disk", &KernelCounts::read_from_disk);
  nb::enum_<Float32Precision>(module, "Float32Precision")
      .value("ieee", Float32Precision::ieee)
      .value("tf32", Float32Precision::tf32);

  module.def("system_info", &system_info, nb::call_guard<nb::gil_scoped_release>());
  module.def("kernel_counts", &kernel_counts);
  module.def("set_num_threads", &set_num_threads);
  module.def("num_threads", &num_threads);
  module.def("set_float32_precision", &set_float32_precision);
  module.def("float32_precision", &float32_precision);
  module.def("add_nvrtc_directory", &add_nvrtc_directory);
}

}  // namespace
}  // namespace sateen::python

NB_MODULE(_core, module) {
  using namespace sateen::python;
  // Daemon threads and frameworks' caches hold objects at exit, which is no fault to report.
  nb::set_leak_warnings(false);
  module.attr("version") = SATEEN_VERSION;
  module.attr("max_rank") = sateen::kMaxRank;
  bind_errors(module);
  bind_runtime(module);
  bind_view(module);
  bind_epilogue(module);
  bind_sparse(module);
  bind_quantized(module);
  bind_conv_parameters(module);
  bind_operations(module);
  bind_engine(module);
  bind_snapshot(module);
  bind_tuning(module);
}
