// A convolution's parameters, read from the forms that Python allows, and the order of its result.
// The core checks their values.
#include "sateen/conv.h"

#include <nanobind/stl/optional.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string_view>

#include "binding.h"
#include "core/support.h"

namespace sateen::python {
namespace {

using detail::concat;

bool is_sequence_of(nb::handle value, std::size_t length) {
  return (nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value)) &&
         nb::len(value) == length;
}

bool is_word(nb::handle value, const char* word) {
  return nb::isinstance<nb::str>(value) && PyUnicode_CompareWithASCIIString(value.ptr(), word) == 0;
}

/// One keyword argument of an operation that has one or two spatial axes.
struct Keyword {
  std::string_view operation;
  std::string_view name;
  nb::handle value;

  template <class Error = TypeError>
  [[noreturn]] void refuse(std::string_view forms) const {
    throw Error(concat(operation, ": ", name, " is ", nb::repr(value).c_str(), "; pass ", forms));
  }

  /// `part` is the value, or one of its items.
  [[nodiscard]] std::int64_t integer_of(nb::handle part, std::string_view forms) const {
    const nb::object whole = nb::steal(PyNumber_Index(part.ptr()));
    if (!whole.is_valid()) PyErr_Clear();
    if (!whole.is_valid() || nb::isinstance<nb::bool_>(part)) refuse(forms);
    std::int64_t result = 0;
    if (!nb::try_cast(whole, result)) refuse<ValueError>("integers that fit in 64 bits");
    return result;
  }

  [[nodiscard]] std::int64_t integer() const { return integer_of(value, "an integer"); }

  [[nodiscard]] std::int64_t single() const {
    return integer_of(is_sequence_of(value, 1) ? nb::object(value[0]) : value, "an integer");
  }

  [[nodiscard]] std::array<std::int64_t, 2> pair_of(nb::handle part, std::string_view forms) const {
    if (is_sequence_of(part, 2)) return {integer_of(part[0], forms), integer_of(part[1], forms)};
    const std::int64_t both = integer_of(part, forms);
    return {both, both};
  }

  [[nodiscard]] std::array<std::int64_t, 2> pair() const {
    return pair_of(value, "an integer, or two as (height, width)");
  }

  [[nodiscard]] Padding sides_of(nb::handle part, std::string_view forms) const {
    if (nb::isinstance<nb::str>(value)) refuse<ValueError>(forms);
    const auto [before, after] = pair_of(part, forms);
    return {before, after};
  }

  [[nodiscard]] Padding sides(std::string_view forms) const {
    if (is_word(value, "valid")) return {};
    return sides_of(is_sequence_of(value, 1) ? nb::object(value[0]) : value, forms);
  }

  [[nodiscard]] std::array<Padding, 2> border(std::string_view forms) const {
    if (is_word(value, "valid")) return {};
    if (is_sequence_of(value, 2)) return {sides_of(value[0], forms), sides_of(value[1], forms)};
    const Padding all = sides_of(value, forms);
    return {all, all};
  }

  [[nodiscard]] bool flag() const {
    if (!nb::isinstance<nb::bool_>(value)) refuse("True or False");
    return value.is(Py_True);
  }

