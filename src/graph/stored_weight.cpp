#include "graph/stored_weight.h"

#include "core/support.h"

namespace sateen::detail::graph {

StoredWeight::StoredWeight(std::string name, Array array, std::optional<Pattern> pattern,
                           const std::shared_ptr<OpenFile>& spill)
    : name_(std::move(name)),
      array_(std::move(array)),
      pattern_(pattern),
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

Array StoredWeight::read() const {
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
