#include "graph/stored_weight.h"

#include "core/backend.h"
#include "graph/builder.h"
#include "graph/schedule/evaluate.h"
#include "graph/shapes.h"

namespace sateen::detail::graph {
namespace {

/// The checksum would miss changes as regular as two flipped signs.
std::size_t hash_of(const Array& array) { return std::hash<std::string_view>()(array.bytes()) | 1; }

}  // namespace

Dims Pruning::shape_in_model(const Dims& matrix) const {
  if (shape == Shape::transposed) return permuted(matrix, {1, 0});
  return shape == Shape::filter ? joined(matrix, {1, 1}) : matrix;
}

TensorView Pruning::as_matrix(TensorView in_model) const {
  if (shape == Shape::matrix) return in_model;
  const Dims axes = shape == Shape::transposed ? Dims{1, 0} : Dims{0, 1};
  in_model.shape = permuted(part(in_model.shape, 0, 2), axes);
  in_model.strides = permuted(part(in_model.strides, 0, 2), axes);
  return in_model;
}

StoredWeight::StoredWeight(std::string name, Array array, std::optional<Pruning> pruning,
                           const std::shared_ptr<OpenFile>& spill)
    : name_(std::move(name)),
      array_(std::move(array)),
      pruning_(pruning),
      checksum_(checksum_of(array_.bytes())),
      verified_(true) {
  constexpr std::size_t kWorthSpilling = 1 << 16;
  if (!spill || array_.size_in_bytes() < kWorthSpilling) return;
  if (const auto offset = spill->append(array_.bytes())) {
    place_ = {spill, *offset};
    array_.storage.reset();
  }
}

StoredWeight::StoredWeight(std::string name, DType dtype, const Dims& shape, InFile place,
                           Checksum checksum)
    : name_(std::move(name)),
      array_{dtype, shape, {}},
      place_(std::move(place)),
      checksum_(checksum) {}

StoredWeight::StoredWeight(const Borrowed& borrowed, std::optional<Pruning> pruning)
    : array_{borrowed.view.dtype, borrowed.view.shape, {}},
      pruning_(pruning),
      borrowed_(borrowed),
      verified_(true) {
  if (borrowed_->live && shape().product() > 0 && address_in_place() == nullptr) {
    reject("a live weight must be aligned, and have no gaps");
  }
}

void* StoredWeight::address_in_place() const {
  if (!borrowed_) return nullptr;
  const TensorView& view = borrowed_->view;
  // A schedule's choices on a GPU assume aligned buffers.
  const bool aligned = view.device == Device::cpu() ||
                       reinterpret_cast<std::uintptr_t>(view.data) % kPlanAlignment == 0;
  return aligned && is_row_major(view.shape, view.strides) ? view.data : nullptr;
}

std::size_t StoredWeight::hash_now() const {
  void* const address = borrowed_->view.device == Device::cpu() ? address_in_place() : nullptr;
  return hash_of(address != nullptr ? Array{dtype(), shape(), unowned(address)}
                                    : copy_to_host(borrowed_->view, nullptr));
}

void StoredWeight::note_copy() const {
  if (hash_ == 0) hash_ = hash_now();
}

bool StoredWeight::is_current() const { return hash_ == 0 || hash_ == hash_now(); }

Array StoredWeight::read() const {
  if (borrowed_) {
    Array array = copy_to_host(borrowed_->view, nullptr);
    if (hash_ == 0) hash_ = hash_of(array);
    return array;
  }
  if (!place_.file) return array_;
  Array array = Array::empty(dtype(), shape());
  if (!place_.file->read(place_.offset, {array.data(), array.size_in_bytes()}) ||
      checksum_of(array.bytes()) != checksum_) {
    throw DamagedFile(concat("the weight \"", name_, "\" is damaged",
                             verified_ ? ": its file was overwritten while the engine had it open; "
                                         "load it again"
                                       : ""));
  }
  verified_ = true;
  return array;
}

void StoredWeight::verify() const {
  if (!verified_) static_cast<void>(read());
}

}  // namespace sateen::detail::graph
