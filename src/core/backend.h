// What the planner asks of a device.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "core/problem.h"
#include "sateen/context.h"

namespace sateen::detail {

/// One way to run a problem. It is cached and shared between threads, and serves every problem
/// that differs only in its scalars and in addresses of the same alignment (up to 16 bytes).
class Plan {
 public:
  virtual ~Plan() = default;

  /// Does what the first run would otherwise do slowly, such as compiling. It touches no array.
  virtual void prepare(const Problem& /*problem*/) const {}
  virtual void run(const Problem& problem, const Context& context) const = 0;
  /// One line for each launch (on the CPU, each pass), in order.
  [[nodiscard]] virtual std::vector<std::string> steps() const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
};

struct Candidate {
  /// The kernel family, then a colon and its settings: "wgmma:128x256-c2x1".
  std::string config;
  /// The cost model's estimate. Only the order matters.
  double microseconds = 0;
  /// Cheap to make: whatever is costly, such as compiling, waits for the first run.
  std::shared_ptr<const Plan> plan;
  /// The cost model never picks it; a caller who has measured it may.
  bool reserve = false;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Every valid way to run the problem; never empty. It reads no array. Which configs are
  /// valid does not depend on m, so that one that was tuned serves a whole bucket of token counts;
  /// for a convolution, it does not depend on the number of images.
  [[nodiscard]] virtual std::vector<Candidate> candidates(const Problem& problem) const = 0;
  /// Copies a checked weight of shape [n, k], either of which may be 0.
  [[nodiscard]] virtual Packed pack(const TensorView& weight, const Context& context) const = 0;
  /// Sets `filter` and `layouts` from a checked weight of four axes, any of which may be 0. If it
  /// has one tap, `packed` is already the result of `pack`.
  virtual void pack_filter(Packed& packed, const TensorView& weight,
                           const Context& context) const = 0;
};

}  // namespace sateen::detail
