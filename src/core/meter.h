// What the tuner asks of a device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "core/backend.h"

namespace sateen::detail {

/// Runs and times plans for one thread, after the caller's pending work and apart from it.
class Meter {
 public:
  /// Each call runs the same work again, and returns the microseconds that one problem took.
  using Stopwatch = std::function<double()>;

  virtual ~Meter() = default;

  /// Device memory, aligned to 128 bytes, that lasts as long as the meter. Throws if there is none.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Comes before the first run, with the most workspace that any plan needs.
  virtual void reserve_workspace(std::size_t bytes) = 0;
  /// The cache that would hold a weight between timed runs, though not between a model's calls;
  /// 0 if that does not sway the choice.
  [[nodiscard]] virtual std::size_t cache_bytes() const = 0;

  // These take effect in the order of the calls.
  virtual void fill(std::byte* data, std::uint8_t value, std::size_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  virtual void read(std::byte* host, const std::byte* from, std::size_t bytes) = 0;
  virtual void run(const Plan& plan, const Problem& problem) = 0;

  /// Times `calls` back to back. The plan has run before; it, the calls and the meter outlive the
  /// result.
  virtual Stopwatch stopwatch(const Plan& plan, std::span<const Problem> calls) = 0;
};

}  // namespace sateen::detail
