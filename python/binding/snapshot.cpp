// Tells whether any byte of a framework's bookkeeping has changed, without knowing what it means.
#include <malloc.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "binding.h"

namespace sateen::python {
namespace {

class Snapshot {
 public:
  /// `blocks` are the addresses of objects on the heap.
  Snapshot(const nb::list& objects, const std::vector<std::uintptr_t>& blocks) {
    for (const nb::handle object : objects) {
      objects_.push_back(object.ptr());
      add(object.ptr(), nb::cast<std::size_t>(object.type().attr("__basicsize__")));
    }
    for (const std::uintptr_t address : blocks) {
      void* const block = reinterpret_cast<void*>(address);
      add(block, malloc_usable_size(block));
    }
  }

  /// It stops at the first difference, so a block need only live as long as one before points to
  /// it.
  [[nodiscard]] bool matches(const nb::list& objects) const {
    if (objects.size() != objects_.size()) return false;
    for (std::size_t i = 0; i < objects_.size(); ++i) {
      if (objects[i].ptr() != objects_[i]) return false;
    }
    const char* seen = bytes_.data();
    for (const std::span<const char> region : regions_) {
      if (std::memcmp(region.data(), seen, region.size()) != 0) return false;
      seen += region.size();
    }
    return true;
  }

 private:
  /// Both kinds of object begin with their type and their count of references.
  static constexpr std::size_t kHeaderBytes = 16;

  void add(const void* object, std::size_t size) {
    const std::span whole(static_cast<const char*>(object), size);
    const std::span region = regions_.emplace_back(whole.subspan(std::min(size, kHeaderBytes)));
    bytes_.insert(bytes_.end(), region.begin(), region.end());
  }

  std::vector<const PyObject*> objects_;
  std::vector<std::span<const char>> regions_;
  std::vector<char> bytes_;
};

}  // namespace

void bind_snapshot(nb::module_& module) {
  nb::class_<Snapshot>(module, "Snapshot")
      .def(nb::init<const nb::list&, const std::vector<std::uintptr_t>&>())
      .def("matches", &Snapshot::matches);
}

}  // namespace sateen::python
