// What the planner asks of a device.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/map.h"
#include "core/problem.h"
#include "sateen/context.h"

namespace sateen::detail {

/// A plan depends on addresses only modulo this many bytes.
inline constexpr int kPlanAlignment = 16;

/// One way to run a problem. It is cached and shared between threads, and serves every problem
/// that differs only in its scalars and in addresses of the same alignment.
class Plan {
 public:
  virtual ~Plan() = default;

  /// Does what the first run would otherwise do slowly, such as compiling. It touches no array.
  virtual void compile(const Problem& /*problem*/) const {}
  virtual void run(const Problem& problem, const Context& context) const = 0;
  /// One line for each launch (on the CPU, each pass), in order.
  [[nodiscard]] virtual std::vector<std::string> steps() const = 0;
  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  /// A plan for these very addresses that first runs `maps` within its own launch, or null. They
  /// are such as may share a launch, and touch neither the outputs nor the workspace.
  [[nodiscard]] virtual std::shared_ptr<const Plan> with_prologue(
      const Problem& /*problem*/, std::span<const Map> /*maps*/) const {
    return nullptr;
  }
};

/// A plan for one kind of problem.
template <class Kind>
class PlanFor : public Plan {
 public:
  void compile(const Problem& problem) const final { compile_for(std::get<Kind>(problem)); }
  void run(const Problem& problem, const Context& context) const final {
    run_on(std::get<Kind>(problem), context);
  }

  virtual void compile_for(const Kind& /*problem*/) const {}
  virtual void run_on(const Kind& problem, const Context& context) const = 0;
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

  /// Every valid way to run the problem; never empty. It reads no array. Problems that share a
  /// tuning key have the same valid configs, so that one that was tuned serves a whole bucket of
  /// token counts or images.
  [[nodiscard]] virtual std::vector<Candidate> candidates(const Problem& problem) const = 0;
  /// Whether it has candidates for a product with this `norm`.
  [[nodiscard]] virtual bool can_normalize(const Product& /*problem*/) const { return false; }
  /// The rounding that a's writer may do for the product, which then needs no pass of its own.
  [[nodiscard]] virtual std::optional<TokenRounding> rounding_for(const Product& /*reader*/) const {
    return std::nullopt;
  }
  /// How `writer` would do it to its one output, if it can. With `keeps_floats`, the rounded tokens
  /// are to be a second output.
  [[nodiscard]] virtual std::optional<TokenRounding> rounding_by(const Problem& /*writer*/,
                                                                 TokenRounding /*wanted*/,
                                                                 bool /*keeps_floats*/) const {
    return std::nullopt;
  }
  /// Whether it runs this convolution of a dilated input faster than its phases one by one.
  [[nodiscard]] virtual bool joins_phases(const Product& /*problem*/) const { return false; }
  /// Whether it runs the problem, and faster than its two products. No other Mlp has candidates.
  [[nodiscard]] virtual bool fuses(const Mlp& /*problem*/) const { return false; }
  /// Memory for one call's work on the context's stream, aligned to 64 bytes or more.
  [[nodiscard]] virtual std::shared_ptr<void> scratch(Device device, std::size_t bytes,
                                                      const Context& context) const = 0;
  /// Copies a checked weight of shape [n, k], either of which may be 0.
  [[nodiscard]] virtual Packed pack(const TensorView& weight, const Context& context) const = 0;
  /// Whether a weight of k columns already lies as `pack` would lay it out.
  [[nodiscard]] virtual bool has_packed_layout(const Matrix& /*weight*/, std::int64_t /*k*/) const {
    return false;
  }
  /// Sets `filter` and `layouts` from a checked weight of four axes, any of which may be 0. If it
  /// has one tap, `packed` is already the result of `pack`.
  virtual void pack_filter(Packed& packed, const TensorView& weight,
                           const Context& context) const = 0;
};

}  // namespace sateen::detail
