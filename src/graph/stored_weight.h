// A weight as the model has it. Kernels use forms that are made from this one, which therefore
// rests in a file, where it takes no memory, until a form is needed or the engine is saved. A
// borrowed one stays in the memory of the framework that owns it.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "core/sparse.h"
#include "graph/array.h"
#include "io/checksum.h"
#include "io/open_file.h"

namespace sateen::detail::graph {

/// A pruned weight is stored as the [N, K] matrix that has the pattern.
struct Pruning {
  /// What the model has instead: that matrix, its transpose, or a filter of [N, K, 1, 1].
  enum class Shape : std::uint8_t { matrix, transposed, filter };

  Pattern pattern;
  Shape shape = Shape::matrix;

  [[nodiscard]] Dims shape_in_model(const Dims& matrix) const;
  [[nodiscard]] TensorView as_matrix(TensorView in_model) const;
};

class StoredWeight {
 public:
  struct InFile {
    std::shared_ptr<const OpenFile> file;
    std::uint64_t offset = 0;
  };

  struct Borrowed {
    /// It must outlive the weight and all that is made from it.
    TensorView view;
    /// The model sees the view with its axes in this order, unless it is pruned.
    Dims axes;
    /// Whether it may change at any time. It is then a state, which is read and written in place.
    bool live = false;
  };

  /// The elements move to the end of `spill` if they are many and it takes them.
  StoredWeight(std::string name, Array array, std::optional<Pruning> pruning,
               const std::shared_ptr<OpenFile>& spill);
  StoredWeight(std::string name, DType dtype, const Dims& shape, InFile place, Checksum checksum);
  /// Throws ValueError if it is live and cannot be read in place.
  StoredWeight(const Borrowed& borrowed, std::optional<Pruning> pruning);

  /// Throws ValueError if the file no longer holds it. The result must not be written to.
  [[nodiscard]] Array read() const;
  /// Reads it, unless that has been done.
  void verify() const;

  [[nodiscard]] const std::optional<Borrowed>& borrowed() const { return borrowed_; }
  /// Null unless kernels can read it where it lies.
  [[nodiscard]] void* address_in_place() const;
  /// For whatever copies it from there.
  void note_copy() const;
  /// Whether all that has been made from a borrowed weight is up to date. It reads every element.
  [[nodiscard]] bool is_current() const;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] DType dtype() const { return array_.dtype; }
  [[nodiscard]] const Dims& shape() const { return array_.shape; }
  [[nodiscard]] const std::optional<Pruning>& pruning() const { return pruning_; }
  [[nodiscard]] Checksum checksum() const { return checksum_; }
  /// Tells it from every other in the process.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }

 private:
  [[nodiscard]] std::size_t hash_now() const;

  static inline std::atomic<std::uint64_t> latest_serial = 0;

  std::string name_;
  /// It has no storage if the elements are in a file.
  Array array_;
  std::optional<Pruning> pruning_;
  InFile place_;
  Checksum checksum_ = {};
  std::optional<Borrowed> borrowed_;
  /// Of a borrowed weight when it was first read; 0 before.
  mutable std::atomic<std::size_t> hash_ = 0;
  std::uint64_t serial_ = ++latest_serial;
  mutable std::atomic<bool> verified_ = false;
};

using Weights = std::map<std::string, std::shared_ptr<const StoredWeight>>;

}  // namespace sateen::detail::graph
