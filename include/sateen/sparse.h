// V:N:M sparse tensors.
//
// A pattern is "2:4", which keeps two of every four neighbours along the last axis, or "V:2:M",
// which keeps four columns in each block of V rows by M columns, and two of those in each row. V is
// 16, 32, 64, 128 or 256, and M is 4 to 256. The leading axes, in row-major order, are the rows.
//
// On a GPU, storage comes from `context.allocator` if there is one, which must outlive the tensor.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "sateen/context.h"
#include "sateen/tensor.h"

namespace sateen {

namespace detail {
struct SparseArray;
}

/// A compressed array with at least one axis, laid out for its device. Copies share the storage.
class SATEEN_API SparseTensor {
 public:
  /// A move copies too, so no handle is ever empty.
  SparseTensor(const SparseTensor&) = default;
  SparseTensor& operator=(const SparseTensor&) = default;

  /// A "2:4" tensor for a `sparsify` result to be written to, as often as needed. Tensors that are
  /// made in any other way are constant.
  static SparseTensor empty(const Dims& shape, DType dtype, Device device = {},
                            const Context& context = {});

  [[nodiscard]] Dims shape() const;
  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Device device() const;
  [[nodiscard]] std::string pattern() const;
  /// The size of the storage: values, indices and padding.
  [[nodiscard]] std::size_t nbytes() const;

  /// Writes the values, and zeros between them, to an array of this shape, type and device.
  void to_dense(const TensorView& out, const Context& context = {}) const;
  /// Writes whether each place is kept to a boolean array of this shape and device.
  void mask(const TensorView& out, const Context& context = {}) const;

  /// This tensor if it is on `device`, else a copy, which is waited for. Between two GPUs the
  /// context is the destination's, and the source is read on its default stream.
  [[nodiscard]] SparseTensor to(Device device, const Context& context = {}) const;

 private:
  friend struct detail::SparseArray;
  explicit SparseTensor(std::shared_ptr<const detail::SparseArray> array)
      : array_(std::move(array)) {}

  std::shared_ptr<const detail::SparseArray> array_;
};

namespace sparse {

/// Keeps the elements with the highest `scores`, an array of the same shape, or else the largest
/// magnitudes. A block keeps the columns with the largest sums of scores. Of equals the first wins,
/// so all devices agree. GPU work is queued and not waited for.
SATEEN_API SparseTensor prune(const TensorView& dense, std::string_view pattern,
                              const std::optional<TensorView>& scores = {},
                              const Context& context = {});

/// Compresses an array that already has the pattern's zeros, or throws ValueError naming a block
/// that does not. It waits for the stream.
SATEEN_API SparseTensor from_dense(const TensorView& dense, std::string_view pattern,
                                   const Context& context = {});

}  // namespace sparse

/// Writes a safetensors file that any device can load. Readers see the old file or the whole new
/// one. Throws std::system_error if it cannot be written.
SATEEN_API void save(const std::filesystem::path& path,
                     const std::map<std::string, SparseTensor>& tensors,
                     const Context& context = {});

/// Throws std::system_error if the file cannot be read, and ValueError if a size, offset or index
/// in it is wrong.
SATEEN_API std::map<std::string, SparseTensor> load(const std::filesystem::path& path,
                                                    Device device = {},
                                                    const Context& context = {});

}  // namespace sateen