  [[nodiscard]] ConvAlgorithm algorithm() const {
    if (is_word(value, "auto")) return ConvAlgorithm::automatic;
    if (is_word(value, "gemm")) return ConvAlgorithm::gemm;
    if (is_word(value, "winograd")) return ConvAlgorithm::winograd;
    constexpr std::string_view kForms = R"("auto", "gemm" or "winograd")";
    if (nb::isinstance<nb::str>(value)) refuse<ValueError>(kForms);
    refuse(kForms);
  }
};

/// Each of these takes its keywords as one tuple, in the order of the Python function's.
Conv2d read_conv2d(const nb::tuple& values) {
  const auto at = [&](int i, std::string_view name) { return Keyword{"conv2d", name, values[i]}; };
  constexpr std::string_view kPaddings =
      R"(an integer, (height, width), ((top, bottom), (left, right)), "same" or "valid")";
  const bool same = is_word(values[1], "same");
  return {.stride = at(0, "stride").pair(),
          .padding = same ? std::array<Padding, 2>{} : at(1, "padding").border(kPaddings),
          .same_padding = same,
          .dilation = at(2, "dilation").pair(),
          .groups = at(3, "groups").integer(),
          .input_dilation = at(4, "input_dilation").pair(),
          .flip = at(5, "flip").flag(),
          .algorithm = at(6, "algorithm").algorithm()};
}

Conv1d read_conv1d(const nb::tuple& values) {
  const auto at = [&](int i, std::string_view name) { return Keyword{"conv1d", name, values[i]}; };
  constexpr std::string_view kPaddings = R"(an integer, (left, right), "same" or "valid")";
  const bool same = is_word(values[1], "same");
  return {.stride = at(0, "stride").single(),
          .padding = same ? Padding{} : at(1, "padding").sides(kPaddings),
          .same_padding = same,
          .dilation = at(2, "dilation").single(),
          .groups = at(3, "groups").integer(),
          .input_dilation = at(4, "input_dilation").single(),
          .flip = at(5, "flip").flag(),
          .algorithm = at(6, "algorithm").algorithm()};
}

ConvTranspose2d read_conv_transpose2d(const nb::tuple& values) {
  const auto at = [&](int i, std::string_view name) {
    return Keyword{"conv_transpose2d", name, values[i]};
  };
  constexpr std::string_view kPaddings =
      R"(an integer, (height, width), ((top, bottom), (left, right)) or "valid")";
  return {.stride = at(0, "stride").pair(),
          .padding = at(1, "padding").border(kPaddings),
          .output_padding = at(2, "output_padding").pair(),
          .dilation = at(3, "dilation").pair(),
          .groups = at(4, "groups").integer(),
          .flip = at(5, "flip").flag(),
          .algorithm = at(6, "algorithm").algorithm()};
}

/// PyTorch's test: the strides grow from the channels through the width and the height to the
/// images. Nothing if they do not, but the array has one channel or one place, and so no order.
std::optional<bool> is_channels_last(const View& view, int spatial_axes) {
  const Dims& shape = view.tensor.shape;
  const auto stride = [&](int axis) { return std::abs(view.tensor.strides[axis]); };
  const int channels = shape.size() - 1 - spatial_axes;
  if (channels < 0) return false;

  bool grows = stride(channels) > 0;
  std::int64_t extent = stride(channels) * shape[channels];
  std::int64_t places = 1;
  for (int axis = shape.size() - 1; axis > channels; --axis) {
    grows = grows && stride(axis) >= extent;
    extent = stride(axis) * shape[axis];
    places *= shape[axis];
  }
  if (grows && extent > stride(channels) && (channels == 0 || stride(0) >= extent)) return true;
  if (shape[channels] == 1 || places == 1) return std::nullopt;
  // The images of a batch may be one image repeated, and an axis of size 1 may have any stride.
  for (int axis = channels + 1; axis < shape.size(); ++axis) {
    if (shape[axis] > 1 && stride(axis) <= stride(channels)) return false;
  }
  return stride(channels) > 0;
}

}  // namespace

void bind_conv_parameters(nb::module_& module) {
  const nb::class_<Conv2d> conv2d(module, "Conv2d");
  const nb::class_<Conv1d> conv1d(module, "Conv1d");
  const nb::class_<ConvTranspose2d> conv_transpose2d(module, "ConvTranspose2d");
  module.def("conv2d_parameters", &read_conv2d);
  module.def("conv1d_parameters", &read_conv1d);
  module.def("conv_transpose2d_parameters", &read_conv_transpose2d);
  module.def("is_channels_last", &is_channels_last);
}

}  // namespace sateen::python
