// The operations. Each takes its own arguments as one tuple, then those that all of them share.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "handles.h"
#include "ops/drafts.h"
#include "ops/prepared.h"
#include "plan/devices.h"
#include "sateen/attention.h"
#include "sateen/conv.h"
#include "sateen/linear.h"
#include "sateen/matmul.h"
#include "sateen/norm.h"

namespace sateen::python {
namespace {

const SparseTensor& to_sparse(nb::handle tensor) {
  return nb::cast<const SparseHandle&>(tensor).value;
}

Weight to_weight(nb::handle weight) {
  if (nb::isinstance<View>(weight)) return to_tensor(weight);
  if (nb::isinstance<PackedHandle>(weight)) return nb::cast<const PackedHandle&>(weight).value;
  if (nb::isinstance<SparseHandle>(weight)) return to_sparse(weight);
  return nb::cast<const QuantizedHandle&>(weight).value;
}

Dims shape_of(nb::handle array) {
  if (nb::isinstance<View>(array)) return to_tensor(array).shape;
  if (nb::isinstance<PackedHandle>(array))
    return nb::cast<const PackedHandle&>(array).value.shape();
  if (nb::isinstance<SparseHandle>(array)) return to_sparse(array).shape();
  return nb::cast<const QuantizedHandle&>(array).value.shape();
}

Device device_of(const TensorView& view) { return view.device; }
Device device_of(const SparseTensor& tensor) { return tensor.device(); }

/// Defines `name(inputs, out, epilogue, config, adapter, stream)`, which calls
/// `operation(arguments..., out, options)` without the GIL. `convert(inputs, use)` passes the
/// arguments to `use`. `out` is a view, or a tuple of views and sparse tensors.
template <class Operation, class Convert>
void define(nb::module_& module, const char* name, Operation operation, Convert convert) {
  const auto call = [=](const nb::tuple& inputs, Outputs out, const Epilogue& epilogue,
                        std::string config, nb::handle adapter, std::uintptr_t stream) {
    return convert(inputs, [&](const auto& first, const auto&... others) {
      FrameworkAllocator allocator(adapter, device_of(first));
      const Options options{epilogue, make_context(stream, &allocator), std::move(config)};
      const nb::gil_scoped_release unlocked;
      return operation(first, others..., out, options);
    });
  };
  module.def(name, [=](const nb::tuple& inputs, nb::handle out, const Epilogue& epilogue,
                       std::string config, nb::handle adapter, std::uintptr_t stream) {
    if (nb::isinstance<View>(out)) {
      return call(inputs, to_tensor(out), epilogue, std::move(config), adapter, stream);
    }
    std::vector<Output> outputs;
    for (const nb::handle each : out) {
      outputs.push_back(nb::isinstance<View>(each) ? Output(to_tensor(each)) : to_sparse(each));
    }
    return call(inputs, outputs, epilogue, std::move(config), adapter, stream);
  });
}

/// Suits to `define` a function of three arrays whose parameters follow its outputs.
template <class Function>
auto parameters_last(Function function) {
  return [=](const auto& a, const auto& b, const auto& c, const auto& parameters, Outputs out,
             const Options& options) { return function(a, b, c, out, parameters, options); };
}

void bind_linear(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    const nb::handle x = inputs[0];
    const Weight weight = to_weight(inputs[1]);
    const std::optional<TensorView> bias = to_optional_tensor(inputs[2]);
    return nb::isinstance<View>(x) ? use(to_tensor(x), weight, bias)
                                   : use(to_sparse(x), weight, bias);
  };
  const auto run = [](const auto&... arguments) { linear(arguments...); };
  const auto explain = [](const auto&... arguments) { return explain_linear(arguments...); };
  define(module, "linear", run, convert);
  define(module, "explain_linear", explain, convert);
  // For the benchmark: x's memory holds its tokens as the GPU's rounding pass would write them.
  const auto run_rounded = [](const auto& x, const Weight& weight, const auto& bias, Outputs out,
                              const Options& options) {
    detail::Draft draft = detail::draft_linear(x, weight, bias, out, options.epilogue);
    auto& product = std::get<detail::Product>(draft.parts.at(0));
    product.a.rounding = detail::backend_for(product.device).rounding_for(product);
    if (!product.a.rounding) throw ValueError("linear: this product takes no rounded tokens");
    detail::run(std::move(draft), options);
  };
  define(module, "linear_of_rounded", run_rounded, convert);
  module.def("linear_shape", [](nb::handle x, nb::handle weight) {
    return to_tuple(linear_shape(shape_of(x), shape_of(weight)));
  });
}

void bind_matmul(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    return use(to_tensor(inputs[0]), to_tensor(inputs[1]));
  };
  define(module, "matmul", &matmul, convert);
  define(module, "explain_matmul", &explain_matmul, convert);
  module.def("matmul_shape", [](const View& a, const View& b) {
    return to_tuple(matmul_shape(a.tensor.shape, b.tensor.shape));
  });
}

