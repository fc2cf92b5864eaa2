// What every operation takes beside its arrays, and what it can say about its plan.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "sateen/context.h"
#include "sateen/epilogue.h"
#include "sateen/sparse.h"

namespace sateen {

/// Where one result goes: a SparseTensor if the result is `sparsify`'s, else an array.
using Output = std::variant<TensorView, SparseTensor>;

/// An argument that takes one output, or one for each of the epilogue's results: `{y, norms}`.
/// It refers to the caller's objects, so pass it straight to a call and do not keep it.
class Outputs {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Outputs(const TensorView& view) : views_(&view, 1) {}
  Outputs(const SparseTensor& tensor) : tensor_(&tensor) {}
  Outputs(std::initializer_list<Output> outputs) : mixed_(outputs.begin(), outputs.size()) {}
  Outputs(const std::vector<TensorView>& views) : views_(views) {}
  Outputs(const std::vector<Output>& outputs) : mixed_(outputs) {}
  // NOLINTEND(google-explicit-constructor)

  [[nodiscard]] std::size_t size() const {
    return tensor_ != nullptr ? 1 : views_.size() + mixed_.size();
  }

  /// For each output below `size()`, one of these is null.
  [[nodiscard]] const TensorView* view(std::size_t i) const {
    if (!mixed_.empty()) return std::get_if<TensorView>(&mixed_[i]);
    return tensor_ != nullptr ? nullptr : &views_[i];
  }
  [[nodiscard]] const SparseTensor* sparse(std::size_t i) const {
    return mixed_.empty() ? tensor_ : std::get_if<SparseTensor>(&mixed_[i]);
  }

 private:
  // At most one of the three is in use.
  std::span<const TensorView> views_;
  const SparseTensor* tensor_ = nullptr;
  std::span<const Output> mixed_;
};

struct Options {
  Epilogue epilogue = {};
  Context context = {};
  /// One of Explanation::candidates; empty leaves the choice to the planner.
  std::string config = {};
};

/// How a call would run.
struct Explanation {
  /// The kernel family, such as "wgmma".
  std::string kernel;
  /// The family with its tile and schedule, as Options::config takes it.
  std::string config;
  /// Every valid configuration, the cost model's favourite first.
  std::vector<std::string> candidates;
  /// What runs, in order: a relayout of an operand shows here.
  std::vector<std::string> steps;
  /// Whether the choice comes from the tuning store.
  bool tuned = false;
  int launches = 0;
  std::size_t workspace_bytes = 0;
  /// The cost model's estimate: good for comparing plans on one device, and no more.
  double microseconds = 0;
};

}  // namespace sateen
