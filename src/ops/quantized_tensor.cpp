#include "ops/quantized_tensor.h"

#include <list>

#include "ops/checks.h"
#include "ops/on_host.h"
#include "plan/devices.h"
#include "quant/codes.h"
#include "quant/parts.h"
#include "quant/rounding.h"

namespace sateen {
namespace detail {
namespace {

/// Puts the operation's name before the cause of any refusal.
Codes made_by(std::string_view operation, auto make) {
  try {
    return make();
  } catch (const TypeError& cause) {
    refuse<TypeError>(operation, cause.what());
  } catch (const ValueError& cause) {
    refuse(operation, cause.what());
  }
}

}  // namespace

Codes read_back(const QuantizedTensor& tensor, const Context& context) {
  const Quantized& weight = Quantized::of(tensor);
  Codes codes = blank_codes(weight.shape, weight.dtype, weight.form);
  quantized_backend_for(weight.device).read_back(weight, codes, context);
  return codes;
}

QuantizedTensor lay_out(const Codes& codes, Device device, const Context& context) {
  return Quantized::wrap(quantized_backend_for(device).lay_out(codes, device, context));
}

TensorView view_beside(const Quantized& weight, const TensorView& x) {
  Dims strides = {1};
  while (strides.size() < weight.shape.size()) strides.push_back(0);
  return {weight.storage.get(), x.dtype, weight.shape, strides, weight.device};
}

}  // namespace detail

Dims QuantizedTensor::shape() const { return weight_->shape; }
DType QuantizedTensor::dtype() const { return weight_->dtype; }
Device QuantizedTensor::device() const { return weight_->device; }
Quantization QuantizedTensor::quantization() const { return quantization_of(weight_->form); }
std::string QuantizedTensor::pattern() const { return weight_->form.two_of_four ? "2:4" : ""; }
std::size_t QuantizedTensor::nbytes() const { return weight_->form.bytes; }

void QuantizedTensor::to_dense(const TensorView& out, const Context& context) const {
  detail::check_expansion("to_dense", out, shape(), dtype(), device());
  if (out.shape.product() > 0)
    detail::quantized_backend_for(device()).expand(*weight_, out, context);
}

QuantizedTensor QuantizedTensor::to(Device device, const Context& context) const {
  if (device == this->device()) return *this;
  const Context source = device.kind == Device::Kind::cpu ? context : Context{};
  return detail::lay_out(detail::read_back(*this, source), device, context);
}

QuantizedTensor quantize(const TensorView& weight, const Quantization& quantization,
                         const Context& context) {
  detail::check_floating("quantize", "weight", weight);
  const detail::Codes codes = detail::made_by("quantize", [&] {
    detail::QuantizedForm form = detail::form_for(weight.shape, quantization);
    // Sixteen codes are too few to spend any on a side that a group does not reach.
    form.has_zero_points = form.format == QuantizedFormat::int4;
    std::vector<std::byte> buffer;
    return round_to_codes(detail::on_host(weight, buffer, context), form);
  });
  return detail::lay_out(codes, weight.device, context);
}

QuantizedTensor quantize(const SparseTensor& weight, const Quantization& quantization,
                         const Context& context) {
  const detail::Codes codes = detail::made_by("quantize", [&] {
    const Dims shape = weight.shape();
    if (weight.pattern() != "2:4" || shape.size() != 2) {
      throw ValueError(detail::concat("the weight is ", weight.pattern(), " of shape ", shape,
                                      "; only a 2:4 matrix stays sparse, so pass its to_dense()"));
    }
    const detail::QuantizedForm form = detail::form_for(shape, quantization);
    std::vector<std::byte> buffer(shape.product() * size_of(weight.dtype()));
    const TensorView dense(buffer.data(), weight.dtype(), shape);
    weight.to(Device::cpu(), context).to_dense(dense);
    return without_zeros(round_to_codes(dense, form));
  });
  return detail::lay_out(codes, weight.device(), context);
}

QuantizedTensor from_parts(const QuantizedParts& parts, const Quantization& quantization,
                           Device device, const Context& context) {
  constexpr std::string_view kName = "from_parts";
  QuantizedParts own = parts;
  std::list<std::vector<std::byte>> buffers;
  const auto fetch = [&](std::string_view name, TensorView& view) {
    detail::check_view(kName, name, view);
    view = detail::on_host(view, buffers.emplace_back(), context);
  };
  fetch("codes", own.codes);
  fetch("scales", own.scales);
  if (own.zero_points) fetch("zero_points", *own.zero_points);
  if (own.order) fetch("order", *own.order);
  const auto gather = [&] { return detail::gather_parts(own, quantization); };
  return detail::lay_out(detail::made_by(kName, gather), device, context);
}

}  // namespace sateen
