// What every operation does with its epilogue and its outputs: lowers the one and checks both.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/problem.h"
#include "epilogue/lower.h"
#include "sateen/options.h"

namespace sateen::detail {

/// One of an operation's own arrays, which it has checked.
struct Input {
  enum class Role : std::uint8_t {
    /// No output may overlap it.
    factor,
    /// An output may be the very same view.
    in_place,
    /// The epilogue's product is multiplied by it, or has it added.
    scale,
    bias,
  };

  Input() = default;
  /// `view` is null for an array that is absent.
  Input(std::string_view name, const TensorView* view, Role role = Role::factor)
      : name(name), view(view), data(view != nullptr ? view->data : nullptr), role(role) {}
  Input(std::string_view name, const std::optional<TensorView>& view, Role role = Role::factor)
      : Input(name, view ? &*view : nullptr, role) {}

  std::string_view name;
  /// Null also for a packed or sparse array, which nothing else can overlap.
  const TensorView* view = nullptr;
  void* data = nullptr;
  Role role = Role::factor;
  const SparseForm* sparse = nullptr;
};

/// The problems that do a call's work, before they are planned.
struct Draft {
  std::string_view operation;
  /// Of each value: the inputs in the order of the signature, the outputs, and then the distinct
  /// arrays that the epilogue loads.
  std::vector<void*> addresses;
  /// They run in order. Usually there is one.
  std::vector<Problem> parts;
  /// Whether the result has no elements, so that the parts only write sums over nothing.
  bool empty = false;
};

/// A checked call. It refers to the caller's arguments.
class Call {
 public:
  /// `shape` is that of the product that the epilogue sees. The first input is on `device`.
  Call(std::string_view operation, Device device, const Dims& shape, std::vector<Input> inputs,
       const Outputs& outputs, const Epilogue& epilogue);

  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] bool empty() const { return shape_.product() == 0; }
  [[nodiscard]] const Lowered& epilogue() const { return epilogue_; }

  /// Refuses an epilogue that works along the last axis, for an operation on images.
  void check_channels_can_be_columns() const;

  /// Of the outputs, the operands and then the indices, along the axes of the epilogue's shape.
  void append_strides(std::vector<Dims>& strides) const;

  /// Fills in all of the problem but its sizes, and takes the program for it. `place(i)` gives the
  /// strides, in the problem's axes, of the ith array of `append_strides`.
  template <class Place>
  void finish(ProblemBase& problem, Place place) {
    std::size_t array = 0;
    for (std::size_t i = 0; i < outputs_.size(); ++i) problem.outputs.push_back(place(array++));
    for (std::size_t i = 0; i < epilogue_.operands.size(); ++i) {
      problem.operands.push_back(place(array++));
    }
    for (std::size_t i = 0; i < epilogue_.indices.size(); ++i) {
      problem.indices.push_back(place(array++));
    }
    bind(problem);
  }

  [[nodiscard]] Draft draft(Problem problem) const;
  [[nodiscard]] Draft draft(std::vector<Problem> parts) const;
  /// For a call that is `empty`.
  [[nodiscard]] Draft empty_draft() const;

 private:
  void check_output(std::size_t i) const;
  void check_operand(const Lowered::Operand& operand) const;
  void bind(ProblemBase& problem);
  [[nodiscard]] int output_value(std::size_t i) const {
    return static_cast<int>(inputs_.size() + i);
  }

  std::string_view operation_;
  Device device_;
  Dims shape_;
  std::vector<Input> inputs_;
  const Outputs& outputs_;
  Values values_;
  Lowered epilogue_;
};

/// The strides with which `view` is read when broadcast to `shape`: zero on axes of one entry.
Dims broadcast_strides(const TensorView& view, const Dims& shape);

bool broadcasts_to(const Dims& shape, const Dims& target);
/// By NumPy's rules; empty if they do not allow it.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);

}  // namespace sateen::detail
