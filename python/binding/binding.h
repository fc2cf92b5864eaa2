// The parts of sateen._core. Only the package's own Python code calls them.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>

#include "sateen/tensor.h"

namespace sateen::python {

namespace nb = nanobind;

/// A TensorView that keeps its array alive.
struct View {
  TensorView tensor;
  nb::object owner;
};

inline const TensorView& to_tensor(nb::handle view) { return nb::cast<const View&>(view).tensor; }

inline std::optional<TensorView> to_optional_tensor(nb::handle view) {
  return view.is_none() ? std::nullopt : std::optional(to_tensor(view));
}

/// Python names a device by its GPU's index, and the CPU by None.
inline Device to_device(std::optional<int> gpu) { return gpu ? Device::cuda(*gpu) : Device::cpu(); }
inline std::optional<int> gpu_of(Device device) {
  return device.kind == Device::Kind::cuda ? std::optional(device.index) : std::nullopt;
}

Dims to_dims(const nb::tuple& values);
nb::tuple to_tuple(const Dims& dims);

void bind_view(nb::module_& module);
void bind_epilogue(nb::module_& module);
void bind_sparse(nb::module_& module);
void bind_quantized(nb::module_& module);
void bind_conv_parameters(nb::module_& module);
void bind_operations(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_snapshot(nb::module_& module);
void bind_tuning(nb::module_& module);

}  // namespace sateen::python
