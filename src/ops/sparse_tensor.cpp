#include "ops/checks.h"
#include "ops/sparse_array.h"
#include "plan/devices.h"
#include "sparse/pattern.h"

namespace sateen {
namespace detail {
namespace {

void expand(std::string_view operation, const SparseArray& array, const TensorView& out,
            DType dtype, const Context& context) {
  check_expansion(operation, out, array.view.shape, dtype, array.view.device);
  if (out.shape.product() > 0) sparse_backend_for(out.device).expand(array.matrix, out, context);
}

}  // namespace

SparseTensor SparseArray::wrap(Sparse matrix, const Dims& shape) {
  Dims strides =
      TensorView(matrix.storage.get(), matrix.dtype, {shape.begin(), shape.end() - 1}).strides;
  strides.push_back(0);
  const TensorView view(matrix.storage.get(), matrix.dtype, shape, strides, matrix.device);
  return SparseTensor(std::make_shared<const SparseArray>(SparseArray{std::move(matrix), view}));
}

PortableTensor read_back(const SparseTensor& tensor, const Context& context) {
  const auto& [matrix, view] = SparseArray::of(tensor);
  PortableTensor portable{view.shape, sparse_backend_for(matrix.device).read_back(matrix, context)};
  portable.matrix.form.constant = true;
  return portable;
}

SparseTensor lay_out(const PortableTensor& tensor, Device device, const Context& context) {
  return SparseArray::wrap(sparse_backend_for(device).lay_out(tensor.matrix, device, context),
                           tensor.shape);
}

}  // namespace detail

SparseTensor SparseTensor::empty(const Dims& shape, DType dtype, Device device,
                                 const Context& context) {
  constexpr std::string_view kName = "SparseTensor::empty";
  // There is no memory yet, so any aligned address serves for the checks of type and sizes.
  constexpr float kAnywhere = 0;
  detail::check_has_last_axis(kName, "the tensor", {&kAnywhere, dtype, shape, device});
  return detail::SparseArray::wrap(
      detail::sparse_backend_for(device).allocate(device, dtype, detail::rows_of(shape),
                                                  shape.back(), context),
      shape);
}

Dims SparseTensor::shape() const { return array_->view.shape; }
DType SparseTensor::dtype() const { return array_->matrix.dtype; }
Device SparseTensor::device() const { return array_->matrix.device; }
std::string SparseTensor::pattern() const { return pattern_name(array_->matrix.form.pattern); }
std::size_t SparseTensor::nbytes() const { return array_->matrix.form.bytes; }

void SparseTensor::to_dense(const TensorView& out, const Context& context) const {
  detail::expand("to_dense", *array_, out, dtype(), context);
}

void SparseTensor::mask(const TensorView& out, const Context& context) const {
  detail::expand("mask", *array_, out, DType::boolean, context);
}

SparseTensor SparseTensor::to(Device device, const Context& context) const {
  if (device == this->device()) return *this;
  const Context source = device.kind == Device::Kind::cpu ? context : Context{};
  return detail::lay_out(detail::read_back(*this, source), device, context);
}

}  // namespace sateen