/// Defines `name`, `explain_name` and `name_shape`.
template <class Parameters, class Run, class Explain>
void bind_conv(nb::module_& module, const std::string& name, Run run, Explain explain,
               Dims (*shape)(const Dims&, const Dims&, const Parameters&)) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    return use(to_tensor(inputs[0]), to_weight(inputs[1]), to_optional_tensor(inputs[2]),
               nb::cast<const Parameters&>(inputs[3]));
  };
  define(module, name.c_str(), parameters_last(run), convert);
  define(module, ("explain_" + name).c_str(), parameters_last(explain), convert);
  module.def((name + "_shape").c_str(),
             [=](const View& x, nb::handle weight, const Parameters& conv) {
               return to_tuple(shape(x.tensor.shape, shape_of(weight), conv));
             });
}

void bind_attention(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    return use(to_tensor(inputs[0]), to_tensor(inputs[1]), to_tensor(inputs[2]),
               AttentionParameters{.mask = to_optional_tensor(inputs[3]),
                                   .causal = nb::cast<bool>(inputs[4]),
                                   .key_lengths = to_optional_tensor(inputs[5]),
                                   .scale = nb::cast<std::optional<double>>(inputs[6])});
  };
  define(module, "attention", parameters_last(&attention), convert);
  define(module, "explain_attention", parameters_last(&explain_attention), convert);
  module.def("attention_shape", [](const nb::tuple& q, const nb::tuple& k, const nb::tuple& v) {
    return to_tuple(attention_shape(to_dims(q), to_dims(k), to_dims(v)));
  });
}

void bind_layer_norm(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    return use(to_tensor(inputs[0]), to_optional_tensor(inputs[1]), to_optional_tensor(inputs[2]),
               nb::cast<double>(inputs[3]));
  };
  define(module, "layer_norm", parameters_last(&layer_norm), convert);
  define(module, "explain_layer_norm", parameters_last(&explain_layer_norm), convert);
}

void bind_rms_norm(nb::module_& module) {
  const auto convert = [](const nb::tuple& inputs, const auto& use) {
    return use(to_tensor(inputs[0]), to_optional_tensor(inputs[1]), nb::cast<double>(inputs[2]));
  };
  const auto eps_last = [](auto function) {
    return
        [=](const TensorView& x, const std::optional<TensorView>& weight, double eps, Outputs out,
            const Options& options) { return function(x, weight, out, eps, options); };
  };
  define(module, "rms_norm", eps_last(&rms_norm), convert);
  define(module, "explain_rms_norm", eps_last(&explain_rms_norm), convert);
}

void bind_pack(nb::module_& module) {
  PackedHandle::bind(module, "Packed");
  module.def("pack", [](nb::handle adapter, std::uintptr_t stream, const View& weight) {
    return PackedHandle::make(adapter, weight.tensor.device, stream,
                              [&](const Context& context) { return pack(weight.tensor, context); });
  });
}

}  // namespace

void bind_operations(nb::module_& module) {
  nb::class_<Explanation>(module, "Explanation")
      .def_ro("kernel", &Explanation::kernel)
      .def_ro("config", &Explanation::config)
      .def_ro("candidates", &Explanation::candidates)
      .def_ro("steps", &Explanation::steps)
      .def_ro("tuned", &Explanation::tuned)
      .def_ro("launches", &Explanation::launches)
      .def_ro("workspace_bytes", &Explanation::workspace_bytes)
      .def_ro("microseconds", &Explanation::microseconds);
  bind_pack(module);
  bind_linear(module);
  bind_matmul(module);
  bind_conv(module, "conv2d", &conv2d, &explain_conv2d, &conv2d_shape);
  bind_conv(module, "conv1d", &conv1d, &explain_conv1d, &conv1d_shape);
  bind_conv(module, "conv_transpose2d", &conv_transpose2d, &explain_conv_transpose2d,
            &conv_transpose2d_shape);
  bind_attention(module);
  bind_layer_norm(module);
  bind_rms_norm(module);
}

}  // namespace sateen::python
