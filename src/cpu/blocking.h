// How a problem is cut into blocks that fit the cache, and what each way is expected to cost.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "core/problem.h"
#include "cpu/kernels.h"

namespace sateen::detail::cpu {

/// The choice that a plan stands for. It does not depend on the number of threads, and it alone
/// decides the order of the sums.
struct Blocking {
  enum class Family : std::uint8_t {
    /// A block of b, as float32 panels, stays in L2 while the rows of a pass by.
    blocked,
    /// For few rows: b is read once, where it lies, in its own type.
    stream,
  };

  Family family = Family::blocked;
  /// The largest block of b.
  std::int64_t depth = 0;
  std::int64_t columns = 0;

  [[nodiscard]] std::string config() const;
  /// Whether each block of b is first copied to the workspace.
  [[nodiscard]] bool copies_b(const Problem& problem) const;
  friend bool operator==(const Blocking&, const Blocking&) = default;
};

/// A length cut into the fewest parts no longer than a limit, as even as whole units allow.
class Cut {
 public:
  /// A length of 0 gives one empty part.
  Cut(std::int64_t length, std::int64_t limit, std::int64_t unit);

  [[nodiscard]] std::int64_t parts() const { return parts_; }
  [[nodiscard]] std::int64_t begin(std::int64_t part) const {
    return std::min(length_, (part * units_ + std::min(part, longer_parts_)) * unit_);
  }
  [[nodiscard]] std::int64_t size(std::int64_t part) const { return begin(part + 1) - begin(part); }

 private:
  std::int64_t length_;
  std::int64_t unit_;
  std::int64_t parts_;
  /// Each part has this many units, and the first `longer_parts_` have one more.
  std::int64_t units_;
  std::int64_t longer_parts_;
};

/// A blocking shared out among threads. A task is one part of the rows by one part of the columns,
/// for one batch entry and all of k.
struct Partition {
  int threads;
  Cut rows;
  Cut columns;
  Cut depth;
};

/// A few distinct blockings that are valid for the problem; never none.
std::vector<Blocking> blockings(const Kernels& kernels, const Problem& problem);

Partition partition(const Kernels& kernels, const Problem& problem, const Blocking& blocking,
                    int max_threads);

/// The estimated time on one core.
double microseconds(const Kernels& kernels, const Problem& problem, const Blocking& blocking);

}  // namespace sateen::detail::cpu
